"""The connection to another program's agent, and the cancelling of tasks that a run has left there."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from weakref import WeakSet

import httpx2
from a2a.client import A2ACardResolver, Client, ClientConfig, ClientFactory
from a2a.types import CancelTaskRequest
from a2a.utils.errors import TaskNotCancelableError

from covey.agents.core._events import Noted, RunStarted
from covey.agents.runs._ending import CLEAN_UPS
from covey.runtime._errors import RunFailed
from covey.runtime._events import Event
from covey.runtime._log import get_logger

log = get_logger("a2a")

TASKS = "a2a.task"
"""The topic of the notes that say which remote tasks a run has opened, and which of them are over."""
LARGEST_RESPONSE = 32_000_000
BRIEF_SECONDS = 10.0
"""The time allowed to connect, to read a card, and to cancel a task."""

_peers: WeakSet["Peer"] = WeakSet()


class Peer:
    """Where an agent is, with the credentials for it. No journal has those, so a process keeps track of its peers."""

    def __init__(self, name: str, url: str, headers: dict[str, str], auth: httpx2.Auth | None) -> None:
        self.name, self.url, self._headers, self._auth = name, url, headers, auth
        _peers.add(self)

    @asynccontextmanager
    async def connect(self, traceparent: str = "") -> AsyncIterator[tuple[Client, bool]]:
        """A client, and whether the agent can stream."""
        # A compressed body could unfold far past the limit on its size.
        headers = (
            self._headers | {"Accept-Encoding": "identity"} | ({"traceparent": traceparent} if traceparent else {})
        )
        async with httpx2.AsyncClient(
            headers=headers,
            auth=self._auth,
            timeout=httpx2.Timeout(None, connect=BRIEF_SECONDS),
            event_hooks={"response": [self._limit]},
        ) as http:
            card = await A2ACardResolver(http, self.url).get_agent_card(http_kwargs={"timeout": BRIEF_SECONDS})
            offered = [each for each in card.supported_interfaces if each.protocol_binding == "JSONRPC"]
            if not (usable := [each for each in offered if _origin(each.url) == _origin(self.url)]):
                found = f'It names "{offered[0].url:.200}": if you trust that host, use it as url.' if offered else ""
                raise RunFailed(f'The card of "{self.name}" has no JSON-RPC interface at {self.url}. {found}'.strip())
            card.ClearField("supported_interfaces")
            card.supported_interfaces.extend(usable)
            config = ClientConfig(httpx_client=http, polling=not card.capabilities.streaming)
            yield ClientFactory(config).create(card), card.capabilities.streaming

    async def cancel(self, task_id: str) -> bool:
        """Whether the task is over now. It never raises, because the run must end whatever the agent does."""
        try:
            async with asyncio.timeout(BRIEF_SECONDS), self.connect() as (client, _):
                await client.cancel_task(CancelTaskRequest(id=task_id))
        except TaskNotCancelableError:
            return True
        except Exception as error:
            log.warning("remote task not cancelled", agent=self.name, task_id=task_id, error=repr(error))
            return False
        return True

    async def _limit(self, response: httpx2.Response) -> None:
        if response.headers.get("content-encoding", "identity") != "identity":
            raise RunFailed(f'"{self.name}" sent a compressed response, though it was asked for a plain one.')
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _Limited(response.stream, self.name)


class _Limited(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream, name: str) -> None:
        self._stream, self._name = stream, name

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            if (size := size + len(chunk)) > LARGEST_RESPONSE:
                raise RunFailed(f'"{self._name}" sent a response of over {LARGEST_RESPONSE:,} bytes.')
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


def _origin(url: str) -> tuple[str, str, int | None]:
    parsed = httpx2.URL(url)
    return parsed.scheme, parsed.host, parsed.port


async def cancel_open_tasks(events: Sequence[Event]) -> None:
    """A fork has the notes of the run that it came from, whose tasks are not its own to cancel."""
    started = events[0]
    assert isinstance(started, RunStarted)
    notes = [event for event in events if isinstance(event, Noted) and event.topic == TASKS]
    latest = {(note.agent, note.value["url"], note.value["task_id"]): note.value for note in notes}
    left = [task for task, note in latest.items() if note["is_open"] and note["run"] == started.uid]
    if left:
        async with asyncio.TaskGroup() as group:
            for task in left:
                group.create_task(_cancel(*task))


async def _cancel(name: str, url: str, task_id: str) -> None:
    for peer in [peer for peer in _peers if (peer.name, peer.url) == (name, url)]:
        if await peer.cancel(task_id):
            return
    log.warning("remote task left open", agent=name, url=url, task_id=task_id)


CLEAN_UPS.append(cancel_open_tasks)
