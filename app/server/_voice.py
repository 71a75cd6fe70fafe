"""A spoken conversation with the team, over a WebSocket."""

import asyncio
import os
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from dataclasses import asdict
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.routing import BaseRoute, WebSocketRoute
from starlette.websockets import WebSocket, WebSocketDisconnect

from covey._json import to_json
from covey.agents.core._events import ModelFinished, RunEnded, TextDelta, TextReset
from covey.agents.core._questions import Question
from covey.agents.engine._concurrency import gather, raise_first
from covey.agents.models._model import ModelError
from covey.agents.runs._conversation_queue import clear_head
from covey.agents.runs._run import Run
from covey.agents.speech._audio import HIGHEST_RATE, LOWEST_RATE, Audio
from covey.agents.speech._sentences import SentenceSplitter
from covey.agents.speech._turn_detector import TurnDetector
from covey.agents.speech._voice import BudgetedVoice, Voice
from covey.runtime._errors import BudgetExceeded, CoveyError, DefinitionError
from covey.runtime._names import LONGEST_ID
from covey.runtime._store_link import POLL
from covey.runtime.actors._envelope import outlast
from covey.server._access import Caller, caller_of
from covey.server._http import Refused, log, read_query, refusal_for
from covey.server._service import Service, key_of
from covey.server._views import error_view

LONGEST_SPEECH = 120
"""Seconds of speech in one turn."""
LARGEST_FRAME = 2**20
_SENT_AT_ONCE = 32_768


class Opening(BaseModel):
    conversation: Annotated[
        str, Field(min_length=1, max_length=LONGEST_ID, default_factory=lambda: os.urandom(12).hex())
    ]
    rate: Annotated[int, Field(ge=LOWEST_RATE, le=HIGHEST_RATE)] = 16_000
    turns: Literal["auto", "manual"] = "auto"


class Control(BaseModel):
    model_config = ConfigDict(extra="forbid")

    type: Literal["end", "interrupt"]


class VoiceRoutes:
    def __init__(self, service: Service, voice: Voice) -> None:
        if not isinstance(voice, Voice):
            raise DefinitionError(f"voice takes a covey.speech.Voice, not {voice!r:.80}.")
        self._service, self._voice = service, voice

    def routes(self) -> list[BaseRoute]:
        return [WebSocketRoute("/voice", self.talk)]

    async def talk(self, socket: WebSocket) -> None:
        caller, opening = caller_of(socket), read_query(socket, Opening)
        with self._service.following(caller), suppress(WebSocketDisconnect):
            await socket.accept()
            await _Call(socket, self._service, caller, self._voice, opening).hold()


class _Call:
    """One task listens and another answers, so that the caller is heard even while a run is slow to stop."""

    def __init__(self, socket: WebSocket, service: Service, caller: Caller, voice: Voice, opening: Opening) -> None:
        self._socket, self._service, self._caller, self._opening = socket, service, caller, opening
        self._voice = BudgetedVoice(voice, service.runtime, caller.budget)
        self._detector = TurnDetector(opening.rate, voice.threshold, voice.pause) if opening.turns == "auto" else None
        self._speech = bytearray()
        """All that has not become text yet. So one who pauses and goes on is heard whole."""
        self._talking = self._too_long = False
        self._turn_ended, self._interrupted = asyncio.Event(), asyncio.Event()
        self._last_said = ""

    async def hold(self) -> None:
        await self._send("ready", conversation=self._opening.conversation)
        raise_first((await gather([self._listen(), self._answer_each_turn()], lambda *_: True)).values())

    async def _listen(self) -> None:
        while (message := await self._socket.receive())["type"] != "websocket.disconnect":
            if (data := message.get("bytes")) is None:
                await self._obey(message["text"])
            elif len(data) > LARGEST_FRAME:
                await self._report(Refused(413, "frame_too_large", f"A frame may have {LARGEST_FRAME:,} bytes."))
            elif data:
                for part in self._detector.feed(data) if self._detector else [data]:
                    await (self._end_turn() if part is None else self._hear(part))

    async def _obey(self, text: str) -> None:
        try:
            control = Control.model_validate_json(text[:200])
        except ValidationError:
            forms = 'Send speech as binary frames, or the text {"type": "end"} or {"type": "interrupt"}.'
            await self._report(Refused(400, "invalid_request", forms))
            return
        if control.type == "end":
            await self._end_turn()
        else:
            self._interrupted.set()
            if not self._talking:
                self._turn_ended.clear()
                self._speech.clear()

    async def _hear(self, samples: bytes) -> None:
        if not self._talking:
            self._talking = True
            self._turn_ended.clear()
            self._interrupted.set()
            await self._send("listening")
        if self._too_long:
            return
        self._speech += samples
        if len(self._speech) > LONGEST_SPEECH * 2 * self._opening.rate:
            self._too_long = True
            self._speech.clear()
            await self._report(Refused(413, "speech_too_long", f"A turn may have {LONGEST_SPEECH} seconds of speech."))

    async def _end_turn(self) -> None:
        if self._detector:
            self._detector.end_turn()
        del self._speech[len(self._speech) // 2 * 2 :]
        if self._talking and not self._too_long:
            self._turn_ended.set()
        self._talking = self._too_long = False

    async def _answer_each_turn(self) -> None:
        while True:
            while not self._turn_ended.is_set():
                await self._turn_ended.wait()
            self._turn_ended.clear()
            self._interrupted.clear()
            try:
                await self._answer(Audio(bytes(self._speech), self._opening.rate))
            except (CoveyError, Refused) as error:
                await self._report(error)

    async def _answer(self, audio: Audio) -> None:
        try:
            text = await self._unless_interrupted(self._voice.transcribe(audio))
        finally:
            if not self._interrupted.is_set():
                self._speech.clear()
        if text is None:
            return
        await self._send("heard", text=text)
        if not text:
            return
        run, after = await self._run_for(text)
        finished = False
        try:
            await self._send("run", run_id=run.id)
            finished = await self._unless_interrupted(self._follow(run, after))
        finally:
            if not finished:
                await outlast(self._service.runtime.start_task(self._stop(run)))
        if not finished:
            await self._send("interrupted", run_id=run.id)

    async def _run_for(self, text: str) -> tuple[Run[Any], int]:
        """The run that takes what was said, and the `seq` after which it has news."""
        service, caller, name = self._service, self._caller, self._opening.conversation
        active = await clear_head(service.manager, await service.conversation(caller, name))
        if active and active.status == "waiting":
            run = await service.find(caller, active.id)
            if ended := (await service.manager.snapshot(key_of(run))).ended:
                if (question := _spoken_question(ended.pending)) is None:
                    return run, ended.seq - 1  # so that the caller is told again what it waits for
                await run.answer(question.id, text, by=caller.name)
                return run, ended.seq
        return await service.start(caller, text, conversation=name), 0

    async def _follow(self, run: Run[Any], after: int) -> bool:
        """Speak for a run until it ends or asks the caller something. It is followed through a wait for approval."""
        sentences, path, self._last_said = SentenceSplitter(), "", ""
        while True:
            async for event in run.events(after):
                after = event.seq
                if isinstance(event, TextReset) and event.path == path:
                    sentences = SentenceSplitter()
                elif isinstance(event, TextDelta):
                    if event.for_user:
                        before, path = [] if event.path == path else sentences.finish(), event.path
                        await self._say([*before, *sentences.add(event.text)])
                elif isinstance(event, ModelFinished | RunEnded) and event.path in (path, ""):
                    await self._say(sentences.finish())
                if isinstance(event, RunEnded) and await self._conclude(event):
                    return True
            while (await self._service.manager.record(key_of(run))).status == "waiting":
                await asyncio.sleep(POLL)
                if await self._service.has_news(run, after):
                    break

    async def _conclude(self, ended: RunEnded) -> bool:
        """Say what the stream left unsaid, and whether it is now the caller's turn."""
        question = _spoken_question(ended.pending)
        if question and (asked := SentenceSplitter().add(f"{question.prompt}\n"))[-1:] != [self._last_said]:
            await self._say(asked)
        elif isinstance(ended.output, str) and not self._last_said:
            await self._say(SentenceSplitter().add(f"{ended.output}\n"))
        pending, error = [asdict(each) for each in ended.pending], error_view(ended, self._caller)
        await self._send("done", run_id=ended.run_id, status=ended.status, pending=pending, error=error)
        return ended.status != "waiting" or question is not None

    async def _say(self, sentences: Sequence[str]) -> None:
        for text in sentences:
            audio, self._last_said = await self._voice.speak(text), text
            await self._sound(to_json({"type": "speaking", "text": text, "rate": audio.rate}))
            for start in range(0, len(audio.data), _SENT_AT_ONCE):
                await self._sound(audio.data[start : start + _SENT_AT_ONCE])

    async def _sound(self, frame: str | bytes) -> None:
        """Nothing of an answer may follow the "listening" on which the client has emptied its player."""
        if not self._interrupted.is_set():
            await (self._socket.send_text(frame) if isinstance(frame, str) else self._socket.send_bytes(frame))

    async def _stop(self, run: Run[Any]) -> None:
        """A run that waits for a person is left to wait."""
        if (await self._service.manager.record(key_of(run))).status == "running":
            await run.cancel(by=self._caller.name)

    async def _unless_interrupted(self, work: Coroutine[Any, Any, Any]) -> Any:
        endings = await gather([work, self._interrupted.wait()], lambda *_: True)
        raise_first(endings.values())
        return None if self._interrupted.is_set() else endings[0]

    async def _report(self, error: Exception) -> None:
        details: dict[str, str | datetime | None] = {}
        if isinstance(error, BudgetExceeded):
            refusal = Refused(429, "budget_exceeded", "The budget has too little left for speech.")
            details = {"limit": error.limit, "resets": error.resets}
        elif isinstance(error, ModelError):
            refusal = Refused(502, "speech_failed", "A speech model failed. The server's log has the cause.")
        else:
            refusal = refusal_for(error)
        if refusal.status in (500, 502):
            log.warning("voice turn failed", error=str(error))
        await self._send("error", error=refusal.body["error"] | details)

    async def _send(self, kind: str, **fields: Any) -> None:
        await self._socket.send_text(to_json({"type": kind, **fields}))


def _spoken_question(pending: Sequence[Question]) -> Question | None:
    """Speech answers only a question in words. An approval must not rest on what a model thinks it heard."""
    return next((question for question in pending if question.kind == "input"), None)
