"""What a workflow, a tool, or any other function of the user's can see and do in a run."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from contextvars import ContextVar
from decimal import Decimal
from hashlib import blake2b
from types import CodeType
from typing import TYPE_CHECKING, Any, Concatenate, Generic, Never, ParamSpec, overload

from typing_extensions import TypeForm, TypeVar

from covey.agents.core._durations import Duration, seconds_of
from covey.agents.core._messages import Message, Task
from covey.agents.core._usage import picodollars
from covey.agents.core._values import from_text
from covey.agents.engine import _messaging, _operations
from covey.agents.engine._background_calls import Background
from covey.agents.engine._bill import Bill
from covey.agents.engine._budget_left import budget_left
from covey.agents.engine._calls import Calls, checked_name, on_the_loop
from covey.agents.engine._files import Files
from covey.agents.engine._progress import Emitter, NoWait
from covey.agents.engine._state import StateReader, update
from covey.agents.engine._task_messages import task_messages
from covey.runtime._errors import DefinitionError

if TYPE_CHECKING:
    from covey.agents.core._budget import Budget
    from covey.agents.engine._participant import Participant, Startable
    from covey.agents.engine._turn import Turn
    from covey.runtime._runtime import Runtime

State = TypeVar("State", default=Any)
Deps = TypeVar("Deps", default=Any, covariant=True)
T = TypeVar("T")
P = ParamSpec("P")

calling_tool: ContextVar[Context[Any] | None] = ContextVar("calling_tool", default=None)
"""The context of the function that is running, so that an agent run from inside it stays within its budget."""


class Context(Generic[State, Deps]):
    """A function's view of its run. As `Context[State, Deps]`, it gives `state` and `deps` their types.

    A function starts again from the top when its run resumes. Its calls on the context are recorded, so each then
    returns what it returned before. `key` names a call, so that it is recognised even if its input changes. In a sync
    function, which runs in a thread, make the calls without `await`.
    """

    __slots__ = ("_bill", "_calls", "_can_wait_safely", "_emitter", "_reader", "_turn")

    def __init__(
        self, turn: Turn, key: str, code: CodeType | None = None, strict: bool = False, retrying: bool = False
    ) -> None:
        self._turn, self._calls = turn, Calls(turn, key, code, strict, retrying)
        self._reader: StateReader | None = None
        self._emitter: Emitter | None = None
        self._bill: Bill | None = None
        self._can_wait_safely = False
        """True while all that its tool has done is recorded. It can then be stopped to wait, even if not idempotent."""

    @property
    def state(self) -> State:
        """A snapshot of the shared context. Changing it changes nothing: use `update`."""
        ctx = self._inner()
        ctx._reader = ctx._reader or StateReader(ctx._calls)
        state: State = ctx._reader.read()
        return state

    @state.setter
    def state(self, value: Never) -> None:
        StateReader(self._calls).warn()

    @property
    def deps(self) -> Deps:
        """What the caller passed as `deps=`, such as clients. Raises `DefinitionError` if a resume left them out."""
        deps: Deps = self._turn.run.deps
        if deps is None and self._turn.run.lacks_deps:
            raise DefinitionError("This run started with deps, which are not stored. Pass deps=... to resume or host.")
        return deps

    @property
    def scope(self) -> str:
        """The tenant that the run belongs to. It is empty if the run was given none."""
        return self._turn.run.scope

    @property
    def run_id(self) -> str:
        """The run's id, which is unique within its `scope`."""
        return self._turn.run.run_id

    @property
    def conversation(self) -> str | None:
        """The id of the run's conversation, or None if it is in none."""
        return self._turn.run.conversation

    @property
    def labels(self) -> Mapping[str, str]:
        """A copy of the run's labels."""
        return dict(self._turn.run.labels)

    @property
    def agent(self) -> str:
        """The name of the member whose turn this is."""
        return self._turn.member.name

    @property
    def team(self) -> str:
        """The name of the agent or team that the run was started on."""
        return self._turn.run.team

    @property
    def runtime(self) -> Runtime:
        """The runtime of the node on which this function is running."""
        return self._turn.run.runtime

    @property
    def messages(self) -> Sequence[Message]:
        """The conversation as the agent has it."""
        return self._turn.history

    @property
    def task_messages(self) -> list[Message]:
        """The run's task and what people have said since: the part of `messages` to keep when shortening them."""
        return task_messages(self._turn)

    @property
    def files(self) -> Files:
        """The workspace, which all the run's members share."""
        return Files(self._inner()._calls)

    @property
    def background(self) -> Background:
        """The agent's background tasks. Raises `DefinitionError` unless its middleware has `members`."""
        return Background(self._inner()._calls)

    @property
    def untrusted(self) -> bool:
        """Whether the run has read the result of a tool marked `untrusted`, or of a web search."""
        calls = self._inner()._calls
        return calls.replayer.view.untrusted() if calls.strict and calls.is_open else self._turn.run.steps.untrusted

    @property
    def call_key(self) -> str:
        """A key for this call that no other has and that a retry keeps: an idempotency key for outside services."""
        unique = f"{self._turn.run.uid}/{(self._inner() if self._calls.strict else self)._calls.path}"
        return blake2b(unique.encode(errors="replace"), digest_size=16).hexdigest()

    def task_as(self, kind: type[T]) -> T:
        """The latest user message as a `kind`: a typed task, or the output of the previous member of a pipeline."""
        text = next(message.text for message in reversed(self.messages) if message.role == "user")
        value: T = from_text(kind, text)
        return value

    def update(self, change: Callable[[State], Any]) -> Coroutine[Any, Any, State]:
        """Change the shared context atomically, and return it as changed.

        `change` edits a copy in place, or returns a new model, and runs again if another writer came first.
        """
        return on_the_loop(update(self._inner()._calls, change))

    def ask(
        self, prompt: str, *, deadline: Duration | None = None, default: str = "", key: str | None = None
    ) -> Coroutine[Any, Any, str]:
        """Ask a person, and after `deadline` take `default`.

        The run waits without holding memory, so the calling function starts again when the answer comes. A tool that
        asks, sleeps or waits should therefore be `idempotent`.
        """
        seconds = None if deadline is None else seconds_of(deadline, "deadline")
        return on_the_loop(_operations.ask(self._inner()._calls, prompt, seconds, default, key))

    def run(
        self, member: Participant[T], task: Task, *, budget: Budget | None = None, key: str | None = None
    ) -> Coroutine[Any, Any, T]:
        """Run an agent or team as part of this run, with its budget, context and journal, and return the output."""
        return on_the_loop(_operations.run(self._inner()._calls, member, task, budget, key))

    def turn(self, member: Participant[T]) -> Coroutine[Any, Any, T]:
        """Let a member speak next in this conversation, as in a group chat, and return its output.

        It sees `messages`, what it says is added to them, and its text is streamed to the user.
        """
        return on_the_loop(_operations.give_turn(self._inner()._calls, member))

    def start(
        self, member: Startable[Any], task: Task, *, budget: Budget | None = None, key: str | None = None
    ) -> Coroutine[Any, Any, str]:
        """Start a run that goes on by itself and may outlive this one, and return its id.

        It has this run's scope and deps, and is charged to this run's named budgets as well as to `budget`.
        """
        return on_the_loop(_messaging.start(self._inner()._calls, member, task, budget, key))

    def tell(
        self,
        member: Startable[Any],
        conversation: str,
        task: Task,
        *,
        budget: Budget | None = None,
        key: str | None = None,
    ) -> Coroutine[Any, Any, str]:
        """Put a message in the mailbox of the agent whose key is `conversation`, and return the id of its run.

        That run has this one's scope, and is charged to its named budgets as well as to `budget`.
        """
        options = {"conversation": conversation, "budget": budget, "while_waiting": "continue"}
        if not isinstance(conversation, str):
            raise DefinitionError(f"An agent's key is text, not {conversation!r:.80}.")
        return on_the_loop(_messaging.enqueue(self._inner()._calls, member, task, options, key))

    def publish(
        self, topic: str, message: object, *, id: str | None = None, key: str | None = None
    ) -> Coroutine[Any, Any, None]:
        """Publish `message` to `topic`, once however often the run resumes.

        A message with the `id` of an earlier one on this topic is dropped, unless that one reached no subscriber. Runs
        that it starts share this one's named budgets.
        """
        return on_the_loop(_messaging.publish(self._inner()._calls, topic, message, id, key))

    def subscribe(self, pattern: str) -> Coroutine[Any, Any, None]:
        """From now on, have each message on matching topics start a run of this team in this conversation."""
        return on_the_loop(_messaging.subscribe(self._inner()._calls, pattern))

    def unsubscribe(self, pattern: str) -> Coroutine[Any, Any, bool]:
        """End a subscription that `subscribe` made with this `pattern`, and return whether there was one."""
        return on_the_loop(_messaging.unsubscribe(self._inner()._calls, pattern))

    @overload
    async def step(self, function: Callable[..., Awaitable[T]], /, *args: Any, key: str, **kwargs: Any) -> T: ...
    @overload
    async def step(self, function: Callable[..., T], /, *args: Any, key: str, **kwargs: Any) -> T: ...
    @overload
    async def step(
        self, function: Callable[Concatenate[Context[Any, Any], P], Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...
    @overload
    async def step(self, function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs) -> T: ...
    @overload
    async def step(
        self, function: Callable[Concatenate[Context[Any, Any], P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...
    @overload
    async def step(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T: ...
    def step(self, function: Callable[..., Any], /, *args: Any, key: str | None = None, **kwargs: Any) -> Any:  # type: ignore[misc]
        """Call a function or a `Tool` once for the whole run, and return its result or raise its error.

        It is a tool call that code makes, so the tool's options apply. A `Context` parameter is filled in.
        """
        return on_the_loop(_operations.step(self._inner()._calls, function, args, kwargs, key))

    @overload
    async def record(self, function: Callable[..., Awaitable[T]], /, *args: Any, key: str | None = None) -> T: ...
    @overload
    async def record(self, function: Callable[..., T], /, *args: Any, key: str | None = None) -> T: ...
    def record(self, function: Callable[..., Any], /, *args: Any, key: str | None = None) -> Any:
        """The value that `function(*args)` gave the first time, such as an id or the time. It must have no effect."""
        return on_the_loop(_operations.record(self._inner()._calls, function, args, key))

    def sleep(self, duration: Duration) -> Coroutine[Any, Any, None]:
        """Wait for `duration`, in seconds or as a `timedelta`, holding no memory. A resume does not restart it."""
        return on_the_loop(_operations.wait_for(self._inner()._calls, "", Any, seconds_of(duration, "ctx.sleep")))

    @overload
    async def wait_for(self, signal: str, kind: TypeForm[T], *, timeout: Duration | None = None) -> T: ...
    @overload
    async def wait_for(self, signal: str, *, timeout: Duration | None = None) -> Any: ...
    def wait_for(self, signal: str, kind: Any = Any, *, timeout: Duration | None = None) -> Any:
        """The value of the next signal of that name, as a `kind`. Raises `TimeoutError` if none is sent in time."""
        seconds = None if timeout is None else seconds_of(timeout, "timeout")
        return on_the_loop(
            _operations.wait_for(self._inner()._calls, checked_name(signal, "signal's name"), kind, seconds)
        )

    def emit(self, name: str, data: Any = None) -> Awaitable[None]:
        """Add a `Progress` event to the run's stream, once however often the run resumes. It need not be awaited."""
        ctx = self._inner()
        ctx._emitter = ctx._emitter or Emitter(ctx._calls)
        return ctx._emitter.emit(name, data)

    def spend(self, *, usd: Decimal | float | str) -> Awaitable[None]:
        """Report what this call of a tool with a `cost` has really spent. Several reports add up."""
        if (bill := self._inner()._bill) is None:
            raise DefinitionError("ctx.spend is for a tool whose worst case is reserved. Give it one: tool(cost=0.05).")
        bill.add(picodollars(usd, "What ctx.spend takes"))
        return NoWait()

    def budget_left(self) -> Coroutine[Any, Any, dict[str, int | Decimal]]:
        """What is unspent of each limit, such as "usd" or "seconds", in the tightest budget that applies here."""
        return on_the_loop(budget_left(self._inner()._calls))

    def _restarted(self) -> Context[Any]:
        fresh: Context[Any] = Context(self._turn, self._calls.key)
        fresh._calls = self._calls.restarted()
        return fresh

    def _inner(self) -> Context[Any]:
        """This context, unless a step or a tool within its function has closed over it and so means its own."""
        inner = calling_tool.get()
        if inner is None or inner is self or inner._turn.run.uid != self._turn.run.uid:
            return self
        return inner if inner._calls.path.startswith(f"{self._calls.path}/") else self

    async def _note(self, topic: str, compute: Callable[[], Any]) -> Any:
        """The plain data that `compute` gave the first time that the run came here, recorded under `topic`."""
        calls = self._inner()._calls
        return await calls.make("note", lambda call: calls.turn.note(call.key, topic, compute), topic)
