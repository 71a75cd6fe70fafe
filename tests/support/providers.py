"""A loopback server that speaks OpenAI's two protocols, its embeddings and Anthropic's Messages, from a script.

    with Provider(["Hello", ToolCall("lookup", {"order": 1}), Failure(429, retry_after=0.1)]) as server:
        agent = Agent("a", model=server.model("anthropic"))     # or, with server.env set, "openai:gpt-4o-mini"
        ...
        server.requests[-1].body, server.billed.tokens

The script is a list, or a sync or async function of the `Received` request. Where it has run out or returns None, the
answer is short and plain, or the least JSON that fits the schema asked for. The server has a thread and an event loop
of its own, so sync code and other processes can call it too. Like a real provider, it refuses an invalid request with
400; `rejected` lists the reasons.
"""

import asyncio
import base64
import hashlib
import inspect
import json
import struct
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Self

from pydantic import BaseModel

from covey import AnthropicModel, Model, OpenAIModel, OpenAIResponsesModel, Reply, ToolCall, Usage
from support.provider_formats import FORMATS, Said
from support.provider_rules import RULES, Invalid, binding
from support.provider_search import Searching, earlier_results, searched

Json = dict[str, Any]

KEY = "sk-loopback-0123456789"
PROTOCOLS = ("chat", "responses", "anthropic")
_PATHS = {"/chat/completions": "chat", "/responses": "responses", "/messages": "anthropic", "/embeddings": "embeddings"}


@dataclass
class Failure:
    """An HTTP error, which is not billed."""

    status: int
    message: str = "Something went wrong."
    code: str = ""
    retry_after: float | str | None = None


@dataclass
class Cut:
    """Half of `answer`, billed in full. The connection drops, or if `cleanly` the response just ends."""

    answer: Any = "This answer never reaches its end."
    cleanly: bool = False


@dataclass
class Thinking:
    """`answer` with signed reasoning. The server refuses any reasoning that it did not sign."""

    answer: Any
    thought: str = "Let me think."


@dataclass
class Raw:
    """Exactly this response: a JSON body, bytes, a list of events to stream, or the text of a stream."""

    payload: Json | bytes | list[Json] | str
    status: int = 200


@dataclass
class Received:
    protocol: str
    path: str
    headers: dict[str, str]
    body: Json

    @property
    def messages(self) -> list[Json]:
        return list(self.body.get("messages") or self.body["input"])

    @property
    def text(self) -> str:
        """All that the last message says."""
        return "".join(_texts(self.messages[-1]))

    @property
    def after_tool(self) -> bool:
        last = self.messages[-1]
        blocks = last["content"] if isinstance(last.get("content"), list) else []
        kinds = {last.get("role"), last.get("type"), *(block["type"] for block in blocks)}
        return bool(kinds & {"tool", "function_call_output", "tool_result"})

    @property
    def tools(self) -> list[str]:
        return [tool.get("function", tool).get("name", tool.get("type")) for tool in self.body.get("tools", ())]

    @property
    def max_tokens(self) -> int:
        fields = ("max_tokens", "max_completion_tokens", "max_output_tokens")
        return next((self.body[name] for name in fields if name in self.body), 100_000)

    @property
    def schema(self) -> Json | None:
        holder = self.body.get("text") or self.body.get("output_config") or {}
        form = self.body.get("response_format", {}).get("json_schema") or holder.get("format") or {}
        instructions = "".join(_texts(self.body.get("system") or self.messages[0]))
        in_words = instructions.partition("JSON alone, following this schema: ")[2]
        return form.get("schema") or (json.JSONDecoder().raw_decode(in_words)[0] if in_words else None)


@dataclass
class Bill:
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    searches: int = 0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


@dataclass
class Provider:
    """`bill_most` counts a token for each byte of the prompt, and all of `max_tokens`. `delay` is seconds per call.

    `rule` is called with each request, and raises `Invalid` to refuse it. It replaces the protocol's own rules.
    """

    script: Callable[[Received], Any] | Iterable[Any] = ()
    bill_most: bool = False
    delay: float = 0
    key: str = KEY
    rule: Callable[[Received], None] | None = None
    requests: list[Received] = field(default_factory=list, init=False)
    rejected: list[str] = field(default_factory=list, init=False)
    billed: Bill = field(default_factory=Bill, init=False)
    most_in_flight: int = field(default=0, init=False)
    connections: int = field(default=0, init=False)

    def __enter__(self) -> Self:
        self._in_flight = 0
        self._signed: list[str] = []
        self._errors: list[Exception] = []
        self.play(self.script)
        ready = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve(ready)), daemon=True)
        self._thread.start()
        ready.wait()
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()
        if self._errors:
            raise self._errors[0]

    def play(self, script: Callable[[Received], Any] | Iterable[Any]) -> None:
        """Follow another script from now on."""
        answers = iter(() if callable(script) else script)
        self._respond = script if callable(script) else lambda _: next(answers, None)

    @property
    def url(self) -> str:
        """The `base_url` for OpenAI's protocols. Anthropic's is `origin`."""
        return f"{self.origin}/v1"

    @property
    def env(self) -> dict[str, str]:
        """Variables that send "openai:", "openai-responses:" and "anthropic:" here."""
        urls = {"OPENAI_BASE_URL": self.url, "ANTHROPIC_BASE_URL": self.origin}
        return urls | {"OPENAI_API_KEY": self.key, "ANTHROPIC_API_KEY": self.key}

    def model(self, protocol: str = "chat", name: str = "", **options: Any) -> Model:
        """A model that calls this server, by default under a name that has a listed price."""
        options = {"api_key": self.key, **options}
        if protocol == "anthropic":
            return AnthropicModel(name or "claude-haiku-4-5", base_url=self.origin, **options)
        kind = {"chat": OpenAIModel, "responses": OpenAIResponsesModel}[protocol]
        return kind(name or "gpt-5-mini", base_url=self.url, **options)

    async def _serve(self, ready: threading.Event) -> None:
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        server = await asyncio.start_server(self._converse, "127.0.0.1", 0, backlog=2048)
        self.origin = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        ready.set()
        await self._stop.wait()
        server.close()

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.connections += 1
        try:
            while True:
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
                headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
                body = json.loads(await reader.readexactly(int(headers.get("content-length", 0))) or b"{}")
                path = first.split()[1]
                protocol = next((name for end, name in _PATHS.items() if path.partition("?")[0].endswith(end)), "")
                self._in_flight += 1
                self.most_in_flight = max(self.most_in_flight, self._in_flight)
                try:
                    response, whole = await self._answer(Received(protocol, path, headers, body))
                finally:
                    self._in_flight -= 1
                writer.write(response)
                await writer.drain()
                if not whole:
                    return
        except (asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            return  # The client left, or the server is stopping.
        except Exception as error:
            self._errors.append(error)
        finally:
            writer.close()

    async def _answer(self, request: Received) -> tuple[bytes, bool]:
        """The bytes to send, and whether the connection stays open."""
        self.requests.append(request)
        answer = self._refusal(request)
        if answer is None:
            await asyncio.sleep(self.delay)
            answer = self._respond(request) if request.protocol != "embeddings" or not callable(self.script) else None
            if inspect.isawaitable(answer):
                answer = await answer
        if isinstance(answer, Failure):
            error = {"message": answer.message, "type": answer.code or "error", "code": answer.code or None}
            extra = "" if answer.retry_after is None else f"retry-after: {answer.retry_after}\r\n"
            return _http({"type": "error", "error": error}, answer.status, extra), True
        if isinstance(answer, Raw):
            return _http(answer.payload, answer.status), True
        if request.protocol == "embeddings":
            return _http(_embeddings(request.body)), True
        whole, streamed = FORMATS[request.protocol]
        said = self._say(request, answer.answer if isinstance(answer, Cut) else answer)
        payload = streamed(said) if request.body.get("stream") else whole(said)
        if not isinstance(answer, Cut):
            return _http(payload, done=request.protocol == "chat"), True
        if isinstance(payload, list):
            half = _http(payload[: len(payload) // 2 + 1])
            return (half, True) if answer.cleanly else (half[:-3], False)
        return (_http(json.dumps(payload).encode()[:-20]), True) if answer.cleanly else (_http(payload)[:-20], False)

    def _refusal(self, request: Received) -> Failure | None:
        headers = request.headers
        key = headers.get("x-api-key") or headers.get("api-key") or headers.get("authorization", "")[len("Bearer ") :]
        if not request.protocol:
            return Failure(404, f"No such path: {request.path}")
        if self.key and key != self.key:
            return Failure(401, f"Incorrect API key provided: {key}.", "invalid_api_key")
        try:
            if self.rule:
                self.rule(request)
            else:
                RULES[request.protocol](request.body, self._signed)
        except Invalid as problem:
            self.rejected.append(str(problem))
            return Failure(400, str(problem), "invalid_request_error")
        return None

    def _say(self, request: Received, answer: Any) -> Said:
        thought = signature = ""
        if isinstance(answer, Thinking):
            signature = hashlib.sha256(f"{self.origin} {len(self._signed)}".encode()).hexdigest()
            signature += binding(request.body, len(request.messages))
            self._signed.append(signature)
            answer, thought = answer.answer, answer.thought
        search = answer if isinstance(answer, Searching) else None
        answer = search.answer if search else answer
        if answer is None:
            answer = json.dumps(least_instance(request.schema)) if request.schema else "All done."
        if isinstance(answer, BaseModel):
            answer = answer.model_dump_json()
        reply = (
            Reply(answer)
            if isinstance(answer, str)
            else Reply(calls=[answer])
            if isinstance(answer, ToolCall)
            else answer
        )
        calls = [
            (call.id or f"call_{self.billed.calls}_{place}", call.name, _json_text(call.arguments))
            for place, call in enumerate(reply.calls)
        ]
        usage = reply.usage or self._count(request, len(reply.text) + len(thought) + len(str(calls)))
        said = Said(reply.text, calls, usage, reply.truncated, thought, signature)
        if search and (done := searched(request.protocol, request.body, search, self.billed.calls)).parts:
            said.searching, said.citations, said.paused = done.parts, done.citations, search.ends_open
            usage = said.usage = done.usage(usage)
        self.billed.calls += 1
        self.billed.searches += usage.searches
        self.billed.input_tokens += usage.input_tokens
        self.billed.output_tokens += usage.output_tokens
        return said

    def _count(self, request: Received, written: int) -> Usage:
        prompt = [request.messages, request.body.get("system")]
        size = sum(len(text.encode()) for text in _texts(prompt)) + 8 * len(request.messages) + 8
        described = ("tools", "response_format", "text", "output_config")
        size += sum(len(json.dumps(request.body[name])) for name in described if name in request.body)
        if self.bill_most:
            return Usage(size + earlier_results(request.body), request.max_tokens)
        return Usage(size // 4 + 1 + earlier_results(request.body), min(request.max_tokens, written // 4 + 1))


def least_instance(schema: Any, root: Json | None = None) -> Any:
    """A small value that is valid under the usual keywords of a JSON schema."""
    root = root or schema
    if not isinstance(schema, dict):
        return "ok"
    if "$ref" in schema:
        return least_instance(root["$defs"][schema["$ref"].rpartition("/")[2]], root)
    if "const" in schema or "enum" in schema:
        return schema["const"] if "const" in schema else schema["enum"][0]
    if choices := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        return None if {"type": "null"} in choices else least_instance(choices[0], root)
    kind = schema.get("type", "string")
    match kind[0] if isinstance(kind, list) else kind:
        case "object":
            return {name: least_instance(schema["properties"][name], root) for name in schema.get("required", ())}
        case "array":
            parts = schema.get("prefixItems") or [schema.get("items")] * schema.get("minItems", 0)
            return [least_instance(part, root) for part in parts]
        case "integer" | "number":
            return schema.get("minimum", min(schema.get("maximum", 1e18), schema.get("exclusiveMinimum", 0) + 1))
        case "boolean":
            return True
        case "null":
            return None
    dates = {"date": "2000-01-01", "date-time": "2000-01-01T00:00:00Z"}
    return dates.get(schema.get("format", ""), "ok".ljust(schema.get("minLength", 0), "k")[: schema.get("maxLength")])


def _texts(part: Any) -> Iterable[str]:
    if isinstance(part, str):
        yield part
    elif isinstance(part, list):
        for item in part:
            yield from _texts(item)
    elif isinstance(part, dict):
        for name in ("content", "text", "output", "tool_calls", "function", "name", "arguments"):
            yield from _texts(part.get(name))
        if "input" in part:
            yield json.dumps(part["input"], ensure_ascii=False)


def _json_text(arguments: Json | str) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _embeddings(body: Json) -> Json:
    """Words are hashed into buckets, so texts that share words are close."""
    data = []
    for index, text in enumerate(body["input"]):
        vector = [0.0] * body.get("dimensions", 64)
        for word in text.lower().split():
            vector[int(hashlib.sha256(word.encode()).hexdigest(), 16) % len(vector)] += 1
        packed = base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
        data.append({"index": index, "embedding": packed if body.get("encoding_format") == "base64" else vector})
    return {"object": "list", "data": data}


def _http(payload: Json | bytes | list[Json] | str, status: int = 200, extra: str = "", *, done: bool = False) -> bytes:
    kind = "application/json"
    if isinstance(payload, str):
        kind, payload = "text/event-stream", payload.encode()
    elif isinstance(payload, list):
        kind = "text/event-stream"
        events = [(f"event: {e['type']}\n" if "type" in e else "") + f"data: {json.dumps(e)}\n\n" for e in payload]
        payload = ("".join(events) + "data: [DONE]\n\n" * done).encode()
    body = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
    return f"HTTP/1.1 {status} -\r\ncontent-type: {kind}\r\ncontent-length: {len(body)}\r\n{extra}\r\n".encode() + body
