"""Roles that are kept between runs, and found by meaning."""

from collections.abc import Iterable

from covey.agents.captain._matching import LineByLine, request_text, role_text
from covey.agents.captain._plan import Role
from covey.agents.memory._entry import Entry
from covey.agents.memory._memory import Memory
from covey.agents.models._embedder import Embedder
from covey.agents.models._resolve import resolve_embedder
from covey.agents.teams._speaker import spelling
from covey.runtime._errors import DefinitionError
from covey.runtime._runtime import Runtime


class _Roles(Memory):
    _kind = "roles"


class AgentBank:
    """A store of roles in the runtime's database. Each scope has its own roles.

    A role that a plan proposes is taken to be a known one if their names and descriptions have a cosine similarity
    of `fit` or more. The default suits the default embedder.
    """

    def __init__(
        self, name: str = "bank", *, embedder: str | Embedder = "local:Xenova/all-MiniLM-L6-v2", fit: float = 0.7
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise DefinitionError(f'An AgentBank needs a name, such as "bank", and got {name!r}.')
        if not 0 < fit <= 1:
            raise DefinitionError(f'AgentBank "{name}" has fit={fit!r}. Give a number above 0, and at most 1.')
        self.name, self.embedder, self.fit = name, resolve_embedder(embedder), fit
        # A request seldom shares more than chance words with a job title, so keywords would only mislead.
        self._memory = _Roles(name, embedder=LineByLine(self.embedder), keyword_weight=0)

    async def add(self, runtime: Runtime, roles: Iterable[Role], *, scope: str = "") -> None:
        """Keep `roles`, each in place of any with the same name."""
        listed = list(roles)
        if not all(isinstance(role, Role) for role in listed):
            raise TypeError(f"add() takes a list of Role, not {roles!r:.80}.")
        entries = [Entry(role_text(role), _id(role.name), role.model_dump(mode="json")) for role in listed]
        await self._memory.open(runtime, scope=scope).add_many(entries)

    async def search(self, runtime: Runtime, request: str, *, scope: str = "", limit: int = 5) -> list[Role]:
        """The roles best suited to `request`, best first."""
        if not request.strip():
            return []
        hits = await self._memory.open(runtime, scope=scope).search(request_text(request), limit=limit)
        return [Role.model_validate(hit.metadata) for hit in hits]

    async def get(self, runtime: Runtime, name: str, *, scope: str = "") -> Role | None:
        """The role of this name, whatever its case and punctuation."""
        entry = await self._memory.open(runtime, scope=scope).get(_id(name))
        return Role.model_validate(entry.metadata) if entry else None

    async def forget(self, runtime: Runtime, name: str, *, scope: str = "") -> bool:
        """Delete the role of this name, and say whether there was one."""
        return await self._memory.open(runtime, scope=scope).forget(_id(name))

    async def reembed(self, runtime: Runtime) -> int:
        """After a change of embedder, convert the roles of every scope, and say how many that was."""
        return await self._memory.reembed(runtime)

    def __repr__(self) -> str:
        return f"AgentBank({self.name!r})"


def same_name(one: str, other: str) -> bool:
    return _id(one) == _id(other)


def _id(name: str) -> str:
    # "C#" and "C++" differ only in what is otherwise punctuation.
    return spelling(name.replace("#", " sharp ").replace("+", " plus ")) or name
