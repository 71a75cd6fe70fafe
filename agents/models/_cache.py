"""A cache of model replies, so that a repeated request is not paid for again."""

import hashlib
import json
import os
import threading
from collections import OrderedDict
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio.to_thread

from covey.agents.core._messages import Message, ToolCall
from covey.agents.core._saving import replacing
from covey.agents.core._source import Source
from covey.agents.core._usage import Usage
from covey.runtime._errors import DefinitionError
from covey.runtime._log import get_logger

if TYPE_CHECKING:
    from covey.agents.models._model import Reply, Request

_FORMAT = 1


class ResponseCache:
    """Answers a request at no cost if the same scope has sent it to the same model before.

    It keeps the `max_entries` replies used last in memory. With `path`, it also keeps every reply as a JSON file in
    that folder, which processes can share and which can be emptied at any time. A reply cut short is never kept.
    """

    def __init__(self, path: str | os.PathLike[str] | None = None, *, max_entries: int = 1000) -> None:
        if max_entries < 1:
            raise DefinitionError(f"ResponseCache(max_entries={max_entries}) must be at least 1.")
        self._folder = None if path is None else Path(path).absolute()
        if self._folder and self._folder.is_file():
            raise DefinitionError(f"ResponseCache needs a folder, and {self._folder} is a file.")
        self._max_entries = max_entries
        self._recent: OrderedDict[str, bytes] = OrderedDict()
        self._lock = threading.Lock()

    async def get(self, scope: str, model_name: str, request: "Request") -> "Reply | None":
        """The kept reply, with a usage of zero."""
        from covey.agents.models._model import Reply  # which imports this module

        key = _key(scope, model_name, request)
        entry = self._recent.get(key)
        try:
            if entry is None and self._folder:
                entry = await anyio.to_thread.run_sync((self._folder / f"{key}.json").read_bytes)
            if entry is None:
                return None
            kept = json.loads(entry)
            calls = [ToolCall(**call) for call in kept["calls"]]
            reply = Reply(kept["text"], calls, Usage(), opaque=kept["opaque"], reasoning=kept.get("reasoning", ""))
            reply.sources = [Source(**source) for source in kept.get("sources", ())]
            reply.untrusted = kept.get("untrusted", False)
        except (OSError, ValueError, KeyError, TypeError):
            return None  # Missing or damaged: the model is asked, and its reply takes the file's place.
        self._remember(key, entry)
        return reply

    async def put(self, scope: str, model_name: str, request: "Request", reply: "Reply") -> None:
        if reply.truncated or reply.paused:
            return
        key = _key(scope, model_name, request)
        calls = [asdict(call) for call in reply.calls]
        kept = {"text": reply.text, "calls": calls, "opaque": reply.opaque, "reasoning": reply.reasoning}
        found = {"sources": [asdict(source) for source in reply.sources], "untrusted": reply.untrusted}
        try:
            entry = json.dumps(kept | found).encode()
            self._remember(key, entry)
            if self._folder:
                await anyio.to_thread.run_sync(_write, self._folder / f"{key}.json", entry)
        except (OSError, TypeError) as error:
            # The reply is paid for, so a full disk must not fail the call.
            get_logger("models").warning("reply not cached", error=str(error))

    def _remember(self, key: str, entry: bytes) -> None:
        with self._lock:
            self._recent[key] = entry
            self._recent.move_to_end(key)
            if len(self._recent) > self._max_entries:
                self._recent.popitem(last=False)


def _key(scope: str, model_name: str, request: "Request") -> str:
    schemas = [item and (item.name, item.description, item.parameters) for item in (request.output, *request.tools)]
    messages = [_content(message) for message in request.messages]
    parts = [_FORMAT, scope, model_name, request.max_tokens, sorted(request.settings.items()), schemas, messages]
    return hashlib.sha256(json.dumps(parts, default=repr).encode()).hexdigest()


def _content(message: Message) -> list[Any]:
    """What a message says. Call ids are left out, since they can differ between two runs that are otherwise alike."""
    calls = [(call.name, call.arguments) for call in message.calls]
    media = [(item.media_type, item.name, hashlib.sha256(item.data).hexdigest()) for item in message.media]
    return [message.role, message.name, message.text, message.is_error, calls, media]


def _write(file: Path, entry: bytes) -> None:
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with replacing(file) as draft:
        draft.touch(mode=0o600, exist_ok=False)
        draft.write_bytes(entry)
