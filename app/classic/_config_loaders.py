"""AutoGen 0.2's ways to make a config list from keys in files and in environment variables."""

import os
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from covey.classic._checks import instance_of, one_of, only_keys
from covey.classic._config_list import filter_config
from covey.runtime._errors import DefinitionError

_AZURE_API_VERSION = "2024-02-01"
_DEFAULT_MODELS = ("gpt-4", "gpt-3.5-turbo")


def get_config_list(
    api_keys: Sequence[str],
    base_urls: Sequence[str] | None = None,
    api_type: str | None = None,
    api_version: str | None = None,
) -> list[dict[str, Any]]:
    """An entry for each key that is not blank, with the URL at the same position."""
    # No message here shows a value, as it may be a key.
    if isinstance(api_keys, str) or isinstance(base_urls, str) or not all(isinstance(key, str) for key in api_keys):
        raise DefinitionError("api_keys and base_urls must be lists of strings. Is a key's variable not set?")
    if base_urls is not None and len(base_urls) != len(api_keys):
        raise DefinitionError(f"There are {len(api_keys)} keys and {len(base_urls)} base URLs. Give one for each key.")
    shared = {name: value for name, value in (("api_type", api_type), ("api_version", api_version)) if value}
    return [
        {"api_key": key, **({"base_url": base_urls[index]} if base_urls else {}), **shared}
        for index, key in enumerate(api_keys)
        if key.strip()
    ]


def config_list_openai_aoai(
    key_file_path: str | os.PathLike[str] | None = ".",
    openai_api_key_file: str | None = "key_openai.txt",
    aoai_api_key_file: str | None = "key_aoai.txt",
    openai_api_base_file: str | None = "base_openai.txt",
    aoai_api_base_file: str | None = "base_aoai.txt",
    exclude: str | None = None,
) -> list[dict[str, Any]]:
    """Entries for OpenAI and then for Azure, from variables that hold a key or a URL on each line.

    The variables are OPENAI_API_KEY and OPENAI_API_BASE, and the same with AZURE_ in front. As in AutoGen, each of the
    files that exists first sets its variable.
    """
    if exclude is not None:
        one_of("exclude", exclude, ["openai", "aoai"])

    def lines(variable: str, file: str | None) -> list[str]:
        if key_file_path is not None and file is not None:
            with suppress(FileNotFoundError):
                os.environ[variable] = Path(key_file_path, file).read_text(encoding="utf-8-sig").strip()
        return os.environ.get(variable, "").splitlines()

    entries = []
    if exclude != "openai" and (keys := lines("OPENAI_API_KEY", openai_api_key_file)):
        entries += get_config_list(keys, lines("OPENAI_API_BASE", openai_api_base_file) or None)
    if exclude != "aoai" and (keys := lines("AZURE_OPENAI_API_KEY", aoai_api_key_file)):
        urls = lines("AZURE_OPENAI_API_BASE", aoai_api_base_file) or None
        entries += get_config_list(keys, urls, "azure", _AZURE_API_VERSION)
    return entries


def config_list_from_models(
    key_file_path: str | os.PathLike[str] | None = ".",
    openai_api_key_file: str | None = "key_openai.txt",
    aoai_api_key_file: str | None = "key_aoai.txt",
    aoai_api_base_file: str | None = "base_aoai.txt",
    exclude: str | None = None,
    model_list: Sequence[str] | None = None,
) -> list[dict[str, Any]]:
    """The entries of `config_list_openai_aoai`, once for each model."""
    if isinstance(model_list, str):
        raise DefinitionError(f"model_list must be a list, such as [{model_list!r}].")
    entries = config_list_openai_aoai(
        key_file_path, openai_api_key_file, aoai_api_key_file, aoai_api_base_file=aoai_api_base_file, exclude=exclude
    )
    return [{**entry, "model": model} for model in model_list for entry in entries] if model_list else entries


def config_list_from_dotenv(
    dotenv_file_path: str | os.PathLike[str] | None = None,
    model_api_key_map: Mapping[str, str | dict[str, str]] | None = None,
    filter_dict: Mapping[str, Any] | None = None,
) -> list[dict[str, Any]]:
    """Load a .env file into the environment, and make an entry for each model whose key is set. It needs python-dotenv.

    The map gives each model the name of its key's variable, or a dictionary with that name as "api_key_env_var" and
    with "base_url", "api_type" or "api_version". As in AutoGen, gpt-4 and gpt-3.5-turbo are added if it lacks them.
    """
    try:
        from dotenv import find_dotenv, load_dotenv
    except ImportError as error:
        raise ImportError("config_list_from_dotenv needs python-dotenv: pip install python-dotenv") from error

    if dotenv_file_path and not Path(dotenv_file_path).exists():
        warnings.warn(f'There is no file "{dotenv_file_path}", so only the environment is read.', stacklevel=2)
    load_dotenv(dotenv_file_path or find_dotenv(usecwd=True))
    named = dict(model_api_key_map or {})
    sources = named | {model: "OPENAI_API_KEY" for model in _DEFAULT_MODELS if model not in named}
    entries = filter_config([_entry_from_environment(model, source) for model, source in sources.items()], filter_dict)
    if without_key := [entry["model"] for entry in entries if not entry["api_key"]]:
        warnings.warn(f"These models are left out, as no key is set for them: {', '.join(without_key)}.", stacklevel=2)
    return [entry for entry in entries if entry["api_key"]]


def _entry_from_environment(model: str, source: str | dict[str, str]) -> dict[str, Any]:
    where = f'model_api_key_map["{model}"]'
    fields = {"api_key_env_var": source} if isinstance(source, str) else dict(instance_of(where, source, dict))
    only_keys(where, fields, ["api_key_env_var", "base_url", "api_type", "api_version"])
    key = os.environ.get(fields.pop("api_key_env_var", "OPENAI_API_KEY"), "").strip()
    # Each of the other fields is a value, or the name of a variable that holds it.
    values = {name: os.environ.get(value, value) for name, value in fields.items() if value}
    return {"api_key": key, **values, "model": model}
