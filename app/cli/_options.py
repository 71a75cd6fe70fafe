"""The options that several commands have, so that each has one name, default and meaning."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any

from cyclopts import Parameter

STORE = "sqlite:///covey.db"
"""Where the commands keep runs unless they are told otherwise."""

Flag = Annotated[bool, Parameter(negative="", show_default=False)]
Many = Annotated[tuple[str, ...], Parameter(negative="", show_default=False)]
"""An option that may be given several times."""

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
