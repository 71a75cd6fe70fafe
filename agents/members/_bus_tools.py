"""Tools with which a model publishes, subscribes and writes to other agents."""

from collections.abc import Awaitable, Sequence
from typing import Any, TypeVar

from covey.agents.calls._tool_call import UNTRUSTED
from covey.agents.core._errors import ToolError
from covey.agents.engine import _messaging
from covey.agents.engine._context import Context
from covey.agents.members._member import Member
from covey.agents.members._remote import Remote
from covey.agents.tools._tool import Tool, Toolset, tool
from covey.runtime._errors import BacklogFull, BudgetExceeded, DefinitionError
from covey.runtime._patterns import check_topic, matches

T = TypeVar("T")

_LONGEST_SUBJECT = 200
_WILDCARDS = '"*" stands for one word between dots, and ">" for all the rest'


class BusTools(Toolset):
    """Tools with which a model publishes, subscribes to topics and sends messages to other agents.

    `publish` and `subscribe` list the topic patterns that it may use. `agents` lists whom it may write to, each a
    member or the name of one that is hosted. It gets only the tools for which something is allowed.
    """

    def __init__(
        self, *, publish: Sequence[str] = (), subscribe: Sequence[str] = (), agents: Sequence[Member[Any] | str] = ()
    ) -> None:
        self._publish, self._subscribe = _patterns(publish, "publish"), _patterns(subscribe, "subscribe")
        if not (isinstance(agents, list | tuple) and all(isinstance(each, Member | str) for each in agents)):
            raise DefinitionError(f"agents is a list of agents, teams or their names, not {agents!r:.80}.")
        members = [Remote(each) if isinstance(each, str) else each for each in agents]
        self._agents = {member.name: member for member in members}
        if not (publish or subscribe or agents):
            raise DefinitionError('Say what is allowed, as in BusTools(publish=["incidents.>"], agents=["medics"]).')
        listed = "; ".join(f"{m.name}: {m.description}" if m.description else m.name for m in members)
        offered = [
            (self._publish_message, "publish", publish, f"Topics: {', '.join(publish)}, where {_WILDCARDS}."),
            (self._subscribe_to, "subscribe", subscribe, f"Topics: {', '.join(subscribe)}, where {_WILDCARDS}."),
            (self._unsubscribe_from, "unsubscribe", subscribe, ""),
            (self._send_message, "send_message", agents, f"Agents: {listed}"),
        ]
        self._tools = [_described(function, name, more) for function, name, allowed, more in offered if allowed]

    async def tools(self) -> Sequence[Tool]:
        return self._tools

    async def _publish_message(self, ctx: Context[Any], topic: str, text: str) -> str:
        """Publish a message to everybody who subscribes to a topic.

        Args:
            topic: One topic, with no wildcard.
            text: The message, with all that its readers need to know.
        """
        _check_allowed(topic, self._publish, wildcards=False)
        await _told_to_the_model(ctx.publish(topic, f"{_signature(ctx)}: {text}", key="message"))
        return f'Published to "{topic}".'

    async def _subscribe_to(self, ctx: Context[Any], pattern: str) -> str:
        """Subscribe to topics. From now on, each message that others publish there comes to you as a new message.

        Args:
            pattern: A topic, which may have wildcards.
        """
        _check_allowed(pattern, self._subscribe, wildcards=True)
        await _told_to_the_model(_messaging.subscribe(ctx._calls, pattern, with_topic=True))
        return f'Subscribed to "{pattern}".'

    async def _unsubscribe_from(self, ctx: Context[Any], pattern: str) -> str:
        """End a subscription of yours.

        Args:
            pattern: The pattern exactly as you subscribed to it.
        """
        _check_allowed(pattern, self._subscribe, wildcards=True)
        was_subscribed = await _told_to_the_model(ctx.unsubscribe(pattern))
        return f'Unsubscribed from "{pattern}".' if was_subscribed else f'You had no subscription to "{pattern}".'

    async def _send_message(self, ctx: Context[Any], agent: str, subject: str, text: str) -> str:
        """Send a message to another agent, which works on it by itself. You do not get its answer from this call.

        Args:
            agent: Its name.
            subject: A short name for the matter. The agent remembers all that it is sent under one subject.
            text: The message, with all that the agent needs to know.
        """
        if agent not in self._agents:
            raise ToolError(f'You cannot write to "{agent:.80}". The agents are: {", ".join(self._agents)}.')
        if not 0 < len(subject) <= _LONGEST_SUBJECT:
            raise ToolError(f"A subject has 1 to {_LONGEST_SUBJECT} characters.")
        message = f'{_signature(ctx)}, on the subject "{subject}": {text}'
        await _told_to_the_model(ctx.tell(self._agents[agent], f"{agent}/{subject}", message, key="message"))
        return f"Sent to {agent}."

    def __repr__(self) -> str:
        return "BusTools(...)"


def _described(function: Any, name: str, more: str) -> Tool:
    made: Tool = tool(function, name=name, idempotent=True)
    return tool(made, description=f"{made.schema.description} {more}".strip())


def _patterns(given: Sequence[str], what: str) -> tuple[str, ...]:
    if not isinstance(given, list | tuple):
        raise DefinitionError(f'{what} is a list of patterns, such as ["incidents.>"], not {given!r:.80}.')
    for pattern in given:
        check_topic(pattern, wildcards=True)
    return tuple(given)


def _check_allowed(topic: str, allowed: Sequence[str], *, wildcards: bool) -> None:
    try:
        check_topic(topic, wildcards=wildcards)
    except DefinitionError as error:
        raise ToolError(str(error)) from None
    if not any(matches(pattern, topic) for pattern in allowed):
        raise ToolError(f'"{topic}" is not allowed. It must be within: {", ".join(allowed)}.')


def _signature(ctx: Context[Any]) -> str:
    """A run that has read outside text may be repeating it, so its readers' guards must know."""
    return f"{UNTRUSTED if ctx.untrusted else ''}From {ctx.team}"


async def _told_to_the_model(call: Awaitable[T]) -> T:
    try:
        return await call
    except (BacklogFull, DefinitionError) as error:
        raise ToolError(str(error)) from None
    except BudgetExceeded as error:
        if error.limit != "hops":
            raise
        raise ToolError("Not sent: too many agents have woken each other in a row. Finish without it.") from None
