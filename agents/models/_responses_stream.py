"""Assembling a stream of the Responses API into one response."""

from covey.agents.models._endpoint import Json
from covey.agents.models._listener import Listener
from covey.agents.models._responses_search import SEARCH_CALL
from covey.agents.models._search import GAP


class ResponseStream:
    def __init__(self, listener: Listener) -> None:
        self.begun, self._listener = False, listener
        self._items: list[Json] = []
        self._response: Json | None = None
        self._calls: dict[int | None, tuple[int, str]] = {}
        """The place among the calls, and the tool, of each call by its place in the output."""
        self._thought: tuple[object, ...] | None = None
        """Which part of the reasoning the last piece was of."""
        self._has_text, self._gap = False, ""

    def feed(self, event: Json) -> str:
        match event.get("type"):
            case "response.output_item.added":
                self.begun = True
                if (item := event.get("item") or {}).get("type") == "function_call":
                    self._calls[event.get("output_index")] = len(self._calls), item.get("name") or ""
            case "response.output_text.delta" | "response.refusal.delta":
                self.begun = self._has_text = True
                text, self._gap = self._gap + event["delta"], ""
                return str(text)
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                part = event.get("output_index"), event.get("summary_index"), event.get("content_index")
                self._listener.reasoning(("" if self._thought in (None, part) else "\n\n") + event["delta"])
                self._thought = part
            case "response.function_call_arguments.delta":
                if call := self._calls.get(event.get("output_index")):
                    self._listener.arguments(*call, event["delta"])
            case "response.output_item.done":
                self.begun = True
                self._items.append(event["item"])
                if self._has_text and event["item"].get("type") == SEARCH_CALL:
                    self._gap = GAP
            case "response.completed" | "response.incomplete" | "response.failed":
                self._response = event["response"] | {"output": event["response"].get("output") or self._items}
                if self.begun and self._response.get("error"):
                    del self._response["output"]  # An empty list would say that the model wrote nothing.
        return ""

    def whole(self) -> Json | None:
        return self._response
