"""Classic messages, which are dictionaries, to and from Covey's."""

import json
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, TypeAlias

from covey.agents.core._messages import Message, ToolCall
from covey.agents.core._tool_arguments import read_arguments
from covey.runtime._errors import DefinitionError

Record: TypeAlias = dict[str, Any]
Said: TypeAlias = Record | str


def as_record(message: Said) -> Record:
    return {"content": message} if isinstance(message, str) else dict(message)


def text_of(record: Record) -> str:
    content = record.get("content")
    if isinstance(content, list):
        if any(part.get("type") != "text" for part in content):
            raise DefinitionError("covey.classic sends only text. For images, use covey.Agent with covey.Media.")
        return "\n".join(part["text"] for part in content)
    return "" if content is None else str(content)


def to_messages(records: list[Record]) -> Iterator[Message]:
    # Covey's models put a speaker's name before the text, which helps only where there are several to tell apart.
    several = len({record.get("name") for record in records if record.get("role") == "user"} - {None}) > 1
    older_id = ""  # The older form of a call has no id, and its result is the next message from a function.
    for number, record in enumerate(records):
        if record.get("role") == "function":
            yield Message("tool", text_of(record), record.get("name", ""), call_id=older_id)
        elif record.get("role") == "tool":
            for answer in record.get("tool_responses") or [record]:
                yield Message("tool", text_of(answer), call_id=answer.get("tool_call_id", ""))
        else:
            calls = tuple(map(to_call, record.get("tool_calls") or ()))
            if function := record.get("function_call"):
                older_id = f"call_{number}"
                calls += (to_call({"id": older_id, "function": function}),)
            text = "" if calls and record.get("content") == "None" else text_of(record)  # see GroupChat.append
            yield Message(record.get("role", "user"), text, record.get("name", "") if several else "", calls)


def to_call(record: Record) -> ToolCall:
    arguments = record["function"].get("arguments") or "{}"
    try:
        read = read_arguments(arguments) if isinstance(arguments, str) else arguments
    except ValueError:
        read = arguments  # The tool's step tells the model what is wrong with it.
    return ToolCall(record["function"]["name"], read, record.get("id", ""), record.get("opaque"))


def from_call(call: ToolCall) -> Record:
    arguments = call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments, ensure_ascii=False)
    record = {"id": call.id, "function": {"arguments": arguments, "name": call.name}, "type": "function"}
    return {**record, "opaque": call.opaque} if call.opaque else record


def functions_called(record: Record) -> list[Record]:
    """The name and arguments of each call in a message, in the newer form or the older."""
    older = [record["function_call"]] if record.get("function_call") else []
    return [*older, *(call["function"] for call in record.get("tool_calls") or ())]


def as_object(value: Any) -> Any:
    """A dictionary with attributes for keys, all the way down, as programs expect of OpenAI's types."""
    if isinstance(value, dict):
        return SimpleNamespace(**{key: as_object(item) for key, item in value.items()})
    return list(map(as_object, value)) if isinstance(value, list) else value
