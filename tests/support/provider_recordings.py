"""Requests that real providers answered, turned into the requests by which Covey would ask the same."""

import base64
import gzip
import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from covey import Media, Message, Request, ToolCall
from covey.agents.core._transcript import Transcript
from covey.agents.models._model import Schema

Json = dict[str, Any]

_PROVIDER = "recorded"
"""The key of signed reasoning, which counts towards a request's bound under any key."""
_CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_WRITTEN_BY_COVEY = {"model", "messages", "input", "system", "instructions", "tools", "stream", "cache_control", *_CAPS}


class NotSent(Exception):
    """The request uses a feature that Covey has no way to ask for."""


@dataclass(frozen=True)
class Recording:
    provider: str
    path: str
    request: Json
    status: int
    reply: Json | str

    @property
    def protocol(self) -> str:
        return {"completions": "chat", "responses": "responses", "messages": "anthropic"}[self.path.rpartition("/")[2]]

    @property
    def base_url(self) -> str:
        ending = {"chat": "/chat/completions", "responses": "/responses", "anthropic": "/v1/messages"}[self.protocol]
        return f"https://{self.provider}{self.path.removesuffix(ending)}"

    @property
    def streamed(self) -> bool:
        return self.status == 200 and isinstance(self.reply, str)

    @cached_property
    def events(self) -> list[Json]:
        """The reply's JSON objects: one, or those of its stream."""
        if isinstance(self.reply, dict):
            return [self.reply]
        if not self.streamed:
            return [json.loads(self.reply)]
        lines = [line.removeprefix("data:") for line in self.reply.splitlines() if line.startswith("data:")]
        return [json.loads(line) for line in lines if line.strip() != "[DONE]"]

    @cached_property
    def usage(self) -> Json:
        """The provider's report, as it wrote it."""
        report: Json = {}
        for event in self.events:
            for holder in (event, event.get("response"), event.get("message"), event.get("x_groq")):
                report |= (holder or {}).get("usage") or {}
        return report

    @property
    def tokens(self) -> dict[str, int]:
        """All the input and all the output that were billed."""
        usage = self.usage
        parts = ("prompt_tokens", "input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
        read = sum(usage.get(part) or 0 for part in parts)
        written = usage["total_tokens"] - read if "total_tokens" in usage else usage.get("output_tokens", 0)
        return {"input": read, "output": written}

    @property
    def failure(self) -> str:
        """The provider's reason for giving no answer, if it gave none."""
        last = self.events[-1].get("response", self.events[-1])
        errors = [event["error"]["message"] for event in self.events if event.get("error")]
        return errors[0] if errors else "queued" if last.get("status") == "queued" else ""

    @property
    def is_rejected_generation(self) -> bool:
        """Whether the failure holds what the model wrote, which can go back to it."""
        return any((event.get("error") or {}).get("failed_generation") for event in self.events)

    @property
    def cap(self) -> int | None:
        return next((self.request[field] for field in _CAPS if self.request.get(field)), None)

    @property
    def settings(self) -> Json:
        settings = {key: value for key, value in self.request.items() if key not in _WRITTEN_BY_COVEY}
        return {key: value for key, value in settings.items() if (key, value) != ("n", 1) and value is not None}

    def as_request(self, max_tokens: int) -> Request:
        """Raises `NotSent`."""
        body = self.request
        items = body.get("messages") or body["input"]
        items = [{"role": "user", "content": items}] if isinstance(items, str) else items
        if instructions := body.get("system") or body.get("instructions"):
            items = [{"role": "system", "content": instructions}, *items]
        messages = [message for item in items for message in _messages(item)]
        return Request(Transcript(messages), list(map(_tool, body.get("tools") or ())), max_tokens)


def recordings(shared_data: Path) -> list[Recording]:
    with gzip.open(shared_data / "provider_replies" / "recorded.jsonl.gz", "rt") as lines:
        return [Recording(**json.loads(line)) for line in lines]


def _tool(tool: Json) -> Schema:
    if tool.get("type") not in (None, "function", "custom"):
        raise NotSent("a tool that the provider runs")
    tool = tool.get("function", tool)
    return Schema(tool["name"], tool.get("description") or "", tool.get("parameters") or tool.get("input_schema") or {})


def _messages(item: Json) -> Iterator[Message]:
    match item.get("type", "message"):
        case "function_call":
            yield Message("assistant", calls=(ToolCall(item["name"], item["arguments"], item["call_id"]),))
        case "function_call_output":
            yield Message("tool", _text(item["output"]), call_id=item["call_id"], media=_media(item["output"]))
        case "reasoning":
            if not (item.get("encrypted_content") or item.get("content")):
                raise NotSent("state that the provider keeps")
            yield Message("assistant", opaque={_PROVIDER: {"layout": [item]}})
        case "message":
            yield from _spoken(item)
        case _:
            raise NotSent("a tool that the provider runs, or its state, in the history")


def _spoken(item: Json) -> Iterator[Message]:
    content = item.get("content") or ""
    calls = [
        ToolCall(call["function"]["name"], call["function"]["arguments"], call["id"])
        for call in item.get("tool_calls") or ()
    ]
    kept = {key: item[key] for key in ("reasoning", "reasoning_content", "reasoning_details") if item.get(key)}
    plain = []
    for part in [{"type": "text", "text": content}] if isinstance(content, str) else content:
        if part["type"] == "tool_use":
            calls.append(ToolCall(part["name"], part["input"], part["id"]))
        elif part["type"] == "tool_result":
            result = part.get("content") or ""
            yield Message("tool", _text(result), call_id=part["tool_use_id"], media=_media(result))
        elif part["type"] in ("thinking", "redacted_thinking"):
            kept.setdefault("layout", []).append(part)
        else:
            plain.append(part)
    if plain or calls or kept:
        yield Message(
            "system" if item["role"] == "developer" else item["role"],
            _text(plain),
            calls=tuple(calls),
            call_id=item.get("tool_call_id", ""),
            media=_media(plain),
            opaque={_PROVIDER: kept} if kept else None,
        )


def _text(parts: str | list[Json]) -> str:
    return parts if isinstance(parts, str) else "".join(part.get("text") or "" for part in parts)


def _media(parts: str | list[Json]) -> tuple[Media, ...]:
    return () if isinstance(parts, str) else tuple(_attachment(part) for part in parts if part.get("text") is None)


def _attachment(part: Json) -> Media:
    source = part.get("source") or {}
    if source.get("type") == "text":
        return Media(source["data"].encode(), "text/plain")
    if source.get("type") == "base64":
        return Media(base64.b64decode(source["data"]), source["media_type"])
    if not part["type"].endswith(("image", "file", "_url", "document")):
        raise NotSent("a tool that the provider runs, or its state, in the history")
    url = part.get("image_url") or part.get("document_url") or part.get("file", part).get("file_data") or ""
    kind, is_inline, data = (url["url"] if isinstance(url, dict) else url).partition(";base64,")
    if not is_inline:
        raise NotSent("a file given by URL or id")
    return Media(base64.b64decode(data), kind.removeprefix("data:"))
