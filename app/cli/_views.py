"""A stored run and its questions, as text and as JSON."""

import json
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from itertools import takewhile
from typing import Any, Self

from pydantic import TypeAdapter

from covey._json import indexed_view, usage_view, waits_view
from covey.agents.core._contexts import shown_context
from covey.agents.core._events import ModelFinished, QuestionAnswered, RunEnded, ToolFinished
from covey.agents.core._messages import Message
from covey.agents.core._questions import Question
from covey.agents.core._values import to_text
from covey.agents.runs._manager import RunManager
from covey.agents.runs._open_questions import unanswered
from covey.agents.runs._result import usage_in
from covey.agents.runs._runs import RunInfo, run_info
from covey.agents.runs._snapshot import RunSnapshot
from covey.cli._options import STORE, Common
from covey.cli._output import block, clock, count, money, one_line
from covey.runtime._errors import DamagedJournal, NewerJournal
from covey.runtime._run_record import RunKey
from covey.runtime._runtime import Runtime

FORMS = {
    "approval": ("approve", "reject WHY"),
    "input": ("reply TEXT",),
    "interrupted": ("retry", "done RESULT", "reject WHY"),
    "paused": ("reply TEXT", "take-over TEXT"),
}
"""How each kind of question is answered on the command line."""


@dataclass(frozen=True)
class RunView:
    info: RunInfo
    snapshot: RunSnapshot
    pending: list[Question]

    @classmethod
    async def read(cls, runtime: Runtime, key: RunKey) -> Self:
        manager = runtime.service(RunManager)
        info, snapshot = run_info(await manager.record(key)), await manager.snapshot(key)
        return cls(info, snapshot, await unanswered(runtime.store, snapshot))

    def data(self) -> dict[str, Any]:
        info, snapshot = self.info, self.snapshot
        head = ("id", "scope", "team", "version", "status", "created", "updated", "conversation", "labels")
        return {field: getattr(info, field) for field in head} | {
            "last_agent": info.last_agent,
            "task": snapshot.started.task.text,
            "output": snapshot.ended and snapshot.ended.output,
            "error": self._error,
            "pending": [asdict(question) for question in self.pending],
            "waits": waits_view(snapshot.ended),
            "answers": [{"question_id": each.question_id, "by": each.by, **each.answer} for each in self._answers],
            "context": shown_context(snapshot.context),
            "seconds": snapshot.seconds,
            "usage": usage_view(usage_in(snapshot.events)),
            "messages": TypeAdapter(list[Message]).dump_python(self._messages, mode="json"),
        }

    def text(self, common: Common) -> str:
        info, snapshot, ended, usage = self.info, self.snapshot, self.snapshot.ended, usage_in(self.snapshot.events)
        answered = ended and ended.pending and not self.pending
        facts = {
            "Status": f"{info.status}, answered and not yet resumed" if answered else info.status,
            "Waiting": " ".join(f"It {wait}." for wait in ended.waits[:10]) if ended else "",
            "Started": f"{clock(info.created)}, {snapshot.seconds:.1f} s at work",
            "Spent": f"{money(usage.usd)}, {usage.tokens:,} tokens, {count(usage.model_calls, 'model call')}, "
            f"{count(usage.tool_calls, 'tool call')}",
        }
        answers = (f"{each.question_id} by {each.by or 'unnamed'}: {to_text(each.answer)}" for each in self._answers)
        sections = {
            "Answers": "\n".join(map(one_line, answers)),
            "Context": snapshot.context and to_text(shown_context(snapshot.context)),
            "Output": ended and ended.output is not None and to_text(ended.output),
            "Error": self._error,
        }
        parts = [
            _heading(info, facts),
            f"Transcript\n{transcript_text(self._messages)}",
            *(f"{name}\n{block(text)}" for name, text in sections.items() if text),
            *(question_text(info.id, question, common) for question in self.pending),
        ]
        return "\n\n".join(parts)

    @property
    def _error(self) -> str | None:
        ended = self.snapshot.ended
        return ended.error["message"] if ended and ended.error else None

    @property
    def _answers(self) -> list[QuestionAnswered]:
        return [event for event in self.snapshot.events if isinstance(event, QuestionAnswered)]

    @property
    def _messages(self) -> list[Message]:
        """A run that is in progress has no transcript yet for what came after its last end, so its steps stand in."""
        recent = takewhile(lambda event: not isinstance(event, RunEnded), reversed(self.snapshot.events))
        steps = [event.message for event in recent if isinstance(event, ModelFinished | ToolFinished)]
        return [*self.snapshot.messages, *reversed(steps)]


@dataclass(frozen=True)
class UnreadableView:
    """What the index has of a run whose journal cannot be read, and the `reason`."""

    info: RunInfo
    reason: str

    def data(self) -> dict[str, Any]:
        known = {field: getattr(self.info, field) for field in ("scope", "task", "seconds")}
        return indexed_view(self.info) | known | {"error": self.reason, "answers": [], "context": None, "messages": []}

    def text(self, common: Common) -> str:
        info = self.info
        status = f"{info.status}, set aside" if info.set_aside else info.status
        parts = [_heading(info, {"Status": status, "Started": clock(info.created), "Task": info.task})]
        parts.append(f"Error\n{block(self.reason)}")
        if info.set_aside and info.status == "failed":
            words = [*(["--"] if info.id.startswith("-") else []), info.id]
            commands = (suggestion(f"runs {verb}", common, *words) for verb in ("retry", "cancel", "delete"))
            parts.append("\n  ".join(["Retry it once its journal is restored, or give it up:", *commands]))
        return "\n\n".join(parts)


async def read_view(runtime: Runtime, key: RunKey) -> RunView | UnreadableView:
    if (info := run_info(await runtime.service(RunManager).record(key))).set_aside:
        return UnreadableView(info, info.error or "")
    try:
        return await RunView.read(runtime, key)
    except (DamagedJournal, NewerJournal) as error:
        return UnreadableView(info, str(error))


def _heading(info: RunInfo, more: Mapping[str, str | None]) -> str:
    facts = {
        "Run": info.id,
        "Scope": info.scope,
        "Team": info.team,
        "Version": info.version,
        "Conversation": info.conversation,
        "Labels": ", ".join(f"{name}={value}" for name, value in info.labels.items()),
        **more,
    }
    return "\n".join(f"{name:<14}{one_line(value)}" for name, value in facts.items() if value)


def team_label(name: str, version: str) -> str:
    return f"{name}@{version}" if version else name


def question_text(run_id: str, question: Question, common: Common) -> str:
    """A question, then the commands that answer it, ready to copy."""
    head = f"Question {question.id} of run {one_line(run_id)}, from {one_line(question.agent)}"
    if question.deadline is not None:
        head += f", open until {clock(datetime.fromtimestamp(question.deadline))}"
    words = [*(["--"] if run_id.startswith("-") else []), run_id, question.id]
    commands = [f"  {suggestion('answer', common, *words)} {form}" for form in FORMS[question.kind]]
    return "\n".join([f"{head}:", block(question.prompt), *commands])


def suggestion(command: str, common: Common, *words: str) -> str:
    """A command that reaches the same store and scope. A server's URL may hold a password, so it is not shown."""
    options = [f"--scope={common.scope}"] if common.scope else []
    if common.store != os.environ.get("COVEY_STORE", STORE):
        options.append(f"--store={common.store if common.store.startswith('sqlite:') else 'URL'}")
    return shlex.join(["covey", *command.split(), *options, *words]).replace("\n", "\ufffd")


def transcript_text(messages: Sequence[Message]) -> str:
    lines = []
    for message in messages:
        who = one_line(message.name) or message.role
        if message.role == "tool":
            who += " failed" if message.is_error else " returned"
        parts = [message.text, *(f"[{each.media_type}, {len(each.data):,} bytes]" for each in message.media)]
        if text := "\n".join(filter(None, parts)):
            lines += [f"  {who}:", block(text)]
        for call in message.calls:
            lines.append(f"  {who} calls {one_line(call.name)} {json.dumps(call.arguments, ensure_ascii=False)}")
    return "\n".join(lines)
