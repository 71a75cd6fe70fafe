"""One answer as each protocol sends it, whole and as a stream."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import from_json

from covey import Usage

Json = dict[str, Any]


@dataclass
class Said:
    text: str
    calls: list[tuple[str, str, str]]
    """The id, name and arguments of each."""
    usage: Usage
    truncated: bool
    thought: str
    signature: str
    searching: list[Json] = field(default_factory=list)
    """The blocks or items of its web searches, which come before the text."""
    citations: list[Json] = field(default_factory=list)
    paused: bool = False


def _pieces(text: str) -> list[str]:
    step = len(text) // 4 + 1
    return [text[start : start + step] for start in range(0, len(text), step)]


def chat(said: Said) -> Json:
    message: Json = {"role": "assistant", "content": said.text or None}
    for call_id, name, arguments in said.calls:
        call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
        message.setdefault("tool_calls", []).append(call)
    if said.signature:  # as Gemini does
        message.get("tool_calls", [message])[0]["extra_content"] = {"google": {"thought_signature": said.signature}}
    finish = "length" if said.truncated else "tool_calls" if said.calls else "stop"
    usage = {
        "prompt_tokens": said.usage.input_tokens,
        "completion_tokens": said.usage.output_tokens,
        "total_tokens": said.usage.tokens,
        "prompt_tokens_details": {
            "cached_tokens": said.usage.cached_tokens,
            "cache_write_tokens": said.usage.cache_write_tokens,
        },
        "completion_tokens_details": {"reasoning_tokens": said.usage.reasoning_tokens},
    }
    choices = [{"index": 0, "message": message, "finish_reason": finish}]
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1,
        "model": "m",
        "choices": choices,
        "usage": usage,
    }


def chat_stream(said: Said) -> list[Json]:
    whole = chat(said)
    message, finish = whole["choices"][0]["message"], whole["choices"][0]["finish_reason"]
    deltas: list[Json] = [{"role": "assistant"}, *({"reasoning": piece} for piece in _pieces(said.thought))]
    deltas += [{"content": piece} for piece in _pieces(said.text)]
    for index, call in enumerate(message.get("tool_calls", ())):
        deltas.append({"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": ""}}]})
        for piece in _pieces(call["function"]["arguments"]):
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    if "extra_content" in message:
        deltas.append({"extra_content": message["extra_content"]})
    chunk = whole | {"object": "chat.completion.chunk", "usage": None}
    return [
        *(chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas),
        chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]},
        chunk | {"choices": [], "usage": whole["usage"]},
    ]


def responses(said: Said) -> Json:
    output: list[Json] = []
    if said.signature:
        summary = [{"type": "summary_text", "text": said.thought}]
        output.append({"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": said.signature})
    output += said.searching
    if said.text:
        content = [{"type": "output_text", "text": said.text, "annotations": said.citations}]
        output.append(
            {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content}
        )
    for call_id, name, arguments in said.calls:
        output.append({"type": "function_call", "id": "fc_1", "call_id": call_id, "name": name, "arguments": arguments})
    usage = said.usage
    return {
        "id": "resp_1",
        "object": "response",
        "created_at": 1,
        "model": "m",
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "status": "incomplete" if said.truncated else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if said.truncated else None,
        "error": None,
        "output": output,
        "tool_usage": {"web_search": {"num_requests": usage.searches}},
        "usage": {
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
            "total_tokens": usage.tokens,
            "input_tokens_details": {
                "cached_tokens": usage.cached_tokens,
                "cache_write_tokens": usage.cache_write_tokens,
            },
            "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        },
    }


def responses_stream(said: Said) -> list[Json]:
    whole = responses(said)
    events = [{"type": "response.created", "response": whole | {"status": "in_progress", "output": [], "usage": None}}]
    for index, item in enumerate(whole["output"]):
        events.append({"type": "response.output_item.added", "output_index": index, "item": item})
        for piece in _pieces(said.thought) if item["type"] == "reasoning" else ():
            events.append({"type": "response.reasoning_summary_text.delta", "output_index": index, "delta": piece})
        for piece in _pieces(item.get("arguments", "")):
            events.append({"type": "response.function_call_arguments.delta", "output_index": index, "delta": piece})
        for piece in _pieces(item["content"][0]["text"]) if item["type"] == "message" else ():
            events.append({"type": "response.output_text.delta", "output_index": index, "delta": piece})
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    return [*events, {"type": f"response.{whole['status']}", "response": whole}]


def anthropic(said: Said) -> Json:
    content: list[Json] = []
    if said.signature:
        content.append({"type": "thinking", "thinking": said.thought, "signature": said.signature})
    content += said.searching
    if said.text:
        content.append({"type": "text", "text": said.text, "citations": said.citations or None})
    for call_id, name, arguments in said.calls:
        given = from_json(arguments or "{}", allow_partial=True)
        content.append({"type": "tool_use", "id": call_id, "name": name, "input": given})
    usage, stop = said.usage, "tool_use" if said.calls else "pause_turn" if said.paused else "end_turn"
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": "m",
        "content": content,
        "stop_reason": "max_tokens" if said.truncated else stop,
        "usage": {
            "input_tokens": usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens,
            "cache_read_input_tokens": usage.cached_tokens,
            "cache_creation_input_tokens": usage.cache_write_tokens,
            "output_tokens": usage.output_tokens,
            "output_tokens_details": {"thinking_tokens": usage.reasoning_tokens},
            "server_tool_use": {"web_search_requests": usage.searches, "web_fetch_requests": 0},
        },
    }


def anthropic_stream(said: Said) -> list[Json]:
    whole, arguments = anthropic(said), iter(call[2] for call in said.calls)
    start = whole | {"content": [], "stop_reason": None, "usage": whole["usage"] | {"output_tokens": 1}}
    events: list[Json] = [{"type": "message_start", "message": start}, {"type": "ping"}]
    for index, block in enumerate(whole["content"]):
        if "input" in block:
            empty, given = (
                block | {"input": {}},
                next(arguments) if block["type"] == "tool_use" else json.dumps(block["input"]),
            )
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in ["", *_pieces(given)]]
        else:
            fields = [name for name in ("text", "thinking", "signature") if name in block]
            empty = block | dict.fromkeys(fields, "")
            deltas = [{"type": f"{name}_delta", name: piece} for name in fields for piece in _pieces(block[name])]
            deltas += [{"type": "citations_delta", "citation": each} for each in empty.pop("citations", None) or ()]
        events.append({"type": "content_block_start", "index": index, "content_block": empty})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    usage = whole["usage"] | {"input_tokens": None}
    events.append({"type": "message_delta", "delta": {"stop_reason": whole["stop_reason"]}, "usage": usage})
    return [*events, {"type": "message_stop"}]


FORMATS: dict[str, tuple[Callable[[Said], Json], Callable[[Said], list[Json]]]] = {
    "chat": (chat, chat_stream),
    "responses": (responses, responses_stream),
    "anthropic": (anthropic, anthropic_stream),
}
