"""The requests that providers refuse, as their documentation and SDK types describe them."""

import hashlib
import json
import re
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from support.provider_search import open_searches, search_tool

Json = dict[str, Any]

NEEDS_RESPONSES = (
    "Function tools with reasoning_effort are not supported for this model in /v1/chat/completions. "
    "To use function tools, use /v1/responses or set reasoning_effort to 'none'."
)
_SEARCHING = ("server_tool_use", "web_search_tool_result")


class Invalid(Exception):
    pass


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise Invalid(problem)


def _name(name: str) -> None:
    _require(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name), f"invalid name {name!r}")


def _tools(body: Json) -> None:
    _require(body.get("tools") != [], "tools may not be empty")
    _require("tools" in body or not body.keys() & {"tool_choice", "parallel_tool_calls"}, "a tool option needs tools")
    names = [tool.get("function", tool).get("name", tool.get("type")) for tool in body.get("tools", ())]
    _require(len(set(names)) == len(names), "tool names must be unique")
    for name in names:
        _name(name)


def _closed(schema: Any, *, all_required: bool) -> None:
    if isinstance(schema, dict) and schema.get("type") == "object":
        _require(schema.get("additionalProperties") is False, "additionalProperties must be false")
        _require(not all_required or set(schema["required"]) == set(schema["properties"]), "every field is required")
    for child in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        _closed(child, all_required=all_required)


def _openai_format(form: Json | None) -> None:
    if form and "schema" in form:
        _name(form["name"])
        if form.get("strict"):
            _require(form["schema"].get("type") == "object", "the root of a strict schema must be an object")
            _closed(form["schema"], all_required=True)


def chat(body: Json, signed: list[str]) -> None:
    _tools(body)
    _openai_format(body.get("response_format", {}).get("json_schema"))
    _require(body["messages"], "messages may not be empty")
    _require(all(tool["type"] == "function" for tool in body.get("tools", ())), "only function tools are supported")
    _require(body.get("stream") or "stream_options" not in body, "stream_options needs stream")
    _require("max_tokens" not in body or not re.match(r"gpt-5|o\d", body["model"]), "use max_completion_tokens")
    if re.match(r"gpt-(5\.6|6)", body["model"]) and body.get("reasoning_effort") != "none":
        _require("tools" not in body, NEEDS_RESPONSES)
    _require(len(body.get("tools", ())) <= 128, "Invalid 'tools': array too long. Expected a maximum length 128")
    if body["model"].startswith("deepseek-v4"):
        _require("response_format" not in body, "This response_format type is unavailable now")
        calling = [message for message in body["messages"] if "tool_calls" in message]
        _require(all("reasoning_content" in message for message in calling), "reasoning_content must be passed back")
    if "mistral" in body["model"]:
        roles = [message["role"] for message in body["messages"]]
        _require(("tool", "user") not in pairwise(roles), "Unexpected role 'user' after role 'tool'")
    open_calls: list[str] = []
    for message in body["messages"]:
        role, content, calls = message["role"], message.get("content"), message.get("tool_calls")
        if "name" in message:
            _name(message["name"])
        for part in content if isinstance(content, list) else ():
            _require(part["type"] == "text" or role == "user", f"only a user message can hold {part['type']}")
        _require(
            content is not None or calls or message.get("function_call"), "content may be null only beside tool_calls"
        )
        if role == "tool":
            _require(message["tool_call_id"] in open_calls, "a tool message must answer a preceding tool call")
            open_calls.remove(message["tool_call_id"])
            continue
        _require(not open_calls, f"tool calls {open_calls} have no results")
        _require(calls != [], "tool_calls may not be empty")
        for call in calls or ():
            _name(call["function"]["name"])
            _require(0 < len(call["id"]) <= 40 and call["id"] not in open_calls, f"invalid call id {call['id']!r}")
            _require(isinstance(call["function"]["arguments"], str), "arguments must be a string")
            open_calls.append(call["id"])
        for part in (message, *(calls or ())):
            if "extra_content" in part:
                _require(part["extra_content"]["google"]["thought_signature"] in signed, "invalid thought signature")
    _require(not open_calls, f"tool calls {open_calls} have no results")


def responses(body: Json, signed: list[str]) -> None:
    _tools(body)
    _openai_format(body.get("text", {}).get("format"))
    unknown = body.keys() & {"reasoning_effort", "verbosity", "response_format", "seed", "stop", "logit_bias"}
    _require(not unknown, f"Unknown parameter: {unknown}")
    _require(body.get("max_output_tokens", 16) >= 16, "max_output_tokens must be at least 16")
    open_calls: list[str] = []
    for item, following in zip(body["input"], [*body["input"][1:], {}], strict=True):
        match item.get("type", "message"):
            case "function_call":
                _name(item["name"])
                _require(0 < len(item["call_id"]) <= 64 and item["call_id"] not in open_calls, "invalid call_id")
                open_calls.append(item["call_id"])
            case "function_call_output":
                _require(item["call_id"] in open_calls, "no tool call found for a function call output")
                open_calls.remove(item["call_id"])
            case "reasoning":
                _require(item.get("encrypted_content") in signed, "the encrypted content could not be verified")
                leads_on = following.get("role") == "assistant" or following.get("type") in (
                    "function_call",
                    "reasoning",
                )
                _require(leads_on, "a reasoning item lacks its following item")
            case kind:
                _require(kind == "message", f"unknown item {kind}")
                _require(isinstance(item["content"], str) or item["role"] == "user", "only a user message has inputs")
    _require(not open_calls, f"no tool output found for {open_calls}")


def anthropic(body: Json, signed: list[str]) -> None:
    _tools(body)
    _closed(body.get("output_config", {}).get("format"), all_required=False)
    messages = body["messages"]
    _require(body.get("max_tokens"), "max_tokens is required")
    _require(messages and messages[0]["role"] == "user", "the first message must be the user's")
    is_paused = messages[-1]["role"] == "assistant" and messages[-1]["content"][-1]["type"] in _SEARCHING
    _require(messages[-1]["role"] == "user" or is_paused, "this model does not support prefill")
    try:
        open_searches(messages)
    except ValueError as problem:
        raise Invalid(str(problem)) from None
    _require(json.dumps(body).count('"cache_control": {') <= 4, "at most 4 blocks may have cache_control")
    seen: set[str] = set()
    open_calls: list[str] = []
    turn_began: str | None = None
    for place, message in enumerate(messages):
        _require(message["role"] in ("user", "assistant"), f"unexpected role {message['role']}")
        content = message["content"]
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        _require(blocks, "content may not be empty")
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        _require(sorted(results) == sorted(open_calls), "each tool_use needs one tool_result in the next message")
        _require(all(block["type"] == "tool_result" for block in blocks[: len(results)]), "results must come first")
        open_calls = []
        if message["role"] == "assistant":
            turn_began = turn_began or blocks[0]["type"]
            _require(blocks[-1]["type"] != "thinking", "the final block of a message cannot be thinking")
        elif not results:
            turn_began = None
        for block in blocks:
            _anthropic_block(block, message["role"], signed)
            if block["type"] in _SEARCHING or block.get("citations"):  # Stricter than is known of the real one.
                _require(search_tool(body), "a history with searches must define the tool")
            if block["type"] == "thinking":
                bound = block["signature"].endswith(binding(body, place))
                _require(bound, "Invalid `signature` in `thinking` block. It is bound to a different conversation.")
            if block["type"] == "tool_use":
                _require("tools" in body, "a history with tool_use must define tools")
                _require(block["id"] not in seen, "tool_use ids must be unique")
                seen.add(block["id"])
                open_calls.append(block["id"])
    if (budget := body.get("thinking", {}).get("budget_tokens")) is not None:
        _require(1024 <= budget < body["max_tokens"], "budget_tokens must be from 1024 to below max_tokens")
        _require(body.get("tool_choice", {}).get("type") not in ("any", "tool"), "a forced call rules out thinking")
        _require(turn_began in (None, "thinking"), "the assistant's turn must start with a thinking block")


def binding(body: Json, place: int) -> str:
    """The end of the signature of thinking in message `place`, by which a Fable model ties it to all before it."""
    if "fable" not in body["model"]:
        return ""
    before = json.dumps([body.get("system"), body.get("tools"), body["messages"][:place]])
    return hashlib.sha256(re.sub(r', "cache_control": {[^}]*}', "", before).encode()).hexdigest()


def _anthropic_block(block: Json, role: str, signed: list[str]) -> None:
    match block["type"]:
        case "text":
            _require(block["text"].strip(), "text blocks must hold more than whitespace")
        case "thinking":
            _require(block["signature"] in signed and "cache_control" not in block, "invalid signature in thinking")
        case "tool_use":
            _name(block["name"])
            _require(re.fullmatch(r"[A-Za-z0-9_-]+", block["id"]), f"invalid tool_use id {block['id']!r}")
            _require(isinstance(block["input"], dict), "input must be an object")
        case "server_tool_use" | "web_search_tool_result":
            _require(role == "assistant" and isinstance(block.get("input", {}), dict), "invalid server tool block")
        case "tool_result":
            _require(block.get("content") or not block.get("is_error"), "an error result may not be empty")
            for inner in block["content"] if isinstance(block.get("content"), list) else ():
                _anthropic_block(inner, role, signed)
        case kind:
            _require(kind in ("image", "document") and role == "user", f"unexpected {kind} block")


def embeddings(body: Json, signed: list[str]) -> None:
    _require(0 < len(body["input"]) <= 2048 and all(body["input"]), "input must be 1 to 2048 texts, none empty")


RULES: dict[str, Callable[[Json, list[str]], None]] = {
    "chat": chat,
    "responses": responses,
    "anthropic": anthropic,
    "embeddings": embeddings,
}
