"""The model calls of one `llm_config`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from types import SimpleNamespace
from typing import Any

from covey.agents.calls._model_call import call_model
from covey.agents.core._events import ModelFinished
from covey.agents.core._transcript import Transcript
from covey.agents.engine._turn import Turn
from covey.agents.models._model import ModelError, Schema
from covey.classic._checks import one_of, only_keys
from covey.classic._config_list import LLMConfig, entries_of
from covey.classic._cost import Meter, charge
from covey.classic._entry import KEYS, Entry
from covey.classic._records import Record, Said, as_object, as_record, from_call, to_messages
from covey.classic._session import in_session
from covey.classic.cache import Cache, current_cache, using_cache

MAX_TOKENS = 4096


@dataclass
class Completion:
    """What `OpenAIWrapper.create` returns: the fields of OpenAI's response that programs read, and its `cost`."""

    model: str
    choices: list[SimpleNamespace]
    usage: SimpleNamespace
    cost: float
    _reply: Said


class OpenAIWrapper:
    """The models of an `llm_config`, tried in order, with a count of what they have used."""

    def __init__(self, **config: Any) -> None:
        only_keys("llm_config", config, ["config_list", "tools", "functions", *KEYS])
        self._config: dict[str, Any] = config
        shared = {key: value for key, value in config.items() if key in KEYS and value is not None}
        self._entries = [Entry(entry, shared) for entry in entries_of(config.get("config_list")) or [shared]]
        self._meter = Meter()

    @classmethod
    def _of(cls, config: dict[str, Any]) -> "OpenAIWrapper":
        client = cls(**config)
        if isinstance(config, LLMConfig):
            client._config = config.copy()
        return client

    def create(self, *, messages: list[Record], cache: Cache | None = None, **overrides: Any) -> Completion:
        """Make one call. `overrides` are keys of an `llm_config`, and apply to every entry."""
        client = self
        if overrides:
            own = {key: value for key, value in overrides.items() if key in KEYS}
            entries = [entry | own for entry in entries_of(self._config.get("config_list"))]
            client = OpenAIWrapper(**{**self._config, "config_list": entries, **overrides})
            client._meter = self._meter
        with using_cache(cache):
            finished, reply = client._call("client", messages, with_tools=True)
        record, usage = as_record(reply), finished.usage
        message = as_object({"role": "assistant", "tool_calls": None, "function_call": None, **record})
        ending = next((key for key in ("tool_calls", "function_call") if key in record), "stop")
        choice = SimpleNamespace(index=0, message=message, finish_reason="length" if finished.truncated else ending)
        counts = SimpleNamespace(
            prompt_tokens=usage.input_tokens, completion_tokens=usage.output_tokens, total_tokens=usage.tokens
        )
        return Completion(finished.model, [choice], counts, float(usage.usd), reply)

    @staticmethod
    def extract_text_or_completion_object(response: Completion) -> list[Any]:
        return [response._reply if isinstance(response._reply, str) else response.choices[0].message]

    @property
    def actual_usage_summary(self) -> dict[str, Any] | None:
        """Cost and tokens by model, or None before the first call that was paid for."""
        return self._meter.totals() if self._meter.calls else None

    @property
    def total_usage_summary(self) -> dict[str, Any] | None:
        """The same as `actual_usage_summary`, since a cached reply has no usage."""
        return self.actual_usage_summary

    def print_usage_summary(self, mode: str | Sequence[str] = ("actual", "total")) -> None:
        for each in [mode] if isinstance(mode, str) else mode:
            one_of("mode", each, ["actual", "total", "both"])
            print(f"Usage ({each}): {self._meter}")

    def clear_usage_summary(self) -> None:
        self._meter = Meter()

    def _ask(self, agent: str, records: list[Record], *, with_tools: bool) -> Said:
        return self._call(agent, records, with_tools=with_tools)[1]

    def _call(self, agent: str, records: list[Record], *, with_tools: bool) -> tuple[ModelFinished, Said]:
        older = list(self._config.get("functions") or ())
        offered = [*(tool["function"] for tool in self._config.get("tools") or ()), *older] if with_tools else []
        tools = [
            Schema(function["name"], function.get("description", ""), function.get("parameters", {"type": "object"}))
            for function in offered
        ]
        finished, entry = self._first_to_answer(agent, Transcript(to_messages(records)), tools)
        if not finished.cached:
            charge(finished.model, finished.usage, self._meter)
        text, calls = finished.message.text, list(map(from_call, finished.message.calls))
        if not calls:
            return finished, entry.shown(text)
        reply: Record = {"content": text or None, "role": "assistant"}
        # The older form has room for one call and no signature. Anything more stays in the newer form, which runs too.
        if len(calls) == 1 and "opaque" not in calls[0] and calls[0]["function"]["name"] in [f["name"] for f in older]:
            return finished, {**reply, "function_call": calls[0]["function"]}
        return finished, {**reply, "tool_calls": calls}

    def _first_to_answer(self, agent: str, messages: Transcript, tools: list[Schema]) -> tuple[ModelFinished, Entry]:
        """One step has one request for all its fallbacks, so entries that ask for something else get another step."""
        errors: list[ModelError] = []
        with in_session(agent) as session:
            for _, alike in groupby(self._entries, lambda entry: (entry.max_tokens, entry.response_format)):
                entries = list(alike)
                step = partial(_model_step, session.place(agent), entries, messages, tools)
                try:
                    return session.call(step), entries[0]
                except ModelError as error:
                    errors.append(error)
            if len(errors) == 1:
                raise errors[0]
            raise ModelError(f"Every model failed. {' '.join(map(str, errors))}") from errors[-1]


async def _model_step(place: Turn, entries: list[Entry], messages: Transcript, tools: list[Schema]) -> ModelFinished:
    models, first = [entry.model(current_cache()) for entry in entries], entries[0]
    for model in models:
        model.check()
    return await call_model(
        place,
        "model",
        models,
        messages,
        tools=tools,
        output=first.output,
        max_tokens=first.max_tokens,
        at_least=MAX_TOKENS,
        settings=first.settings,
    )
