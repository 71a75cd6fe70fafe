"""Who may call, from where, and as whom."""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from hmac import compare_digest
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Any

from starlette.requests import HTTPConnection

from covey.agents.core._budget import Budget
from covey.agents.engine._concurrency import resolved
from covey.runtime._errors import DefinitionError
from covey.runtime._labels import checked_labels
from covey.server._http import Refused

SHORTEST_TOKEN = 16
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]+))(?::\d{1,5})?")
_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://[^/*\s]+")


@dataclass(frozen=True, slots=True)
class Caller:
    """Who makes a request, and what they may do. The `identify` function of a `Server` returns one."""

    scope: str
    """The tenant. The caller reaches the runs and conversations of this scope, and no others."""
    _: KW_ONLY
    name: str = ""
    """Recorded with the caller's answers, signals, cancellations and feedback."""
    budget: Budget | None = None
    """The budget of each run that it starts. Give a named one to limit its runs together."""
    context: Any = None
    """The shared context that its runs start from."""
    can_approve: bool = False
    """Whether it may answer every kind of question, such as an approval. Any caller may answer one for input."""
    can_signal: bool = False
    """Whether it may send signals to runs."""
    trusted: bool = False
    """Whether it sees every event and error in full, and may send a context and system messages."""
    can_delete: bool = False
    """Whether it may delete runs and conversations."""
    labels: Mapping[str, str] = field(default_factory=dict, hash=False)
    """Confines it within its scope: its runs get these labels, and it reaches only runs and conversations with them."""

    def __post_init__(self) -> None:
        if not (isinstance(self.scope, str) and isinstance(self.name, str)):
            raise DefinitionError(f"A Caller's scope and name are text, not {self.scope!r:.80} and {self.name!r:.80}.")
        if self.labels is None:  # It may be a failed look-up, which must not open the whole scope.
            raise DefinitionError("A Caller's labels are a dict, not None. For all of its scope, leave them out.")
        object.__setattr__(self, "labels", checked_labels(self.labels))


Identify = Callable[[HTTPConnection], Caller | Awaitable[Caller | None] | None]

OPERATOR = Caller("", can_approve=True, can_signal=True, can_delete=True, trusted=True)
"""Whoever is let in where there is no `identify`."""


class Gate:
    """The checks that every request passes before it reaches any run."""

    def __init__(
        self, token: str | None, identify: Identify | None, hosts: Sequence[str], origins: Sequence[str]
    ) -> None:
        if token is not None and not re.fullmatch(rf"[!-~]{{{SHORTEST_TOKEN},}}", token):
            raise DefinitionError(
                f"A token has {SHORTEST_TOKEN} or more ASCII characters and no spaces. `covey keygen` makes one."
            )
        self._token, self._identify = token, identify
        self._hosts = {_checked_host(host) for host in _listed(hosts)}
        self.origins = [_checked_origin(origin) for origin in _listed(origins)]

    @property
    def needs_credentials(self) -> bool:
        """Whether callers must say who they are, as they must beyond loopback."""
        return self._token is not None or self._identify is not None

    def check_source(self, connection: HTTPConnection) -> None:
        """The checks that need no credentials: where a request comes from, and by which name."""
        self._check_site(connection)
        if not self.needs_credentials and connection.client and not is_loopback(connection.client.host):
            raise Refused(403, "loopback_only", "This server has no token, so it answers only its own machine.")

    async def admit(self, connection: HTTPConnection) -> Caller:
        self.check_source(connection)
        if self._token is not None and not compare_digest(_bearer(connection).encode(), self._token.encode()):
            raise _unauthorized("Send the server's token, as `Authorization: Bearer TOKEN`.")
        if self._identify is None:
            return OPERATOR
        caller: object = await resolved(self._identify(connection))
        if caller is None:
            raise _unauthorized("The request does not come from a known caller.")
        if not isinstance(caller, Caller):
            raise DefinitionError(f"identify returns a Caller, or None to refuse, not a {type(caller).__name__}.")
        return caller

    def _check_site(self, connection: HTTPConnection) -> None:
        """Keep out other sites' pages: those that call across origins, and those whose own name was pointed here."""
        host, origin = connection.headers.get("host", "").lower(), connection.headers.get("origin")
        name = _host_name(host)
        if not (name == "localhost" or _address(name) or self._hosts & {name, "*"}):
            fix = "Name it in hosts=[...], or with --allow-host."
            raise Refused(421, "unknown_host", f'This server does not answer as "{host:.100}". {fix}')
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}", *self.origins):
            fix = "Name it in origins=[...], or with --allow-origin."
            raise Refused(403, "unknown_origin", f'Pages from "{origin:.100}" may not call this server. {fix}')


def caller_of(connection: HTTPConnection) -> Caller:
    """Whom the gate admitted."""
    caller: Caller = connection.scope["covey.caller"]
    return caller


def is_loopback(host: str) -> bool:
    address = _address(host)
    return address is not None and (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None


def _host_name(host: str) -> str:
    match = _HOST.fullmatch(host)
    return (match[1] or match[2]) if match else ""


def _bearer(connection: HTTPConnection) -> str:
    scheme, _, token = connection.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return token.strip()
    # A browser's EventSource and WebSocket cannot send headers.
    return connection.query_params.get("access_token", "") if connection.scope.get("method", "GET") == "GET" else ""


def _unauthorized(message: str) -> Refused:
    return Refused(401, "unauthorized", message, {"WWW-Authenticate": "Bearer"})


def _listed(values: Sequence[str]) -> Sequence[str]:
    return [values] if isinstance(values, str) else values


def _checked_host(host: str) -> str:
    if name := host if host == "*" else _host_name(host.lower()):
        return name
    raise DefinitionError(f'A host is a name such as "api.example.com", or "*" for any, not "{host}".')


def _checked_origin(origin: str) -> str:
    if _ORIGIN.fullmatch(plain := origin.lower().removesuffix("/")):
        return plain
    raise DefinitionError(f'An origin is a scheme and a host, such as "https://app.example.com", not "{origin}".')
