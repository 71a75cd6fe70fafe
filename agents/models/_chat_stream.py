"""Assembling a Chat Completions stream into one response, allowing for the ways in which servers differ."""

import json
from typing import Any

from covey.agents.core._tool_arguments import is_whole
from covey.agents.models._endpoint import DONE, Json
from covey.agents.models._listener import Listener


class ChatStream:
    begun = True

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._texts: dict[str, list[str]] = {"content": [], "refusal": [], "reasoning_content": []}
        self._thoughts: list[str] = []
        self._extra: Json = {}
        self._calls: list[Json] = []
        self._by_index: dict[int, Json] = {}
        self._finish: str | None = None
        self._usage: Json | None = None
        self._tier: str | None = None
        self._ended = False

    def feed(self, event: Json) -> str:
        self._usage = event.get("usage") or self._usage
        self._tier = event.get("service_tier") or self._tier
        # Some servers never give a finish_reason. Their stream is whole if it ends as the protocol says.
        self._ended = event is DONE or bool(event.get("usage") and not event.get("choices"))
        if not event.get("choices"):
            return ""
        choice = event["choices"][0]
        self._finish = choice.get("finish_reason") or self._finish
        delta = choice.get("delta") or {}
        for field, pieces in self._texts.items():
            if piece := delta.get(field):
                pieces.append(text_of(piece))
        if thought := reasoning_of(delta):
            self._thoughts.append(thought)
            self._listener.reasoning(thought)
        for piece in delta.get("tool_calls") or ():
            self._add_to_call(piece)
        for piece in delta.get("reasoning_details") or ():
            self._add_reasoning(piece)
        if delta.get("extra_content"):
            self._extra["extra_content"] = delta["extra_content"]
        return text_of(delta.get("content")) + text_of(delta.get("refusal"))

    def _add_to_call(self, piece: Json) -> None:
        function = piece.get("function") or {}
        index, call_id, name = piece.get("index"), piece.get("id"), function.get("name")
        arguments = function.get("arguments") or ""
        if not isinstance(arguments, str):
            arguments = json.dumps(arguments)
        call = self._continued(index, call_id, name, arguments)
        if call is None:
            call = {"id": "", "index": index, "place": len(self._calls), "function": {"name": "", "arguments": ""}}
            self._calls.append(call)
        if index is not None:
            self._by_index[index] = call
        call["id"] = call["id"] or call_id or ""
        if name and name != call["function"]["name"]:
            call["function"]["name"] += name
        call["function"]["arguments"] += arguments
        self._listener.arguments(call["place"], call["function"]["name"], arguments)
        if piece.get("extra_content"):
            call["extra_content"] = piece["extra_content"]

    def _continued(self, index: int | None, call_id: str | None, name: str | None, arguments: str) -> Json | None:
        """The call that a piece belongs to, or None if it starts one. No one of index, id and name can be trusted."""
        call = self._by_index.get(index) if index is not None else self._calls[-1] if self._calls else None
        if call is None:
            return None
        if call_id and call["id"] and call_id != call["id"]:
            same = [other for other in self._calls if other["id"] == call_id and other["index"] == index]
            if not same:
                return None if name else call  # Some servers give each piece a new id.
            call = same[-1]
        known, so_far = call["function"]["name"], call["function"]["arguments"]
        if not name or not known:
            return call
        if name != known:
            is_rest_of_name = index is not None and not so_far and not arguments and not call_id
            return call if is_rest_of_name else None
        # The same name again either starts a second call of that tool or is repeated on every piece.
        starts_again = arguments.lstrip().startswith("{") or not (arguments or call_id)
        return None if starts_again and is_whole(so_far) else call

    def _add_reasoning(self, piece: Json) -> None:
        details = self._extra.setdefault("reasoning_details", [])
        last = details[-1] if details else {}
        if "data" in piece or (last.get("type"), last.get("index")) != (piece.get("type"), piece.get("index")):
            details.append(dict(piece))
            return
        for field, value in piece.items():
            if value:
                last[field] = (last.get(field) or "") + value if field in ("text", "summary") else value

    def whole(self) -> Json | None:
        texts = {field: "".join(pieces) for field, pieces in self._texts.items()}
        if self._finish is None and not (self._ended and (texts["content"] or self._calls)):
            return None
        message = {**texts, **self._extra, "reasoning": "".join(self._thoughts), "tool_calls": self._calls}
        choice = {"message": message, "finish_reason": self._finish}
        return {"choices": [choice], "usage": self._usage, "service_tier": self._tier}


def text_of(content: Any) -> str:
    """Content is text, null, or at some servers a list of parts."""
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in content or () if part.get("type") == "text")


def reasoning_of(message: Json) -> str:
    """The readable reasoning of a message, or of a piece of one, in whichever field its server uses."""
    for field in ("reasoning_content", "reasoning"):
        if message.get(field) and isinstance(message[field], str):
            return str(message[field])
    if details := message.get("reasoning_details"):
        return "".join(detail.get("text") or detail.get("summary") or "" for detail in details)
    parts = message["content"] if isinstance(message.get("content"), list) else ()
    return "".join(text_of(part.get("thinking")) for part in parts)
