"""OpenAI's Responses API."""

import re
from dataclasses import replace

from covey.agents.core._messages import Media, Message, ToolCall
from covey.agents.core._usage import Usage
from covey.agents.models import _media
from covey.agents.models._endpoint import Json, OpenAIEndpoint, encode
from covey.agents.models._hosted import HostedModel, Stream
from covey.agents.models._listener import Listener
from covey.agents.models._model import ModelError, Reply, Request
from covey.agents.models._reports import count, detailed
from covey.agents.models._responses_search import SEARCH_CALL, add_search, searches_in, sources_in
from covey.agents.models._responses_stream import ResponseStream
from covey.agents.models._search import GAP
from covey.agents.models._strict import as_function, json_format
from covey.agents.models._turns import in_order, normalise, opaque_for

_VALID_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")
_WITHOUT_REASONING = ("gpt-3", "gpt-4", "chatgpt")


class OpenAIResponsesModel(HostedModel):
    """A model behind the Responses API. Nothing is stored there: reasoning travels, encrypted, in the history."""

    min_tokens = 16
    _endpoint_type = OpenAIEndpoint
    _path = "/responses"
    provider = "openai"

    def _why_no_search(self) -> str:
        return ""

    def _body(self, request: Request, settings: Json) -> Json:
        provider = self._provider
        items = [item for turn in normalise(request.messages, _VALID_ID) for item in self._items(turn, provider)]
        body = {"store": False, **settings, "model": self.name, "max_output_tokens": request.max_tokens, "input": items}
        if not self.name.startswith(_WITHOUT_REASONING):
            body.setdefault("include", ["reasoning.encrypted_content"])
        if request.tools:
            search = request.search
            functions = [tool for tool in request.tools if tool is not search]
            # This API turns strict on by default, which makes every optional argument required.
            body["tools"] = [{"type": "function", **as_function(tool), "strict": False} for tool in functions]
            if search:
                add_search(body, search)
        if request.output:
            body["text"] = {**body.get("text", {}), "format": {"type": "json_schema", **json_format(request.output)}}
        return body

    def _items(self, turn: Message, provider: str) -> list[Json]:
        if turn.role == "tool":
            return [{"type": "function_call_output", "call_id": turn.call_id, "output": self._content(turn)}]
        if turn.role != "assistant":
            return [{"role": turn.role, "content": self._content(turn)}]
        kept = opaque_for(turn.opaque, provider)
        phase = {"phase": kept["phase"]} if "phase" in kept else {}
        text = [{"role": "assistant", "content": turn.text, **phase}] if turn.text else []
        calls = [
            {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": encode(call.arguments)}
            for call in turn.calls
        ]
        items = in_order(kept.get("layout", ()), text, calls)
        while items[-1].get("type") == "reasoning":  # The API refuses reasoning with no text or call after it.
            items.pop()
        return items

    def _content(self, turn: Message) -> str | list[Json]:
        if not turn.media:
            return turn.text
        return ([{"type": "input_text", "text": turn.text}] if turn.text else []) + list(map(self._part, turn.media))

    def _part(self, media: Media) -> Json:
        if _media.kind(media) in _media.IMAGES:
            return {"type": "input_image", "image_url": _media.as_url(media), "detail": "high"}
        if _media.kind(media) == _media.PDF:
            return {"type": "input_file", "filename": media.name or "file.pdf", "file_data": _media.as_url(media)}
        if _media.is_text(media):
            return {"type": "input_text", "text": _media.as_text(media)}
        raise self._unsupported_media(media)

    def _stream(self, body: Json, listener: Listener) -> Stream:
        return ResponseStream(listener)

    def _reply(self, response: Json, body: Json) -> Reply:
        status, reason = response.get("status"), (response.get("incomplete_details") or {}).get("reason")
        if reason == "content_filter":
            raise self._filtered_error("its content filter")
        if status in ("failed", "cancelled", "queued", "in_progress"):
            raise ModelError(f"{self._endpoint.who} ended its reply as {status}.", retryable=True)
        text, calls, thoughts = "", [], []
        layout: list[Json | str] = []
        kept: Json = {}
        has_searched, gap = False, ""
        for item in response["output"]:
            if item["type"] == SEARCH_CALL:
                # It is not sent back, since OpenAI has stored nothing of it. Nor can the reasoning that led to it be.
                while layout and isinstance(layout[-1], dict):
                    layout.pop()
                has_searched, gap = True, GAP if text else ""
            elif item["type"] == "message":
                text, gap = text + gap, ""
                text += "".join(part.get("text") or part.get("refusal") or "" for part in item["content"])
                layout.append("text")
                if item.get("phase"):
                    kept["phase"] = item["phase"]
            elif item["type"] == "function_call":
                calls.append(ToolCall(item["name"], item.get("arguments") or "", item.get("call_id") or ""))
                layout.append("call")
            elif item["type"] == "reasoning":
                thoughts += [part.get("text") or "" for part in item.get("content") or item.get("summary") or ()]
                if item.get("encrypted_content") or self._quirks.needs_reasoning_back:
                    layout.append(item)
                    kept["layout"] = layout
        opaque = {self._provider: kept} if kept else None
        reasoning, sources = "\n\n".join(filter(None, thoughts)), sources_in(response["output"])
        return Reply(text, calls, None, status == "incomplete", opaque, reasoning, sources, untrusted=has_searched)

    def _usage(self, response: Json) -> Usage | None:
        report = response.get("usage")
        read = count(report, "input_tokens")
        if not report or not read or report.get("output_tokens") is None:
            return None
        details = report.get("input_tokens_details")
        cached, written = count(details, "cached_tokens"), count(details, "cache_write_tokens")
        reasoning = count(report.get("output_tokens_details"), "reasoning_tokens")
        counts = read, count(report, "output_tokens"), cached, written, reasoning
        usage = detailed(counts, response, details, self._quirks)
        return replace(usage, searches=searches) if (searches := searches_in(response)) else usage
