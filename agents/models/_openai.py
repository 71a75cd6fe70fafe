"""OpenAI's Chat Completions, which most other servers speak too."""

import re
from collections.abc import Callable
from contextlib import suppress
from itertools import zip_longest
from typing import ClassVar, Literal, Unpack

from covey.agents.core._messages import Media, Message, ToolCall
from covey.agents.core._tool_arguments import read_arguments
from covey.agents.core._usage import Usage
from covey.agents.models import _media
from covey.agents.models._chat_settings import RESPONSES_ONLY, for_responses
from covey.agents.models._chat_stream import ChatStream, reasoning_of, text_of
from covey.agents.models._endpoint import Endpoint, Json, OpenAIEndpoint, encode
from covey.agents.models._failures import GenerationRejected, NeedsResponsesAPI
from covey.agents.models._hosted import HostedModel, Options, Stream
from covey.agents.models._listener import Listener
from covey.agents.models._model import ModelError, Reply, Request
from covey.agents.models._quirks import quirks_for
from covey.agents.models._reports import count, detailed
from covey.agents.models._responses import OpenAIResponsesModel
from covey.agents.models._strict import as_function, json_format, schema_instruction, without_long_lengths
from covey.agents.models._turns import normalise, opaque_for

_OPAQUE_FIELDS = ("reasoning_content", "reasoning_details", "extra_content")
_CALLED = re.compile(r'<function=([\w.-]+)|"name"\s*:\s*"([^"]+)"')


class OpenAIModel(HostedModel):
    """A model at OpenAI, or with `base_url` at any server that speaks Chat Completions.

    A request that the model takes only over the Responses API goes there, with its settings translated.

    Two things are guessed from the name and the address, and can be set where the guess is wrong: `max_tokens_field` is
    the field that caps a reply, and `schema_in_prompt` asks for structured output in words, not by `response_format`.
    """

    _endpoint_type: ClassVar[type[Endpoint]] = OpenAIEndpoint
    _path = "/chat/completions"
    provider = "openai"
    _takes_sound = True

    def __init__(
        self,
        name: str,
        *,
        max_tokens_field: Literal["max_tokens", "max_completion_tokens"] | None = None,
        schema_in_prompt: bool | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(name, **options)
        self._max_tokens_field, self._schema_in_prompt = max_tokens_field, schema_in_prompt
        self._responses = OpenAIResponsesModel(name)
        self._responses._endpoint = self._endpoint
        self._refused: set[tuple[bool, str]] = set()
        """The kinds of request that Chat Completions has refused: whether with tools, and at what reasoning effort."""
        if quirks_for("", name).tools_need_responses_api:
            self.min_tokens = self._responses.min_tokens

    async def _send(self, request: Request, settings: Json, on_text: Callable[[str], None] | None) -> Reply:
        kind = bool(request.tools), str(settings.get("reasoning_effort"))
        if kind not in self._refused and not self._needs_responses_api(request, settings):
            try:
                return await super()._send(request, settings, on_text)
            except GenerationRejected as error:
                if not error.generation:
                    raise
                return _rejected_reply(error.generation, request)
            except NeedsResponsesAPI as error:
                if error.billed:
                    raise
                self._refused.add(kind)
                self.min_tokens = self._responses.min_tokens
        return await self._responses._send(request, for_responses(settings), on_text)

    def _needs_responses_api(self, request: Request, settings: Json) -> bool:
        """Whether to skip Chat Completions. Never at a proxy, which may translate requests or lack the other API."""
        quirks = self._quirks
        reasons_with_tools = bool(request.tools) and settings.get("reasoning_effort") != "none"
        return quirks.has_responses_api and (
            (quirks.tools_need_responses_api and reasons_with_tools)
            or not RESPONSES_ONLY.isdisjoint(settings)
            or request.search is not None
        )

    def _why_no_search(self) -> str:
        if self._quirks.has_responses_api:
            return ""
        return (
            "that needs the Responses API, and its address is not OpenAI's or Azure's. If the server passes that API "
            'on to OpenAI, use "openai-responses:NAME" or OpenAIResponsesModel'
        )

    def _puts_schema_in_prompt(self, request: Request) -> bool:
        if self._schema_in_prompt is not None:
            return self._schema_in_prompt
        return not self._quirks.takes_schemas or (bool(request.tools) and self._quirks.schema_blocks_tools)

    def _body(self, request: Request, settings: Json) -> Json:
        quirks = self._quirks
        turns = normalise(request.messages, quirks.call_id)
        cap = self._max_tokens_field or quirks.max_tokens_field
        body = {**settings, "model": self.name, cap: request.max_tokens}
        if request.output and self._puts_schema_in_prompt(request):
            instructions = turns.pop(0).text + "\n\n" if turns[0].role == "system" else ""
            turns.insert(0, Message("system", instructions + schema_instruction(request.output)))
        elif request.output:
            output = without_long_lengths(request.output, quirks.longest_length)
            body["response_format"] = {"type": "json_schema", "json_schema": json_format(output)}
        if request.tools:
            tools = [without_long_lengths(tool, quirks.longest_length) for tool in request.tools]
            body["tools"] = [{"type": "function", "function": as_function(tool)} for tool in tools]
        if quirks.pdf_fields and any(map(_media.is_pdf, request.messages.media)):
            body |= quirks.pdf_fields
        body["messages"] = self._messages(turns)
        return body

    def _messages(self, turns: list[Message]) -> list[Json]:
        provider = self._provider
        sent: list[Json] = []
        attached: list[Json] = []
        for turn, following in zip_longest(turns, turns[1:]):
            if turn.role == "assistant":
                sent.append(self._assistant(turn, provider))
            elif turn.role == "system":
                sent.append({"role": "system", "content": turn.text})
            elif turn.role == "user":
                self._add_user(sent, self._parts(turn.text, turn.media) if turn.media else turn.text)
            else:
                sent.append({"role": "tool", "tool_call_id": turn.call_id, "content": turn.text})
                if turn.media:  # A result can only be text, so its media follows all the results.
                    attached += self._parts(f"Attached to the result of call {turn.call_id}:", turn.media)
                if attached and (not following or following.role != "tool"):
                    self._add_user(sent, attached)
                    attached = []
        return sent

    def _add_user(self, sent: list[Json], content: str | list[Json]) -> None:
        previous = sent[-1]["role"] if sent else None
        if previous == "tool" and not self._quirks.user_may_follow_tool:
            sent.append({"role": "assistant", "content": "OK."})
        if previous == "user" and self._quirks.roles_alternate:
            sent[-1]["content"] = _joined(sent[-1]["content"], content)
        else:
            sent.append({"role": "user", "content": content})

    def _assistant(self, turn: Message, provider: str) -> Json:
        message: Json = {"role": "assistant", "content": turn.text or None, **opaque_for(turn.opaque, provider)}
        if self._quirks.needs_reasoning_back:
            message.setdefault("reasoning_content", "")
        if turn.calls:
            calls = message["tool_calls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": encode(call.arguments)},
                    **opaque_for(call.opaque, provider),
                }
                for call in turn.calls
            ]
            if unsigned := self._quirks.unsigned_call:
                calls[0] = unsigned | calls[0]
        return message

    def _parts(self, text: str, media: tuple[Media, ...]) -> list[Json]:
        return ([{"type": "text", "text": text}] if text else []) + [self._part(item) for item in media]

    def _part(self, media: Media) -> Json:
        kind = _media.kind(media)
        if kind in _media.IMAGES:
            return {"type": "image_url", "image_url": {"url": _media.as_url(media), "detail": "high"}}
        if kind in _media.SOUNDS:
            sound = {"data": _media.as_base64(media), "format": _media.SOUNDS[kind]}
            return {"type": "input_audio", "input_audio": sound}
        if kind == _media.PDF:
            return {"type": "file", "file": {"filename": media.name or "file.pdf", "file_data": _media.as_url(media)}}
        if _media.is_text(media):
            return {"type": "text", "text": _media.as_text(media)}
        raise self._unsupported_media(media)

    def _stream(self, body: Json, listener: Listener) -> Stream:
        wanted = {"include_usage": True} if self._quirks.takes_stream_options else None
        if body.setdefault("stream_options", wanted) is None:
            del body["stream_options"]
        return ChatStream(listener)

    def _reply(self, response: Json, body: Json) -> Reply:
        choice = response["choices"][0]
        message, finish = choice["message"], choice.get("finish_reason")
        if finish == "content_filter":
            raise self._filtered_error("its content filter")
        if finish in ("error", "abort", "insufficient_system_resource"):
            raise ModelError(f"{self._endpoint.who} stopped half way through its reply ({finish}).", retryable=True)
        calls = [
            ToolCall(
                call["function"].get("name") or "",
                call["function"].get("arguments") or "",
                str(call.get("id") or ""),
                self._opaque(call),
            )
            for call in message.get("tool_calls") or ()
        ]
        text = text_of(message.get("content")) or text_of(message.get("refusal"))
        truncated = finish in ("length", "model_length")
        if not finish and (usage := self._usage(response)):  # Only the count can tell that the cap was reached.
            truncated = usage.output_tokens >= body[self._max_tokens_field or self._quirks.max_tokens_field]
        return Reply(text, calls, None, truncated, self._opaque(message), reasoning_of(message))

    def _usage(self, response: Json) -> Usage | None:
        report = response.get("usage")
        read = count(report, "prompt_tokens")
        if not report or not read or (report.get("completion_tokens") is None and not report.get("total_tokens")):
            return None
        # Gemini and xAI leave reasoning out of completion_tokens, but bill it and count it in the total.
        visible = count(report, "completion_tokens")
        written = max(visible, count(report, "total_tokens") - read)
        details = report.get("prompt_tokens_details")
        cached = count(details, "cached_tokens") or count(report, "prompt_cache_hit_tokens")
        cached = min(read, cached or count(report, "num_cached_tokens"))
        reasoning = count(report.get("completion_tokens_details"), "reasoning_tokens") or written - visible
        counts = read, written, cached, count(details, "cache_write_tokens"), reasoning
        return detailed(counts, response, details, self._quirks)

    def _opaque(self, part: Json) -> Json | None:
        kept = {field: part[field] for field in _OPAQUE_FIELDS if part.get(field)}
        return {self._provider: kept} if kept else None


def _rejected_reply(generation: str, request: Request) -> Reply:
    """What the model wrote, as a reply. Covey's own validation then tells the model what is wrong with it."""
    called = _CALLED.search(generation) if request.tools else None
    with suppress(ValueError):
        written = read_arguments(generation)
        if called and isinstance(written.get("name"), str):
            arguments = written.get("arguments", written.get("parameters", {}))
            return Reply(
                calls=[ToolCall(written["name"], arguments if isinstance(arguments, str) else encode(arguments))]
            )
        if called and called[1]:
            return Reply(calls=[ToolCall(called[1], written)])
    return Reply(calls=[ToolCall(called[1] or called[2], generation)]) if called else Reply(generation)


def _joined(first: str | list[Json], second: str | list[Json]) -> str | list[Json]:
    if isinstance(first, str) and isinstance(second, str):
        return f"{first}\n\n{second}"
    lists = [[{"type": "text", "text": part}] if isinstance(part, str) else part for part in (first, second)]
    return lists[0] + lists[1]
