"""An agent that is plain code."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, TypeVar, Unpack, cast, overload

from typing_extensions import TypeForm

from covey.agents.core._messages import Message
from covey.agents.engine._concurrency import resolved
from covey.agents.engine._context import Context
from covey.agents.engine._handoff import Handoff
from covey.agents.engine._threads import in_thread, thread_permit
from covey.agents.members._code import CodeMember, output_type_of
from covey.agents.members._member import MemberOptions
from covey.agents.runs._result import Output
from covey.agents.tools._signature import source_of
from covey.runtime._errors import DefinitionError

T = TypeVar("T")
_Reply = Callable[[Sequence[Message], Context[Any]], Output]
_Other = Handoff | Message
"""Replies that do not become the output as they are."""


class CustomAgent(CodeMember[Output]):
    """An agent with no model. Override `reply`, or pass a function with the same arguments.

    A reply is recorded, so a resumed run does not ask for it again, but one that a crash cut short is started anew.
    The return annotation, or `output`, is the type that a stored reply is read back as.
    """

    starts_unrecorded = True

    @overload
    def __init__(
        self, name: str, reply: _Reply | None = None, *, output: type[Output] | None, **options: Unpack[MemberOptions]
    ) -> None: ...
    @overload
    def __init__(
        self, name: str, reply: _Reply | None = None, *, output: TypeForm[Output], **options: Unpack[MemberOptions]
    ) -> None: ...
    @overload
    def __init__(self, name: str, reply: _Reply[_Other] | None = None, **options: Unpack[MemberOptions]) -> None: ...
    @overload
    def __init__(
        self, name: str, reply: _Reply[Awaitable[Output | _Other]], **options: Unpack[MemberOptions]
    ) -> None: ...
    @overload  # `Awaitable[T] | T` keeps mypy from matching an async function here too, and so settling for `Any`.
    def __init__(
        self: "CustomAgent[T]", name: str, reply: _Reply[Awaitable[T] | T | _Other], **options: Unpack[MemberOptions]
    ) -> None: ...
    def __init__(
        self, name: str, reply: _Reply | None = None, *, output: Any = None, **options: Unpack[MemberOptions]
    ) -> None:
        super().__init__(name, **options)
        if reply is None and type(self).reply is CustomAgent.reply:
            raise DefinitionError(f'CustomAgent "{name}" needs `async def reply(self, messages, ctx)`, or a function.')
        self.function, self._is_async = reply, inspect.iscoroutinefunction(reply)
        self.output_type = output or output_type_of(reply or self.reply)
        self._code = getattr(source_of(reply or self.reply), "__code__", None)

    async def reply(self, messages: Sequence[Message], ctx: Context[Any]) -> Output | Handoff:
        """Answer the conversation with text, a typed value, or a `Handoff`."""
        assert self.function is not None
        if self._is_async:
            return cast(Output, await self.function(messages, ctx))
        async with thread_permit(ctx._turn, "reply"):
            answer = await in_thread(partial(self.function, messages, ctx))
        return cast(Output, await resolved(answer))

    async def answer(self, ctx: Context[Any]) -> Any:
        return await self.reply(ctx.messages, ctx)

    def shape(self) -> str:
        return "CustomAgent"
