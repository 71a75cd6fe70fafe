"""The options that several commands have, so that each has one name, default and meaning."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Annotated, Any

from cyclopts import Parameter

from covey.runtime._errors import DefinitionError, did_you_mean

STORE = "sqlite:///covey.db"
"""Where the commands keep runs unless they are told otherwise."""

Flag = Annotated[bool, Parameter(negative="", show_default=False)]
Many = Annotated[tuple[str, ...], Parameter(negative="", show_default=False)]
"""An option that may be given several times."""
Stray = Annotated[str, Parameter(show=False)]
"""A word that reaches a group's default command, which takes none. It is most likely a misspelt command."""

Team = Annotated[str, Parameter(help="The agent or team, as MODULE:NAME, FILE.py:NAME or a team file.")]
Store = Annotated[str, Parameter(env_var="COVEY_STORE", help="The URL of the store that runs are kept in.")]
Json = Annotated[Flag, Parameter(help="Print JSON.")]
Trust = Annotated[Flag, Parameter(help="Let a team file import the code that it names, without asking.")]
Deps = Annotated[
    str | None, Parameter(help="MODULE:NAME of what tools get as ctx.deps, or of an async function that makes it.")
]
Model = Annotated[str | None, Parameter(help="A model for every agent, in place of their own.")]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Common:
    store: Store = STORE
    scope: Annotated[str, Parameter(show_default=False)] = ""
    """The tenant."""
    json: Json = False


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Spending:
    usd: float | None = None
    """The most dollars to spend in all."""
    tokens: int | None = None
    """The most tokens in all."""
    model_calls: int | None = None
    """The most model calls in all."""
    seconds: float | None = None
    """The most seconds for a run, without its waits for people."""

    @property
    def given(self) -> dict[str, Any]:
        """Arguments for a `Budget`, in which None would lift a limit."""
        return {name: limit for name, limit in asdict(self).items() if limit is not None}


COMMON, SPENDING = Common(), Spending()


def check_limit(limit: int) -> None:
    if not 1 <= limit <= 1_000_000:
        raise DefinitionError(f"--limit takes 1 to 1,000,000, not {limit}.")


def refuse_stray(words: Sequence[str], group: str, commands: Sequence[str]) -> None:
    if words:
        raise DefinitionError(
            f'Did not expect "{words[0]}". Write covey {group} COMMAND, then its options. The commands are: '
            f"{', '.join(commands)}.{did_you_mean(words[0], set(commands) - {words[0]})}"
        )
