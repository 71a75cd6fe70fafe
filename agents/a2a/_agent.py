"""A member that stands for an agent of another program, reached over A2A."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Unpack
from urllib.parse import urlsplit

from covey.agents.core._budget import Budget
from covey.agents.core._durations import Duration, seconds_of
from covey.agents.engine._turn import Turn
from covey.agents.members._member import Member, MemberOptions
from covey.agents.tools._tool import Tool, ToolOptions
from covey.runtime._errors import DefinitionError, MissingExtra

if TYPE_CHECKING:
    from httpx2 import Auth


class A2AAgent(Member[str]):
    """An agent of another program, reached over the A2A protocol, as a member. It needs the `a2a` extra.

    `url` is the address below which the agent has its card, `/.well-known/agent-card.json`. The member's output is the
    text of the agent's answer. If the agent asks for input, the run waits for a person.

    `headers` and `auth`, which is an `httpx2.Auth`, go with every request and are never stored. `timeout` is how long
    the agent may work on one message, after which its task is cancelled. What it says counts as `untrusted` text, like
    that of a tool with this option, unless you pass False.
    """

    def __init__(
        self,
        name: str,
        url: str,
        *,
        headers: Mapping[str, str] | None = None,
        auth: "Auth | None" = None,
        timeout: Duration | None = 600,
        untrusted: bool = True,
        **options: Unpack[MemberOptions],
    ) -> None:
        super().__init__(name, **options)
        try:
            from covey.agents.a2a._peer import Peer
        except ImportError as error:
            raise MissingExtra("A2AAgent", "a2a") from error
        if self.guards and (self.guards.tool or self.guards.approve_after_untrusted):
            raise DefinitionError(
                f'A2AAgent "{name}" cannot guard tool calls, which are made by another program. '
                "To have its tasks approved, give it to an agent with as_tool(approval=True)."
            )
        self.url, self.untrusted = _checked_url(name, url), untrusted
        self.timeout = None if timeout is None else seconds_of(timeout, "timeout")
        self._peer = Peer(name, self.url, _checked_headers(name, headers or {}), auth)

    async def act(self, turn: Turn) -> str:
        from covey.agents.a2a._turn import take_turn  # It imports the extra.

        return await take_turn(turn, self._peer, self.timeout, self.untrusted)

    def _as_tool(
        self, kind: Any, name: str | None, description: str | None, budget: Budget | None, options: ToolOptions
    ) -> Tool:
        return super()._as_tool(kind, name, description, budget, ToolOptions(untrusted=self.untrusted) | options)

    def shape(self) -> str:
        return "A2AAgent"


def _checked_url(name: str, url: object) -> str:
    """The error does not repeat it, because it may hold a secret."""
    if isinstance(url, str) and re.fullmatch(r"https?://[^\s/@?#]+(/[^\s?#]*)?", url):
        try:
            if (parts := urlsplit(url)).hostname and parts.port != 0:
                return url.removesuffix("/.well-known/agent-card.json").rstrip("/")
        except ValueError:
            pass
    raise DefinitionError(
        f'A2AAgent "{name}" takes a URL such as "https://agents.example.com/billing", with no password and no query. '
        "A URL is stored with its runs, so give credentials as headers=... or auth=..."
    )


def _checked_headers(name: str, headers: Mapping[str, str]) -> dict[str, str]:
    """The HTTP client would refuse a bad value too, but with an error that quotes it, and errors are stored."""
    for header, value in headers.items():
        if not (isinstance(value, str) and re.fullmatch(r"[!-~]([ -~]*[!-~])?", value)):
            raise DefinitionError(
                f'The header "{header}" of A2AAgent "{name}" must be one line of ASCII text, with no space around it.'
            )
    return dict(headers)
