"""What an entry of a config list means: a Covey model, and what to ask of it."""

from decimal import Decimal
from importlib import import_module
from math import isfinite
from typing import Any
from weakref import WeakKeyDictionary

from pydantic import BaseModel

from covey.agents.core._tool_names import safe_name
from covey.agents.models._model import Model, Schema
from covey.agents.models._price import Price
from covey.classic._checks import instance_of, one_of, only_keys, warn_unused
from covey.classic.cache import Cache
from covey.runtime._errors import DefinitionError

_PROVIDERS = {"openai": "OpenAIModel", "azure": "AzureOpenAIModel", "anthropic": "AnthropicModel"}
_SETTINGS = ["temperature", "top_p", "top_k", "seed", "stop", "frequency_penalty", "presence_penalty", "logit_bias"]
_SETTINGS += ["reasoning_effort", "verbosity", "tool_choice", "parallel_tool_calls", "user", "metadata", "store"]
_SETTINGS += ["service_tier", "thinking"]
_OPTIONS = {"api_key": "api_key", "base_url": "base_url", "timeout": "timeout", "api_version": "api_version"}
_OPTIONS |= {"max_retries": "retries"}
_FOR_ANY_MODEL = ["model", "max_tokens", "max_completion_tokens", "response_format", "tags", "stream", "n"]
KEYS = [*_FOR_ANY_MODEL, "api_type", "cache_seed", "price", "default_headers", "extra_headers", "extra_body"]
KEYS += ["function_call", *_OPTIONS, *_SETTINGS]

_WHOLE = ("max_tokens", "max_completion_tokens", "max_retries", "seed", "top_k", "n")
_REAL = ("timeout", "temperature", "top_p", "frequency_penalty", "presence_penalty")
_FLAGS = ("stream", "parallel_tool_calls", "store")


class Entry:
    """One entry, checked, with the shared settings of its `llm_config` filled in."""

    def __init__(self, own: dict[str, Any], shared: dict[str, Any]) -> None:
        given = shared | own
        only_keys("a config_list entry", given, KEYS)
        self._fields = fields = {key: _typed(key, value) for key, value in given.items() if value is not None}
        if not fields.get("model"):
            raise DefinitionError(
                'llm_config names no model. Write {"config_list": [{"model": "NAME"}]}, or loosen the list\'s filter.'
            )
        if fields.get("n", 1) != 1:
            raise DefinitionError('covey.classic asks for one reply at a time, so "n" must be 1.')
        if fields.get("stream"):
            warn_unused("stream", "covey.classic prints whole replies. covey.Agent has stream().")
        self.max_tokens: int | None = fields.get("max_completion_tokens", fields.get("max_tokens"))
        if self.max_tokens is not None and self.max_tokens < 1:
            raise DefinitionError(f"max_tokens must be above 0, not {self.max_tokens}.")
        self.response_format = fields.get("response_format")
        self._form_to_show: Any = own.get("response_format")
        self.output, self.settings = _output(self.response_format)
        self._with_cache: WeakKeyDictionary[Cache, Model] = WeakKeyDictionary()
        self._usual = self._model(Cache.disk(fields["cache_seed"]) if "cache_seed" in fields else None)

    def model(self, cache: Cache | None) -> Model:
        """The model. A `cache` takes the place of the entry's `cache_seed`."""
        if cache and cache not in self._with_cache:
            self._with_cache[cache] = self._model(cache)
        return self._with_cache[cache] if cache else self._usual

    def shown(self, text: str) -> str:
        """A reply's text. As in AutoGen, the `format` method of the entry's own `response_format` rewrites it."""
        if callable(show := getattr(self._form_to_show, "format", None)):
            return str(show(self._form_to_show.model_validate_json(text)))
        return text

    def _model(self, cache: Cache | None) -> Model:
        fields = self._fields
        if isinstance(name := fields["model"], Model):
            only_keys("an entry whose model is a Covey model", fields, _FOR_ANY_MODEL)
            if cache:
                raise DefinitionError(f"A Cache cannot be put on {name!r}. Make it with cache=ResponseCache(...).")
            return name
        provider = fields.get("api_type") or "openai"
        one_of("api_type", provider, _PROVIDERS)
        options = {option: fields[key] for key, option in _OPTIONS.items() if key in fields}
        options["settings"] = _for_anthropic(_settings(fields)) if provider == "anthropic" else _settings(fields)
        if headers := {**fields.get("default_headers", {}), **fields.get("extra_headers", {})}:
            options["headers"] = headers
        if "price" in fields:
            options["price"] = _price(fields["price"])
        if cache:
            options["cache"] = cache._replies
        model: Model = getattr(import_module("covey"), _PROVIDERS[provider])(instance_of("model", name, str), **options)
        return model


def _typed(key: str, value: Any) -> Any:
    """A number or a flag may be in quotes, as it often is in a file."""
    if key in _FLAGS:
        if str(value).lower() not in ("true", "false"):
            raise DefinitionError(f'"{key}" in llm_config must be true or false, not {value!r}.')
        return str(value).lower() == "true"
    return _number(key, value) if key in _WHOLE or key in _REAL else value


def _number(key: str, value: Any) -> float:
    kind = int if key in _WHOLE else float
    try:
        number = kind(value)
        if isfinite(number) and not isinstance(value, bool) and (isinstance(value, str) or number == value):
            return value if isinstance(value, int) else number
    except (TypeError, ValueError, OverflowError):
        pass
    wanted = "a whole number, such as 1500" if kind is int else "a number, such as 0.5"
    raise DefinitionError(f'"{key}" in llm_config must be {wanted}, not {value!r}.')


def _price(rates: Any) -> Price:
    if not isinstance(rates, list | tuple) or len(rates) != 2:
        raise DefinitionError(f'"price" must be [input, output] in dollars for a thousand tokens, not {rates!r}.')
    per_input, per_output = (Decimal(str(_number("price", rate))) * 1000 for rate in rates)
    return Price(input=per_input, output=per_output)


def _settings(fields: dict[str, Any]) -> dict[str, Any]:
    settings = {key: fields[key] for key in _SETTINGS if key in fields}
    if choice := fields.get("function_call"):  # The older `functions` are sent as tools.
        settings["tool_choice"] = choice if isinstance(choice, str) else {"type": "function", "function": choice}
    return settings | instance_of("extra_body", fields.get("extra_body", {}), dict)


def _for_anthropic(settings: dict[str, Any]) -> dict[str, Any]:
    """Classic programs write these fields in OpenAI's form, whoever the provider is."""
    if stop := settings.pop("stop", None):
        settings["stop_sequences"] = [stop] if isinstance(stop, str) else stop
    match settings.get("tool_choice"):
        case str(choice):
            settings["tool_choice"] = {"type": "any" if choice == "required" else choice}
        case {"function": {"name": name}}:
            settings["tool_choice"] = {"type": "tool", "name": name}
    if not settings.pop("parallel_tool_calls", True):
        settings["tool_choice"] = {"type": "auto", **settings.get("tool_choice", {}), "disable_parallel_tool_use": True}
    return settings


def _output(form: Any) -> tuple[Schema | None, dict[str, Any]]:
    """A `response_format` as a schema or, if it has none, as a field of the request."""
    match form:
        case None | {"type": "text"}:
            return None, {}
        case {"type": "json_object"}:
            return None, {"response_format": form}
        case {"type": "json_schema", "json_schema": {"schema": dict(schema)} as described}:
            return Schema(described.get("name", "response_format"), described.get("description", ""), schema), {}
        case {"properties": dict()}:
            return Schema("response_format", "", form), {}
        case type() if issubclass(form, BaseModel):
            return Schema(safe_name(form.__name__), "", form.model_json_schema()), {}
    raise DefinitionError(
        f'response_format must be a pydantic model, a JSON schema or {{"type": "json_object"}}, not {form!r}.'
    )
