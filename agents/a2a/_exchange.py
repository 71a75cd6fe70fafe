"""One message to a remote agent, and its work until it ends or asks, as a step."""

import asyncio
from contextlib import aclosing, nullcontext
from dataclasses import asdict, dataclass
from hashlib import blake2b
from itertools import count
from typing import Any

import httpx2
from a2a import types
from a2a.client import Client
from a2a.utils.errors import A2AError, ContentTypeNotSupportedError, InvalidParamsError, TaskNotFoundError
from google.protobuf.json_format import ParseError

from covey.agents.a2a._peer import BRIEF_SECONDS, LARGEST_RESPONSE, TASKS, Peer
from covey.agents.a2a._task import RemoteTask
from covey.agents.calls._reply_stream import ReplyStream
from covey.agents.calls._tool_run import ONE_CALL
from covey.agents.core._events import Noted, Progress, RunStarted, ToolFinished, ToolStarted
from covey.agents.core._exact import pack_value, unpack_value
from covey.agents.core._messages import Media, Message
from covey.agents.engine._turn import Turn
from covey.agents.models._breaker import backoff
from covey.agents.models._model import Reply
from covey.agents.runs._manager import RunManager
from covey.runtime._errors import RunFailed
from covey.runtime.actors._envelope import outlast
from covey.runtime.runs._accounts import Claim
from covey.runtime.runs._steps import Attempt, step

TOOL = "a2a"
REFUSED = "That answer was refused."
UNUSED = "unused"
"""The key of the note that an answer came too late, because the task had been given another."""
LONGEST_ANSWER = 1_000_000
_LONGEST_PAUSE = 2.0
_PASSING = (408, 429, 502, 503, 504)


class _AnswerRefused(Exception):
    """The agent did not take an answer, and is still asking."""


@dataclass(frozen=True, slots=True)
class Outcome:
    """Where the remote task stood when an exchange ended. `failures` is how often the run had failed by then."""

    state: str
    task_id: str
    context_id: str
    mark: str
    question: Any
    failures: int


class Exchange:
    """The message's id is the same in every attempt, and the task's id is committed as soon as the agent gives it.

    So a later attempt follows the task that an earlier one began. `after` is the outcome that the message answers.
    """

    def __init__(self, turn: Turn, key: str, peer: Peer, message: types.Message, after: Outcome | None) -> None:
        self._turn, self._key, self._peer, self._message = turn, key, peer, message
        self._path = f"{turn.path}/{key}"
        message.message_id = blake2b(ascii((turn.run.uid, self._path)).encode(), digest_size=16).hexdigest()
        self._task = RemoteTask(message.task_id, message.context_id, after.mark if after else "")
        self._is_delivered = False
        self._safe_to_stop = asyncio.Event()
        """Clear while a message is on its way whose task has no recorded id, so that nothing could cancel it."""
        self._safe_to_stop.set()
        self._stream = ReplyStream(turn, self._path, turn.request.for_user) if turn.request.streaming else None
        self._shown, self._streamed, self._remark = "", 0, ""
        self._remarks = count()

    async def run(self, timeout: float | None, untrusted: bool) -> tuple[Outcome, Message]:
        turn, task = self._turn, self._task
        if noted := turn.recorded(f"{self._key}/opened", Noted):
            task.id, task.context_id, self._is_delivered = noted.value["task_id"], noted.value["context_id"], True

        async def effect(attempt: Attempt) -> ToolFinished:
            state, text, media = await self._attempt(timeout)
            outcome = Outcome(state, task.id, task.context_id, task.mark, task.question, turn.run.failures)
            message = Message("tool", text, TOOL, is_error=state not in ("completed", "input_required"), media=media)
            value = pack_value(asdict(outcome), None, f'The answer of "{self._peer.name}"')
            return ToolFinished(tool=TOOL, message=message, value=value, untrusted=untrusted, spent=ONE_CALL)

        arguments = {"url": self._peer.url} | ({"task_id": task.id} if task.id else {})
        intent = ToolStarted(agent=turn.member.name, path=self._path, tool=TOOL, arguments=arguments)
        finished = await step(
            turn.run.steps, turn.accounts, intent, Claim(ONE_CALL, prepaid=True), effect, ToolFinished
        )
        return Outcome(**unpack_value(finished.value or {}, None)), finished.message

    async def _attempt(self, timeout: float | None) -> tuple[str, str, tuple[Media, ...]]:
        """The state that the task has come to, with its answer, question or error. Raises if that is not known."""
        task, name = self._task, self._peer.name
        try:
            async with asyncio.timeout(timeout):
                await self._without_losing_the_task()
        except TimeoutError:
            if not (task.id and await self._peer.cancel(task.id)):  # It may be at work still, so it is not given up.
                raise RunFailed(f'"{name}" did not answer in {timeout:g} seconds.') from None
            await self._note("closed", is_open=False)
            return "failed", f"It took over {timeout:g} seconds, and was cancelled.", ()
        except TaskNotFoundError:
            await self._note("closed", is_open=False)
            return "failed", "It no longer has the task.", ()
        except _AnswerRefused as refusal:
            task.answered = ""
            return "input_required", f"{REFUSED} {refusal!s:.1000}\n{task.remark}".strip(), ()
        except (A2AError, ParseError, ValueError, httpx2.InvalidURL) as error:
            raise RunFailed(f'The call to "{name}" at {self._peer.url} failed: {error!s:.1000}') from None
        state, text = task.state, task.remark
        if state == "input_required":
            return state, text or task.draft or f'"{name}" needs more input.', ()
        if task.id and (task.is_over or await self._peer.cancel(task.id)):
            await self._note("closed", is_open=False)
        if state != "completed":
            return state, text, ()
        text, media = task.answer
        if self._stream:
            self._stream.finish(Reply(text))
        return state, text, media

    async def _without_losing_the_task(self) -> None:
        """A cancellation waits briefly for the agent to name a task that it has just been sent."""
        work = asyncio.create_task(self._converse())
        try:
            await asyncio.wait([work])
        finally:
            if not work.done():
                await outlast(asyncio.create_task(self._stop(work)))
        work.result()

    async def _stop(self, work: asyncio.Task[None]) -> None:
        work.add_done_callback(lambda _: self._safe_to_stop.set())
        timer = asyncio.get_running_loop().call_later(BRIEF_SECONDS, self._safe_to_stop.set)
        await self._safe_to_stop.wait()
        timer.cancel()
        work.cancel()
        await asyncio.gather(work, return_exceptions=True)

    async def _converse(self) -> None:
        """Once there is a task, a lost connection is made again for as long as there is time."""
        turn, traceparent = self._turn, ""
        if observer := turn.run.runtime.service(RunManager).observer:
            intents = [event for event in await turn.events(ToolStarted) if event.path == self._path]
            traceparent = observer.traceparent_of((await turn.events(RunStarted))[0], intents[-1])
        if self._stream:
            self._stream.begin()
        with observer.within(traceparent) if observer else nullcontext():
            for attempt in count():
                try:
                    async with self._peer.connect(traceparent) as (client, can_stream):
                        if not self._is_delivered:
                            await self._deliver(client)
                        return await self._follow(client, can_stream)
                except A2AError as error:
                    if not (self._task.id and _may_pass(error)):
                        raise
                await asyncio.sleep(min(_LONGEST_PAUSE, backoff(attempt)))

    async def _deliver(self, client: Client) -> None:
        task = self._task
        if task.id:  # An earlier attempt may have delivered this answer, or somebody else another.
            task.replace(await client.get_task(types.GetTaskRequest(id=task.id)))
            if not task.is_interrupted or task.mark != task.answered or self._message.message_id in task.received:
                if self._message.message_id not in task.received and not self._turn.run.steps.failures(self._path):
                    await self._turn.note(f"{self._key}/{UNUSED}", "a2a.unused_answer", lambda: task.id)
                return
            asking, task.status = task.status, types.TaskStatus()
        else:
            asking = None
            self._safe_to_stop.clear()
        try:
            await self._read(client.send_message(types.SendMessageRequest(message=self._message)), until_it_closes=True)
        except A2AError as error:
            if asking is None or not _is_about_the_message(error):
                raise
            task.status = asking
            raise _AnswerRefused(error) from None
        if not (task.id or task.is_over):
            raise RunFailed(f'"{self._peer.name}" answered with neither a task nor a message.')

    async def _follow(self, client: Client, can_stream: bool) -> None:
        task, pause = self._task, 0.025
        while not task.has_stopped:
            await self._take(types.StreamResponse(task=await client.get_task(types.GetTaskRequest(id=task.id))))
            if can_stream and not task.has_stopped:
                try:
                    await self._read(client.subscribe(types.SubscribeToTaskRequest(id=task.id)))
                except A2AError:  # It may have ended meanwhile. Reading it again tells, or raises.
                    can_stream = False
            if not task.has_stopped:
                await asyncio.sleep(pause := min(2 * pause, _LONGEST_PAUSE))

    async def _read(self, updates: Any, *, until_it_closes: bool = False) -> None:
        """The stream of an answer may open with the task as it was, still asking."""
        try:
            async with aclosing(updates):
                async for update in updates:
                    await self._take(update)
                    if self._task.has_stopped and not (until_it_closes and update.HasField("task")):
                        return
        except A2AError:
            if not (until_it_closes and self._is_delivered):
                raise

    async def _take(self, update: types.StreamResponse) -> None:
        task, turn = self._task, self._turn
        task.apply(update)
        if task.id and not self._is_delivered:
            self._is_delivered = True
            await self._note("opened", is_open=True)
            await turn.run.steps.flush()
            self._safe_to_stop.set()
        draft, remark = task.draft, task.remark
        if max(len(draft), len(remark)) > LONGEST_ANSWER or self._streamed > LARGEST_RESPONSE:
            raise RunFailed(f'"{self._peer.name}" sent more than an answer may have: {LONGEST_ANSWER:,} characters.')
        if self._stream is None or (task.is_interrupted and not task.has_stopped):
            return
        if not draft.startswith(self._shown):
            self._stream.begin()
            self._shown = ""
        if new := draft[len(self._shown) :]:
            self._stream(new)
            self._shown, self._streamed = draft, self._streamed + len(new)
        if task.state == "working" and remark not in ("", self._remark) and turn.request.for_user:
            self._remark, attempt = remark, len(turn.run.steps.failures(self._path))
            turn.finish(f"{self._key}/status/{attempt}/{next(self._remarks)}", Progress(name="a2a.status", data=remark))

    async def _note(self, key: str, *, is_open: bool) -> None:
        task, turn = self._task, self._turn
        note = {"url": self._peer.url, "task_id": task.id, "context_id": task.context_id, "run": turn.run.uid}
        await turn.note(f"{self._key}/{key}", TASKS, lambda: note | {"is_open": is_open})


def _is_about_the_message(error: A2AError) -> bool:
    cause = error.__cause__
    is_forbidden = isinstance(cause, httpx2.HTTPStatusError) and cause.response.status_code == 403
    return is_forbidden or isinstance(error, InvalidParamsError | ContentTypeNotSupportedError)


def _may_pass(error: A2AError) -> bool:
    cause = error.__cause__
    if isinstance(cause, httpx2.HTTPStatusError):
        return cause.response.status_code in _PASSING
    return isinstance(cause, httpx2.TransportError)
