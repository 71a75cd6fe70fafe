"""Assembling a stream of Anthropic's Messages API into one response."""

from covey.agents.models._anthropic_search import SEARCHING
from covey.agents.models._endpoint import Json
from covey.agents.models._listener import Listener
from covey.agents.models._search import GAP


class MessageStream:
    begun = True

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._blocks: dict[int, Json] = {}
        self._calls: dict[int, int] = {}
        """The place of each call among the calls, by its place among the blocks."""
        self._usage: Json = {}
        self._stop: Json = {}
        self._ended = self._has_text = False
        self._gap = ""

    def feed(self, event: Json) -> str:
        match event.get("type"):
            case "message_start":
                # Its output count is only that of the first piece.
                self._usage = (event["message"].get("usage") or {}) | {"output_tokens": None}
            case "content_block_start":
                return self._start(event["index"], event["content_block"])
            case "content_block_delta":
                return self._extend(event["index"], event["delta"])
            case "message_delta":
                self._stop |= {key: value for key, value in event["delta"].items() if value}
                self._usage |= {key: value for key, value in (event.get("usage") or {}).items() if value is not None}
            case "message_stop":
                self._ended = True
        return ""

    def _start(self, index: int, block: Json) -> str:
        self._blocks[index] = block
        if block["type"] == "tool_use":
            self._calls[index] = len(self._calls)
        elif block["type"] == "thinking":
            self._listener.reasoning("\n\n" + (block.get("thinking") or ""))
        elif block["type"] in SEARCHING and self._has_text:
            self._gap = GAP
        return self._after_gap(block.get("text", ""))

    def _extend(self, index: int, delta: Json) -> str:
        block = self._blocks[index]
        for field in ("text", "thinking", "signature"):
            if field in delta:
                block[field] = block.get(field, "") + delta[field]
        if thought := delta.get("thinking"):
            self._listener.reasoning(thought)
        if piece := delta.get("partial_json"):
            block["input"] = block["input"] + piece if isinstance(block["input"], str) else piece
            if index in self._calls:
                self._listener.arguments(self._calls[index], block["name"], piece)
        if citation := delta.get("citation"):
            block["citations"] = [*(block.get("citations") or ()), citation]
        return self._after_gap(delta.get("text", ""))

    def _after_gap(self, text: str) -> str:
        if text:
            text, self._gap, self._has_text = self._gap + text, "", True
        return text

    def whole(self) -> Json | None:
        if not (self._ended and "stop_reason" in self._stop):
            return None
        return {**self._stop, "content": list(self._blocks.values()), "usage": self._usage}
