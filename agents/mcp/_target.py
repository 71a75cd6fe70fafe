"""Where an MCP server is, and whose credentials a request to it has."""

import os
import shlex
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx2
from mcp.client.oauth import UserAuth

from covey.agents.engine._concurrency import resolved
from covey.agents.engine._context import Context
from covey.agents.mcp._connection import Transport, http_transport, stdio_transport
from covey.agents.mcp._errors import MCPUnavailable
from covey.runtime._errors import DefinitionError


@dataclass(frozen=True, repr=False)
class Target:
    """`label` is for messages. It has no arguments, path or query, which may hold secrets."""

    label: str
    transport: Transport
    auth: httpx2.Auth | Callable[[Context[Any]], Any] | None = None

    @property
    def is_per_run(self) -> bool:
        return not isinstance(self.auth, httpx2.Auth | None)

    async def credentials(self, ctx: Context[Any] | None) -> tuple[Hashable, httpx2.Auth | None, str]:
        """A key that only runs which may share a connection have in common, the `Auth`, and words for its owner."""
        if isinstance(self.auth, httpx2.Auth | None):
            return None, self.auth, ""
        if ctx is None:
            raise DefinitionError(
                f'The credentials for MCP server "{self.label}" depend on the run. Use it inside one, and give ctx.'
            )
        whose = f' for scope "{ctx.scope}"' if ctx.scope else " for this run"
        missing = f'There are no credentials for MCP server "{self.label}"{whose}'
        try:
            auth = await resolved(self.auth(ctx))
        except DefinitionError:
            raise
        except Exception as error:  # Its text would be stored with the run, and may quote a token.
            raise MCPUnavailable(f"{missing}: the `auth` function raised {type(error).__name__}.") from None
        if auth is None:
            raise MCPUnavailable(f"{missing}: the `auth` function returned None.")
        if not isinstance(auth, httpx2.Auth):
            raise _not_an_auth("The `auth` function returned", auth)
        # `OAuthApp.auth` makes a new object each time. Any other is known by its id, which its link keeps taken.
        identity = (auth.user_id, auth.account) if isinstance(auth, UserAuth) else id(auth)
        return (ctx.scope, frozenset(ctx.labels.items()), identity), auth, whose


def read_target(
    target: str | Sequence[str | os.PathLike[str]],
    headers: Mapping[str, str] | None,
    auth: httpx2.Auth | Callable[[Context[Any]], Any] | None,
    env: Mapping[str, str] | None,
    cwd: str | os.PathLike[str] | None,
) -> Target:
    if isinstance(target, str) and target.lower().startswith(("http://", "https://")):
        if env or cwd:
            raise DefinitionError("`env` and `cwd` are for a server started by a command. A URL takes `headers`.")
        if not (isinstance(auth, httpx2.Auth | None) or callable(auth)):
            raise _not_an_auth("`auth` is", auth)
        if auth and any(name.lower() == "authorization" for name in headers or ()):
            raise DefinitionError("Give `auth` or an Authorization header, not both.")
        label = urlsplit(target).netloc.rpartition("@")[2]
        return Target(label, partial(http_transport, target, dict(headers or {})), auth)
    command = shlex.split(target) if isinstance(target, str) else [os.fspath(word) for word in target]
    if not command or "://" in command[0]:
        raise DefinitionError('MCPServer takes an http(s) URL, or a command such as ["python", "server.py"].')
    if headers or auth:
        raise DefinitionError("`headers` are for a server at a URL, and so is `auth`. A command takes `env`.")
    return Target(Path(command[0]).name, stdio_transport(command, dict(env or {}), os.fspath(cwd) if cwd else None))


def _not_an_auth(what: str, value: object) -> DefinitionError:
    """It names the type alone, since the value is likely to be a token."""
    return DefinitionError(
        f"{what} a {type(value).__name__}, where an httpx2.Auth is needed. "
        "For a token, use BearerAuth(token) from mcp.client.oauth."
    )
