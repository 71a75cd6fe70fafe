"""A request as a plain chat and a grammar, so that tools and outputs work with any instruction-tuned model."""

import json
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from covey.agents._messages import Message, ToolCall
from covey.agents.models._model import ModelError, Reply, Request, Schema
from covey.agents.tools._arguments import is_whole

_ANSWER = "final.answer"  # no tool's name has a dot
_CALL_START = '{"name": "'
_NEXT_STEP = "Now answer in words, or use another tool."  # without this, small models repeat their call
_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": ", "lenient": True}


class Prompt:
    """`messages` to send, and the `grammar`, if any, that the reply is decoded under."""

    def __init__(self, request: Request) -> None:
        choice = request.settings.get("tool_choice", "auto")
        if choice not in ("auto", "required", "none"):
            raise ModelError(f'tool_choice is {choice!r}. Use "auto", "required" or "none".', billed=False)
        self._offered = [] if choice == "none" else list(request.tools)
        output = request.output
        if self._offered and output and choice == "auto":
            self._offered.append(Schema(_ANSWER, "Give the answer, once you know it.", output.parameters))
        self._may_talk = choice != "required" and not output
        self.grammar: str | None = None
        guide = ""
        if self._offered:
            guide, self.grammar = self._tool_guide(), self._tool_grammar()
        elif output:
            guide = f"Reply with JSON that fits this schema: {json.dumps(output.parameters)}"
            self.grammar = f"start: {_json_rule(output.parameters)}"
        after_results = _NEXT_STEP if self._offered and self._may_talk else ""
        self.messages = _chat(request.messages, guide, after_results, show_calls=bool(self._offered))

    def is_call(self, text: str) -> bool:
        """Whether a reply that starts with `text` is a call, and so is not for the user's eyes."""
        return bool(self._offered) and text.startswith("{")

    def read(self, text: str) -> Reply:
        if not self.is_call(text):
            return Reply(text)
        name, _, arguments = text.removeprefix(_CALL_START).partition('", "arguments": ')
        if is_whole(text):
            arguments = arguments[:-1]
        if name == _ANSWER:
            return Reply(arguments)
        return Reply(calls=[ToolCall(name, arguments)] if any(tool.name == name for tool in self._offered) else [])

    def _tool_guide(self) -> str:
        lines = [f"- {tool.name}: {tool.description} Arguments: {_brief(tool.parameters)}" for tool in self._offered]
        how = 'To use a tool, reply with only {"name": NAME, "arguments": {...}}.'
        return "\n".join(["Tools:", *lines, f"{how} Otherwise answer in words." if self._may_talk else how])

    def _tool_grammar(self) -> str:
        rules = []
        for index, tool in enumerate(self._offered):
            opening = json.dumps(f'{_CALL_START}{tool.name}", "arguments": ')
            arguments = {"additionalProperties": False, **tool.parameters}
            rules += [f'call{index}: {opening} arguments{index} "}}"', f"arguments{index}: {_json_rule(arguments)}"]
        choices = [f"call{index}" for index in range(len(self._offered))]
        if self._may_talk:
            choices.append("TEXT")
            rules.append(r"TEXT: /[^{\s](.|\n)*/")
        return "\n".join([f"start: {' | '.join(choices)}", *rules])


def _json_rule(schema: dict[str, Any]) -> str:
    return f"%json {json.dumps({**schema, 'x-guidance': _LAYOUT})}"


def _brief(schema: dict[str, Any]) -> str:
    return json.dumps(schema if "$defs" in schema else schema.get("properties", {}), ensure_ascii=False)


def _chat(messages: Sequence[Message], guide: str, after_results: str, *, show_calls: bool) -> list[dict[str, str]]:
    """One system message, then turns that alternate, which is all that some chat templates allow."""
    system = [message.text for message in messages if message.role == "system"]
    chat = [{"role": "system", "content": text}] if (text := "\n\n".join(filter(None, [*system, guide]))) else []
    for message, following in zip_longest(messages, messages[1:]):
        role, parts = message.role, [message.text]
        if role == "tool":
            role, parts = (
                "user",
                [f"{'Error from' if message.is_error else 'Result of'} {message.name}: {message.text}"],
            )
            if not following or following.role != "tool":
                parts.append(after_results)
        elif role == "user" and message.name and message.text:
            parts = [f"{message.name}: {message.text}"]  # chat templates have no place for a name
        elif show_calls:  # a small model that has no tools would imitate them
            parts += [json.dumps({"name": call.name, "arguments": call.arguments}) for call in message.calls]
        if role == "system" or not (text := "\n".join(filter(None, parts))):
            continue
        if chat and chat[-1]["role"] == role:
            chat[-1]["content"] += f"\n\n{text}"
        else:
            chat.append({"role": role, "content": text})
    return chat or [{"role": "user", "content": ""}]
