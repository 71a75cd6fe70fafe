"""Getting a transcript to a worker, which is sent only what it lacks.

A turn carries its latest messages, and a digest of those before. A worker that does not have those asks the sender for
them a page at a time. Large media goes by its digest, and is fetched in parts by a worker that has not seen it lately.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from covey.agents.core._messages import Message
from covey.agents.core._recent import Recent
from covey.agents.core._transcript import Transcript, bytes_held
from covey.agents.core._values import adapter_for
from covey.agents.engine._request import Delegation
from covey.agents.remote._protocol import Page, ReadMedia, ReadPage
from covey.runtime._errors import LeaseLost
from covey.runtime._events import pack_records
from covey.runtime._packing import LARGE, digests_in, unpack
from covey.runtime._runtime import Runtime

Ask = Callable[[ReadPage | ReadMedia], Awaitable[Page]]

PAGE = 4_000_000
SENT_AT_ONCE = 64_000
"""Bytes of a new worker's history that go with the turn itself."""


@dataclass(slots=True)
class _Offer:
    history: Transcript
    end: int
    media: dict[bytes, bytes] = field(default_factory=dict)


class Offers:
    """The transcripts of the turns that this node has sent and is waiting for, by their delegation's token."""

    def __init__(self, runtime: Runtime) -> None:
        self.by_token: dict[str, _Offer] = {}

    def add(self, token: str, history: Transcript, end: int) -> None:
        self.by_token[token] = _Offer(history, end)

    def get(self, token: str) -> _Offer:
        if token not in self.by_token:
            raise LeaseLost("The run's owner has taken this turn back.")
        return self.by_token[token]

    def page(self, request: ReadPage) -> Page:
        offer = self.get(request.token)
        start = end = request.start if offer.history.digest(request.start) == request.digest else 0
        room = PAGE
        while end < offer.end and room > 0:
            message = offer.history[end]
            room, end = room - bytes_held([message]) + sum(map(len, _large_media([message]))), end + 1
        return Page(start, pack_records(offer.history[start:end], offer.media))

    def media(self, request: ReadMedia) -> Page:
        return Page(request.start, self.get(request.token).media[request.digest][request.start : request.start + PAGE])


def first_to_send(history: Transcript, known: int) -> int:
    """Where the messages that go with a turn begin, if its worker is thought to have the first `known`."""
    start, room = len(history), PAGE if known else SENT_AT_ONCE
    while start > known:
        message = history[start - 1]
        if (room := room - bytes_held([message])) < 0 or _large_media([message]):
            # A worker that has had an earlier turn of so long a conversation probably lacks only the latest message.
            return start if known or len(history) == start else len(history) - 1
        start -= 1
    return start


class Histories:
    """What a worker's node has lately seen of transcripts and of media."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._transcripts: Recent[Transcript] = Recent()
        self._media: Recent[bytes] = Recent()

    def keep(self, key: tuple[str, ...], history: Transcript) -> None:
        size = history.size + 200 * len(history) + sum(len(media.data) for media in history.media)
        self._transcripts.put(key, history, size)

    async def omitted(self, key: tuple[str, ...], delegation: Delegation, ask: Ask) -> Transcript:
        """The messages that were left out of a turn. `ask` puts a request to its sender."""
        length, token = delegation.omitted, delegation.token
        if delegation.sender == self._runtime.node:
            return self._runtime.service(Offers).get(token).history.start(length)
        known = (self._transcripts.get(key) or Transcript()).start(length)
        is_whole = len(known) == length and known.digest(length) == delegation.digest
        while not is_whole:
            page = await ask(ReadPage(token, len(known), known.digest(len(known))))
            media = {digest: await self._fetch(ask, token, digest) for digest in digests_in(page.data)}
            messages = adapter_for(list[Message]).validate_python(unpack(page.data, media.__getitem__))
            is_whole = len(known := known.start(page.start).plus(messages)) == length
        return known

    async def _fetch(self, ask: Ask, token: str, digest: bytes) -> bytes:
        if (data := self._media.get(digest)) is None:
            parts: list[bytes] = []
            while not parts or len(parts[-1]) == PAGE:
                parts.append((await ask(ReadMedia(token, len(parts) * PAGE, digest))).data)
            data = b"".join(parts)
        self._media.put(digest, data, len(data))
        return data


def _large_media(messages: Sequence[Message]) -> list[bytes]:
    return [media.data for message in messages for media in message.media if len(media.data) >= LARGE]
