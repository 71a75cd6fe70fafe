"""An agent: a model, its instructions and its tools."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from time import monotonic
from typing import Any, Unpack, overload

from typing_extensions import TypeForm

from covey.agents.calls._handoff_tool import handoff_tool
from covey.agents.calls._history import HistoryPolicy, as_policy
from covey.agents.calls._middleware import Middleware, ModelCall
from covey.agents.calls._model_call import Counted, call_model, checked_max_tokens
from covey.agents.calls._output import OutputFormat
from covey.agents.calls._toolbox import Toolbox
from covey.agents.calls._wrapped_model import recorded_reply, wrapped_reply
from covey.agents.core._budget import Budget, read_budget, write_budget
from covey.agents.core._errors import OutputError
from covey.agents.core._events import ModelFinished, TextReset
from covey.agents.core._messages import Message, mended
from covey.agents.core._transcript import Transcript
from covey.agents.core._values import from_data, to_text
from covey.agents.engine._concurrency import resolved
from covey.agents.engine._context import Context
from covey.agents.engine._handoff import Handoff, OwnView
from covey.agents.engine._payer import RunPayer
from covey.agents.engine._signals import receive_signals
from covey.agents.engine._turn import Turn
from covey.agents.members._member import Member, MemberOptions
from covey.agents.models._pool import ModelSpec
from covey.agents.runs._definition import Definition
from covey.agents.runs._result import Output
from covey.agents.tools._tool import Toolset, as_tool, overrides
from covey.runtime._errors import DefinitionError
from covey.runtime._events import Decided

Instructions = str | Callable[[Context[Any]], str | Awaitable[str]]

_STREAK = 0.001
"""Seconds after which an agent yields to the event loop, which cached replies and instant tools would never do."""


class _Options(MemberOptions, total=False):
    """The keyword arguments of `Agent` other than `output`, for its overloads."""

    model: ModelSpec | None
    instructions: Instructions
    tools: Sequence[Callable[..., Any] | Toolset]
    handoffs: Sequence[str | Member[Any] | Handoff]
    output_retries: int
    max_tokens: int | None
    history: HistoryPolicy | Callable[[Sequence[Message]], Sequence[Message]] | None
    settings: Mapping[str, Any] | None
    middleware: Sequence[Middleware]


class Agent(Member[Output]):
    """Calls its model, and the tools that the model asks for, until the model answers or hands off.

    With `output`, the answer is validated as that type, and sent back with the error up to `output_retries` times.
    `max_tokens` caps each reply, and defaults to what suits the model. `history` limits what the model is sent.
    `settings` go to the provider as they are, except that `tool_choice` applies only to the first call of a turn.
    `middleware` extends the agent, and the first in the list is the outermost.
    """

    @overload
    def __init__(self, name: str, *, output: type[Output] | None, **options: Unpack[_Options]) -> None: ...
    @overload
    def __init__(self, name: str, *, output: TypeForm[Output], **options: Unpack[_Options]) -> None: ...
    @overload
    def __init__(self: "Agent[str]", name: str, **options: Unpack[_Options]) -> None: ...
    def __init__(
        self,
        name: str,
        *,
        model: ModelSpec | None = None,
        instructions: Instructions = "",
        tools: Sequence[Callable[..., Any] | Toolset] = (),
        handoffs: Sequence[str | Member[Any] | Handoff] = (),
        output: Any = None,
        output_retries: int = 2,
        max_tokens: int | None = None,
        history: HistoryPolicy | Callable[[Sequence[Message]], Sequence[Message]] | None = None,
        settings: Mapping[str, Any] | None = None,
        middleware: Sequence[Middleware] = (),
        **options: Unpack[MemberOptions],
    ) -> None:
        super().__init__(name, **options)
        for field, value in (("tools", tools), ("handoffs", handoffs), ("middleware", middleware)):
            if isinstance(value, str) or not isinstance(value, Sequence):
                raise DefinitionError(f'Agent "{name}" takes a list as {field}. Write {field}=[{value!r}].')
        self.model, self.instructions, self.settings = model, instructions, dict(settings or {})
        self.max_tokens = checked_max_tokens(f'Agent "{name}"', max_tokens)
        self.output_type, self.output_retries = output, output_retries
        self.history = as_policy(history)
        self.toolsets = tuple(each for each in tools if isinstance(each, Toolset))
        self.tools = tuple(as_tool(each) for each in tools if not isinstance(each, Toolset))
        self.handoffs = tuple(
            each if isinstance(each, Handoff) else Handoff(each if isinstance(each, str) else each.name)
            for each in handoffs
        )
        self.hands_off_to = tuple(dict.fromkeys(each.to for each in self.handoffs))
        self._conditions = [each for each in self.handoffs if each.when]
        if strays := [each for each in middleware if not isinstance(each, Middleware)]:
            raise DefinitionError(f'Agent "{name}" takes instances of Middleware as middleware, not {strays[0]!r:.80}.')
        self.middleware = tuple(middleware)
        sources = (*self.middleware, *self.toolsets)
        self._listed_each_call = [each for each in sources if each._needs_context]
        self._listed_each_turn = [each for each in sources if not each._needs_context]
        self._layers = [each for each in sources if isinstance(each, Middleware)]
        self._layers.sort(key=lambda each: each._depth)
        self._around_model = [each for each in self._layers if overrides(each, Middleware.wrap_model)]
        tool_hooks = Middleware.wrap_tool, Middleware.after_tool
        around_tools = [each for each in self._layers if any(overrides(each, hook) for hook in tool_hooks)]
        self._helpers = [each for layer in self._layers for each in layer.members if isinstance(each, Definition)]
        summarisers = self.history.model_specs if self.history else ()
        self.model_specs = (model, *summarisers, *(spec for layer in self._layers for spec in layer._model_specs))
        self._has_workspace = any(layer._is_workspace for layer in self._layers)
        transfers = [each.to for each in self.handoffs if each._is_plain and not each.when]
        own_transfers = [handoff_tool(each) for each in self.handoffs if not each._is_plain]
        self._toolbox = Toolbox(name, [*self.tools, *own_transfers], transfers, around_tools)
        self._format = None if output is None or output is str else OutputFormat(name, output)
        self._schema = self._format.schema if self._format else None
        self._later_settings = {field: value for field, value in self.settings.items() if field != "tool_choice"}

    async def act(self, turn: Turn) -> Any:
        toolbox = for_turn = self._toolbox
        if self._listed_each_turn and not turn.run.steps.offline:
            async with RunPayer(turn, "tools"):
                toolbox = for_turn = await toolbox.joined_by(self._listed_each_turn)
        counted, view, rejections, since = Counted(), OwnView(), 0, monotonic()
        for step in count():
            if step and monotonic() > since + _STREAK:
                await asyncio.sleep(0)
                since = monotonic()
            if turn.run.steps.has_signals and (taken_over := (await receive_signals(turn, f"{step}/model"))[1]):
                turn.speak(str(step), taken_over)
                return taken_over.text
            if self._conditions and (to := await self._due_handoff(turn, step)):
                return Handoff(to)
            replayed = recorded_reply(turn, f"{step}/model")
            if turn.background and (turn.run.dry or _needs_tools(turn, step, replayed)):
                turn.background.go_on()
            if self._listed_each_call and _needs_tools(turn, step, replayed):
                async with RunPayer(turn, f"{step}/tools"):
                    toolbox = await for_turn.joined_by(self._listed_each_call, turn.context(f"{step}/tools"))
            reply = replayed or await self._reply(turn, step, toolbox, counted, view)
            if reply.message.calls:
                budget = _tool_budget(turn, step) if replayed or self._layers else None
                if (ending := await toolbox.answer(turn, step, reply.message, budget)) is None:
                    continue
                return ending if isinstance(ending, Handoff) else self._answer_with(turn, step, ending.answer)
            turn.say(reply.message)
            if reply.paused:
                continue
            if self._format is None:
                return reply.message.text
            try:
                return self._format.read(reply.message.text, truncated=reply.truncated)
            except ValueError as error:
                rejections += not replayed  # so that resuming a run that failed here tries again
                if rejections > self.output_retries:
                    raise OutputError(
                        f'Agent "{self.name}" gave no valid output in {rejections} tries: {error}'
                    ) from None
                turn.say(Message("user", f"That answer is not valid: {error}\nAnswer again, with only the JSON."))
                if turn.request.streaming and not recorded_reply(turn, f"{step + 1}/model"):
                    turn.run.steps.emit(TextReset(agent=self.name, path=reply.path, for_user=turn.request.for_user))

    def _answer_with(self, turn: Turn, step: int, result: Any) -> Any:
        """The output, from what a `final` tool returned. The model could not put a wrong type right."""
        try:
            output = to_text(result) if self._format is None else from_data(self.output_type, result)
        except ValueError as error:
            raise OutputError(f'A final tool of "{self.name}" returned what is not its output type: {error}') from None
        turn.speak(str(step), Message("assistant", to_text(result), self.name))
        return output

    async def _reply(self, turn: Turn, step: int, toolbox: Toolbox, counted: Counted, view: OwnView) -> ModelFinished:
        instructions = self.instructions
        if not isinstance(instructions, str):
            async with RunPayer(turn, f"{step}/instructions"):
                instructions = await resolved(instructions(turn.context(f"{step}/instructions")))
        messages = await self.history.window(turn, str(step), self.model) if self.history else turn.history
        targets = turn.request.targets or {}
        if messages.called:
            messages = view.of(self.name, messages, targets)
        key, tools = f"{step}/model", toolbox.schemas(targets)
        settings = self._later_settings if step else self.settings
        if not self._layers:  # Nothing can have changed the call, so it needs none of the checks in `_send`.
            return await call_model(
                turn,
                key,
                self.model,
                messages.instructed(instructions),
                tools=tools,
                output=self._schema,
                max_tokens=self.max_tokens,
                settings=settings,
                for_user=True,
                counted=counted,
            )
        call = ModelCall(self.model, instructions, messages, tools, self.max_tokens, settings, _output=self._schema)
        return await self._through_middleware(turn, step, call, counted)

    async def _through_middleware(self, turn: Turn, step: int, call: ModelCall, counted: Counted) -> ModelFinished:
        key = f"{step}/model"
        async with RunPayer(turn, f"{step}/middleware"):
            call = await self._extended(turn.context(f"{step}/middleware"), call)
        if self._around_model:
            reply = await wrapped_reply(turn, key, self._around_model, call, partial(self._send, turn, None))
        else:
            reply = await self._send(turn, counted, key, call)
        if call.tool_budget and reply.message.calls:
            if call.tool_budget.given.get("seconds") is not None:
                raise DefinitionError("A tool_budget cannot limit seconds. Give the tools a timeout.")
            turn.settle(f"{step}/tool_budget", write_budget(call.tool_budget))
        return reply

    async def _extended(self, ctx: Context[Any], call: ModelCall) -> ModelCall:
        paragraphs = [call.instructions, *[await layer.instructions(ctx) for layer in self._layers]]
        call = replace(call, instructions="\n\n".join(filter(None, paragraphs)), settings=dict(call.settings))
        for layer in self._layers:
            if not isinstance(call := await layer.before_model(ctx, call), ModelCall):
                raise DefinitionError(f"{type(layer).__name__}.before_model must return a ModelCall: {call!r:.80}.")
        return call

    def _send(self, turn: Turn, counted: Counted | None, key: str, call: ModelCall) -> Awaitable[ModelFinished]:
        messages = call.messages
        if type(messages) is not Transcript:
            messages = Transcript(mended(messages, "The result was left out."))
        return call_model(
            turn,
            key,
            call.model,
            messages.instructed(call.instructions),
            tools=call.tools,
            output=self._schema,
            max_tokens=checked_max_tokens("A ModelCall", call.max_tokens),
            settings=call.settings,
            for_user=True,
            counted=counted,
        )

    async def _due_handoff(self, turn: Turn, step: int) -> str | None:
        async def first_due() -> str | None:
            ctx = turn.context(f"{step}/when")
            for each in self._conditions:
                if each.when and await resolved(each.when(ctx)):
                    return each.to
            return None

        if recorded_reply(turn, f"{step}/model"):
            return None
        due: str | None = await turn.decide(f"{step}/when", first_due)
        return due


def _tool_budget(turn: Turn, step: int) -> Budget | None:
    decided = turn.recorded(f"{step}/tool_budget", Decided)
    return read_budget(decided.value) if decided else None


def _needs_tools(turn: Turn, step: int, replayed: ModelFinished | None) -> bool:
    """Whether the step may yet call a model or a tool. One that the run has gone past is only read back."""
    if turn.run.steps.offline:
        return False
    return replayed is None or bool(replayed.message.calls and not recorded_reply(turn, f"{step + 1}/model"))
