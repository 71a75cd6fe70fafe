"""Anthropic's Messages API."""

import json
import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, Literal, Unpack

from covey.agents.core._messages import Media, Message, ToolCall
from covey.agents.core._usage import Usage
from covey.agents.models import _media
from covey.agents.models._anthropic_search import (
    RESULT,
    SEARCHING,
    as_stored,
    can_continue,
    drop_loose_ends,
    search_tool,
    searches_in,
    sources_in,
    stored_blocks,
)
from covey.agents.models._anthropic_stream import MessageStream
from covey.agents.models._endpoint import AnthropicEndpoint, Json
from covey.agents.models._hosted import HostedModel, Options, Stream
from covey.agents.models._listener import Listener
from covey.agents.models._model import HostedSearch, Model, ModelError, Reply, Request, Schema
from covey.agents.models._reports import count
from covey.agents.models._search import GAP
from covey.agents.models._strict import is_recursive, schema_instruction, strict
from covey.agents.models._thinking import THINKING, drop_stale_thinking, prompt_digest
from covey.agents.models._turns import in_order, normalise, opaque_for
from covey.runtime._errors import DefinitionError

_VALID_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")
_LEAST_THINKING, _ROOM_TO_ANSWER = 1024, 256
_LONGEST_OF_ALL = 32_000  # the most that every model with thinking can write


class AnthropicModel(HostedModel):
    """A Claude model.

    `thinking` is "adaptive", or the most tokens to think for, which count towards the agent's `max_tokens`.
    `prompt_cache` is how long the provider keeps the start of a conversation, or None for not at all.
    """

    _endpoint_type = AnthropicEndpoint
    _path = "/v1/messages"
    provider = "anthropic"

    def __init__(
        self,
        name: str,
        *,
        thinking: int | Literal["adaptive"] | None = None,
        prompt_cache: Literal["5m", "1h"] | None = "5m",
        **options: Unpack[Options],
    ) -> None:
        super().__init__(name, **options)
        if thinking == "adaptive":
            self._settings["thinking"] = {"type": "adaptive"}
        elif isinstance(thinking, int) and thinking >= _LEAST_THINKING:
            self._settings["thinking"] = {"type": "enabled", "budget_tokens": thinking}
        elif thinking is not None:
            raise DefinitionError(f'thinking={thinking!r} must be "adaptive", or {_LEAST_THINKING} tokens or more.')
        if prompt_cache not in ("5m", "1h", None):
            raise DefinitionError(f'prompt_cache={prompt_cache!r} must be "5m", "1h" or None.')
        if "budget_tokens" in self._settings.get("thinking", ()):
            self.min_tokens = _LEAST_THINKING + _ROOM_TO_ANSWER
        self._long_cache = prompt_cache == "1h"
        self._cache_mark = prompt_cache and {"type": "ephemeral", **({"ttl": "1h"} if self._long_cache else {})}

    @cached_property
    def default_max_tokens(self) -> int:  # type: ignore[override]
        thinking: int = self._settings.get("thinking", {}).get("budget_tokens", 0)
        return max(self._quirks.default_max_tokens, min(_LONGEST_OF_ALL, thinking + Model.default_max_tokens))

    def _caches_long(self, settings: Mapping[str, Any]) -> bool:
        return self._long_cache

    def _why_no_search(self) -> str:
        return ""

    def input_bound(self, request: Request) -> int:
        bound = super().input_bound(request)
        if not request.tools and (names := _called(request.messages)):
            bound += self._quirks.tool_preamble + 128 * len(names)
        return bound

    def _body(self, request: Request, settings: Json) -> Json:
        if "cache_control" in settings:
            raise ModelError('Use AnthropicModel(prompt_cache=...) for the setting "cache_control".', billed=False)
        search, provider = request.search, self._provider
        turns = normalise(request.messages, _VALID_ID, lambda turn: bool(search and can_continue(turn, provider)))
        system = _text(turns.pop(0).text) if turns[0].role == "system" else []
        messages = self._messages(turns, has_search=bool(search))
        if search:
            drop_loose_ends(messages)
        body = {**settings, "model": self.name, "max_tokens": request.max_tokens, "messages": messages}
        if request.tools:
            body["tools"] = [_tool(tool) for tool in request.tools]
        elif names := _called(turns):  # A history with calls is refused unless some tool is defined.
            body["tools"] = [{"name": name, "input_schema": {"type": "object"}} for name in names]
            body["tool_choice"] = {"type": "none"}
        if request.output and (form := _output_format(request.output)):
            body["output_config"] = {**body.get("output_config", {}), "format": form}
        elif request.output:
            system += _text(schema_instruction(request.output))
        if system:
            body["system"] = system
        if self._quirks.binds_thinking and any(turn.opaque for turn in turns):
            replies = [opaque_for(turn.opaque, provider) for turn in turns if turn.role == "assistant"]
            drop_stale_thinking(body, [reply.get("prompt") for reply in replies])
        if self._cache_mark:
            # The first mark is shared by all of an agent's conversations, and the second by this one's next call.
            for blocks in filter(None, (system, messages[-1]["content"])):
                blocks[-1]["cache_control"] = self._cache_mark
        if "budget_tokens" in body.get("thinking", ()):
            self._fit_thinking(body)
        return body

    def _fit_thinking(self, body: Json) -> None:
        cap = body["max_tokens"]
        if cap < _LEAST_THINKING + _ROOM_TO_ANSWER:
            raise ModelError(
                f"{self._endpoint.who} thinks, so it needs max_tokens of {_LEAST_THINKING + _ROOM_TO_ANSWER} or more, "
                f"and has {cap}. Raise Agent(max_tokens=...).",
                billed=False,
            )
        # Thinking is refused with a forced tool call, and in the middle of a turn that began without it.
        forced = body.get("tool_choice") or {}
        is_forced = isinstance(forced, dict) and forced.get("type") in ("any", "tool")
        if is_forced or _turn_began_without_thinking(body["messages"]):
            del body["thinking"]
        else:
            room = max(_LEAST_THINKING, cap - max(_ROOM_TO_ANSWER, cap // 8))
            body["thinking"] = body["thinking"] | {"budget_tokens": min(body["thinking"]["budget_tokens"], room)}

    def _messages(self, turns: list[Message], *, has_search: bool) -> list[Json]:
        provider = self._provider
        sent: list[Json] = []
        for turn in turns:
            if turn.role == "assistant":
                calls = [{"type": "tool_use", "id": c.id, "name": c.name, "input": c.arguments} for c in turn.calls]
                kept = opaque_for(turn.opaque, provider)
                if has_search and (searched := stored_blocks(turn, kept)):
                    blocks = searched + calls
                else:
                    blocks = in_order(kept.get("layout", ()), _text(turn.text), calls)
                while blocks[-1]["type"] in THINKING:  # A message may not end in thought.
                    blocks.pop()
                sent.append({"role": "assistant", "content": blocks})
                continue
            blocks = _text(turn.text) + [self._block(item) for item in turn.media]
            if turn.role == "tool":
                result = {"type": "tool_result", "tool_use_id": turn.call_id, "is_error": turn.is_error}
                blocks = [result | {"content": blocks or _text("(empty)")}]
            if sent and sent[-1]["role"] == "user":
                sent[-1]["content"] += blocks
            else:
                sent.append({"role": "user", "content": blocks})
        return sent

    def _block(self, media: Media) -> Json:
        kind = _media.kind(media)
        if kind in _media.IMAGES or kind == _media.PDF:
            source = {"type": "base64", "media_type": kind, "data": _media.as_base64(media)}
            return {"type": "document" if kind == _media.PDF else "image", "source": source}
        if _media.is_text(media):
            return {"type": "text", "text": _media.as_text(media)}
        raise self._unsupported_media(media)

    def _stream(self, body: Json, listener: Listener) -> Stream:
        return MessageStream(listener)

    def _reply(self, response: Json, body: Json) -> Reply:
        stop = response.get("stop_reason")
        if stop in ("refusal", "schema_enforcement_failed"):
            explanation = (response.get("stop_details") or {}).get("explanation")
            raise self._filtered_error(f"{stop} ({explanation})" if explanation else stop)
        blocks, text, gap, calls, spans = response["content"], "", "", [], []
        layout: list[Json | str] = []
        for block in blocks:
            if block["type"] == "text":
                if block["text"]:
                    text, gap = text + gap + block["text"], ""
                spans.append((len(text) - len(block["text"]), len(text)))
                layout.append("text")
            elif block["type"] in SEARCHING:
                gap = GAP if text else ""
            elif block["type"] == "tool_use":
                calls.append(ToolCall(block["name"], block["input"], block.get("id") or ""))
                layout.append("call")
            elif block["type"] in THINKING:
                layout.append(block)
        thoughts = [block.get("thinking") for block in layout if isinstance(block, dict)]
        kinds, paused = {block["type"] for block in blocks}, stop == "pause_turn"
        kept: Json = {"layout": layout} if thoughts else {}
        if not kinds.isdisjoint(SEARCHING):
            kept = as_stored(blocks, spans, text) | {"paused": paused}
        opaque = {self._provider: kept | {"prompt": prompt_digest(body)}} if kept else None
        truncated = stop in ("max_tokens", "model_context_window_exceeded")
        if truncated and layout[-1:] == ["call"] and isinstance(calls[-1].arguments, dict):
            # The provider closes the JSON of a call that it cut off. Drop the brace, so that it is read as incomplete.
            calls[-1] = ToolCall(calls[-1].name, json.dumps(calls[-1].arguments)[:-1], calls[-1].id)
        reasoning, sources = "\n\n".join(filter(None, thoughts)), sources_in(blocks)
        return Reply(text, calls, None, truncated, opaque, reasoning, sources, untrusted=RESULT in kinds, paused=paused)

    def _usage(self, response: Json) -> Usage | None:
        report = response.get("usage")
        cached, written = count(report, "cache_read_input_tokens"), count(report, "cache_creation_input_tokens")
        read = count(report, "input_tokens") + cached + written
        if not report or not read or report.get("output_tokens") is None:
            return None
        thought = count(report.get("output_tokens_details"), "thinking_tokens")
        return Usage(read, count(report, "output_tokens"), cached, written, thought, searches=searches_in(response))


def _text(text: str) -> list[Json]:
    """A text block, or none if `text` is blank, since the API refuses blank blocks."""
    return [{"type": "text", "text": text}] if text.strip() else []


def _tool(tool: Schema) -> Json:
    if isinstance(tool, HostedSearch):
        return search_tool(tool)
    return {"name": tool.name, "description": tool.description, "input_schema": {"type": "object", **tool.parameters}}


def _called(messages: Iterable[Message]) -> list[str]:
    return list(dict.fromkeys(call.name for message in messages for call in message.calls))


def _turn_began_without_thinking(messages: list[Json]) -> bool:
    """Whether the assistant is between calls, in a turn whose first message has no thinking."""
    first = None
    for message in reversed(messages):
        if message["role"] == "assistant":
            first = message
        elif message["content"][0]["type"] != "tool_result":
            break
    return first is not None and first["content"][0]["type"] not in THINKING


def _output_format(output: Schema) -> Json | None:
    from anthropic import transform_schema

    if strict(output.parameters) is None or is_recursive(output.parameters):
        return None
    return {"type": "json_schema", "schema": transform_schema(output.parameters)}
