"""The version of a team, and keeping a run on the version of a member that a function has given work to."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from hashlib import blake2b
from typing import TYPE_CHECKING

from covey.agents.core._errors import changed_in_replay
from covey.runtime._errors import DefinitionError
from covey.runtime._events import Decided
from covey.runtime._queue_store import ANY_VERSION

if TYPE_CHECKING:
    from covey.agents.engine._request import TurnRequest
    from covey.agents.engine._turn import Turn

LONGEST_VERSION = 200


def checked_version(name: str, version: object) -> str:
    if version is not None and not (
        isinstance(version, str)
        and len(version) <= LONGEST_VERSION
        and version.isprintable()
        and version != ANY_VERSION
    ):
        raise DefinitionError(
            f'The version of "{name}" is text of up to {LONGEST_VERSION} printable characters other than "*", as in '
            f'version="2", not {version!r:.80}.'
        )
    return version or ""


def joined(versions: Iterable[tuple[str, str]]) -> str:
    """The version of a team that has none of its own, from its members' names and versions, as in `billing=2`."""
    whole = ",".join(f"{name}={version}" for name, version in sorted(set(versions)))
    if len(whole) <= LONGEST_VERSION:
        return whole
    return f"{whole[:150]}#{blake2b(whole.encode(errors='surrogatepass'), digest_size=8).hexdigest()}"


def highest(versions: Iterable[str]) -> str:
    """Numbers count as numbers, so "10" is above "9". No version is the lowest."""
    return max(versions, key=lambda version: (list(_parts(version)), version), default="")


def _parts(version: str) -> Iterator[str | int]:
    return (int(part) if at % 2 else part for at, part in enumerate(re.split(r"([0-9]+)", version)))


def described(version: str) -> str:
    return f'version "{version}"' if version else "no version"


def keep_version(turn: Turn, place: str, request: TurnRequest) -> None:
    """Record the version of the member that gets `request`, and on a replay refuse any other."""
    member, key = request.member, f"{place}/version"
    pinned, now = turn.recorded(key, Decided), member._run_version
    if not (pinned or turn.run.steps.outcome(request.path)):
        if now:
            turn.settle(key, now)
    elif (was := pinned.value if pinned else "") != now:
        raise changed_in_replay(
            f'Run "{turn.run.run_id}" cannot go on, because "{member.name}" had {described(was)} when '
            f'"{turn.member.name}" ran it, and now has {described(now)}.'
        )
