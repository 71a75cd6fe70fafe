"""The guard that checks an answer's citations."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from covey.agents.core._values import to_data
from covey.agents.engine._context import Context
from covey.agents.engine._guards import Block
from covey.agents.memory._quotes import POLICIES, Findings, Policy, check_text
from covey.agents.memory._retriever import retrieved
from covey.agents.memory._source import Source
from covey.runtime._errors import DefinitionError, did_you_mean

_MAX_PROBLEMS = 10


@dataclass(frozen=True, slots=True, kw_only=True)
class Citations:
    """An output guard: each `[id: "quote"]` must name a source retrieved in this run and quote text that is in it.

    Citations side by side back one claim, whose sources must meet `policy`. With `required`, an answer must cite
    something. One that fails is sent back, or with `on_failure="flag"` is passed with its faults listed at the end.
    """

    policy: Policy = "any"
    """What the sources of each claim must be: "any", "trusted", "independent" (two, with different origins and texts),
    "trusted_or_independent", or a function of the sources that returns True to accept them.
    """
    required: bool = True
    on_failure: Literal["retry", "flag"] = "retry"

    def __post_init__(self) -> None:
        if not callable(self.policy) and self.policy not in POLICIES:
            raise DefinitionError(
                f"Citations has policy={self.policy!r}. Give a function of the sources, or one of: "
                f"{', '.join(POLICIES)}.{did_you_mean(str(self.policy), POLICIES)}"
            )
        if self.on_failure not in ("retry", "flag"):
            raise DefinitionError(f'Citations has on_failure={self.on_failure!r}. Give "retry" or "flag".')

    def check(self, answer: Any, sources: Sequence[Source]) -> Findings:
        """Check a text, or every text in a structured answer, against these sources."""
        findings = Findings()
        for text in _texts(answer if isinstance(answer, str) else to_data(answer, "The answer")):
            found = check_text(text, sources, self.policy)
            findings.citations += found.citations
            findings.problems += found.problems
        if self.required and not findings.citations and not findings.problems:
            findings.problems.append('The answer cites nothing. Back each claim with [source id: "exact words"].')
        return findings

    async def __call__(self, ctx: Context[Any], answer: Any) -> Block | str | None:
        """Check an answer against the sources that its run has retrieved. This is what makes it a guard."""
        problems = list(dict.fromkeys(self.check(answer, await retrieved(ctx)).problems))[:_MAX_PROBLEMS]
        if not problems:
            return None
        listed = "".join(f"\n- {problem}" for problem in problems)
        # A structured answer has no place for a flag.
        if self.on_failure == "flag" and isinstance(answer, str):
            return f"{answer}\n\nUnverified:{listed}"
        return Block(f"Its citations do not hold.{listed}", retry=True)


def _texts(data: object) -> Iterator[str]:
    if isinstance(data, str):
        yield data
    elif isinstance(data, dict | list | tuple):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _texts(item)
