"""Config lists, and `LLMConfig`, which holds one."""

import json
import os
from collections import Counter
from collections.abc import Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Self

from covey.classic._checks import instance_of
from covey.runtime._errors import DefinitionError

entered: ContextVar[tuple["LLMConfig", ...]] = ContextVar("covey.classic.llm_configs", default=())
"""The configs whose `with` blocks are open, outermost first."""

_SECRET = ("api_key", "default_headers", "extra_headers")


class _Fields(dict[str, Any]):
    """A dictionary whose keys are attributes too, and that prints no secret."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f'The config has no "{name}".')
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def __repr__(self) -> str:
        return repr({key: "**********" if key in _SECRET else value for key, value in self.items()})


class LLMConfig(_Fields):
    """The models of an agent, tried in order, and the settings that they share.

    Give the entries as arguments or as `config_list`, or one entry's keys as keywords. An agent that is made inside
    `with config:` and is given no `llm_config` takes this one.
    """

    def __init__(self, *configs: dict[str, Any], **settings: Any) -> None:
        entries = [*configs, *entries_of(settings.pop("config_list", None))]
        if not entries and "model" in settings:
            own = ("model", "api_type", "api_key", "base_url", "api_version", "tags", "price")
            entries = [{key: settings.pop(key) for key in own if key in settings}]
        copies = [_Fields(instance_of("An entry of LLMConfig", entry, dict)) for entry in entries]
        super().__init__(config_list=copies, **{key: value for key, value in settings.items() if value is not None})

    @classmethod
    def from_json(
        cls,
        *,
        env: str | None = None,
        path: str | os.PathLike[str] | None = None,
        file_location: str | None = None,
        filter_dict: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> Self:
        """Read the entries from an environment variable or a file."""
        if (env is None) == (path is None):
            raise DefinitionError("LLMConfig.from_json needs either env= or path=.")
        return cls(*config_list_from_json(env or str(path), file_location, filter_dict), **settings)

    def where(self, *, exclude: bool = False, **wanted: Any) -> Self:
        """A copy with only the entries that have one of the wanted values for each key."""
        if not (entries := filter_config(self["config_list"], wanted, exclude)):
            raise DefinitionError(f"No entry of the config list matches {wanted}.")
        return type(self)(**{**self, "config_list": entries})

    def copy(self) -> Self:
        return type(self)(**self)

    def model_dump(self) -> dict[str, Any]:
        return {**self, "config_list": [dict(entry) for entry in self["config_list"]]}

    def __enter__(self) -> Self:
        entered.set((*entered.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        entered.set(entered.get()[:-1])


def entries_of(config_list: Any) -> list[dict[str, Any]]:
    """A `config_list` as a list. AutoGen also takes a single entry in its place."""
    entries = [config_list] if isinstance(config_list, dict | str) else list(config_list or ())
    return [instance_of("An entry of a config_list", entry, dict) for entry in entries]


def config_list_from_json(
    env_or_file: str, file_location: str | None = "", filter_dict: Mapping[str, Any] | None = None
) -> list[dict[str, Any]]:
    """Read a config list from a file, or from an environment variable that holds the JSON or the file's path."""
    value = os.environ.get(env_or_file, "").strip()
    path = Path(value) if value else Path(file_location or "", env_or_file)
    try:
        source = value if value.startswith(("[", "{")) else path.read_bytes()
        configs = json.loads(source, object_pairs_hook=_without_repeats)
    except OSError as error:
        # The variable's value is not shown, as it may hold a key.
        raise FileNotFoundError(
            f'"{env_or_file}" is neither a file that can be read ({error.strerror}) '
            "nor an environment variable that holds a JSON list or the path of one."
        ) from None
    except UnicodeError:
        raise DefinitionError(f'The config list in "{env_or_file}" is not Unicode text. Save it as UTF-8.') from None
    except ValueError as error:
        raise DefinitionError(f'The config list in "{env_or_file}" is not valid JSON: {error}') from None
    if not isinstance(configs, list) or not all(isinstance(config, dict) for config in configs):
        raise DefinitionError(f'"{env_or_file}" must hold a list of objects, such as [{{"model": "NAME"}}].')
    return filter_config(configs, filter_dict)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, times in Counter(key for key, _ in pairs).items():
        if times > 1:
            raise ValueError(f'an object has "{key}" {times} times. Keep one.')
    return dict(pairs)


def filter_config(
    config_list: list[dict[str, Any]], filter_dict: Mapping[str, Any] | None, exclude: bool = False
) -> list[dict[str, Any]]:
    """Keep the entries that have, for every key of `filter_dict`, one of its values."""
    if not filter_dict:
        return config_list

    def matches(config: dict[str, Any]) -> bool:
        return all(
            any(value in _many(wanted) for value in _many(config.get(key))) for key, wanted in filter_dict.items()
        )

    return [config for config in config_list if matches(config) != exclude]


def _many(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | set | tuple) else [value]
