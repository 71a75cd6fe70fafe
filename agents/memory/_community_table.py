"""Storing which community each passage is in, and the communities' summaries.

A summary is an entry on a shelf beside that of the passages, with its community as its id. Whatever changes a
community deletes its summary in the same transaction, so every stored summary is current.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from covey.agents.memory._entry import Entry
from covey.agents.memory._table import ENTRY, PUT, Embedded, Table, Vector, entry_from, lock_shelves
from covey.runtime.stores._database import Session

_NODES = """SELECT id, document, updated, coalesce(community, ''), entity FROM covey_memory_entries
    LEFT JOIN covey_memory_members USING (shelf, id) LEFT JOIN covey_memory_mentions USING (shelf, id)
    WHERE shelf = ? ORDER BY id, entity"""
_MEMBERS = "FROM covey_memory_members JOIN covey_memory_entries USING (shelf, id) WHERE shelf = ? AND community = ?"
_PLACE = """INSERT INTO covey_memory_members VALUES (?, ?, ?)
    ON CONFLICT (shelf, id) DO UPDATE SET community = excluded.community"""


@dataclass(frozen=True, slots=True)
class Node:
    """A passage as the graph sees it. `community` is empty until it has been placed in one."""

    id: str
    document: str
    updated: float
    community: str
    entities: Sequence[str]


class CommunityTable:
    """The communities of one shelf of passages."""

    def __init__(self, passages: Table) -> None:
        self.passages, self.summaries = passages, passages.summaries
        self._database, self._shelf = passages._database, passages._shelf

    async def nodes(self) -> list[Node]:
        def query(session: Session) -> list[Node]:
            return [
                Node(id, document, updated, community, [row[4] for row in rows if row[4]])
                for (id, document, updated, community), rows in groupby(
                    session.rows(_NODES, self._shelf), lambda row: row[:4]
                )
            ]

        return await self._database.read(query)

    async def place(self, seen: Sequence[Node], placements: Mapping[str, str]) -> None:
        """Put passages in communities, except those that another sync has changed or placed since they were `seen`."""
        sql = """SELECT id, updated, coalesce(community, '') FROM covey_memory_entries
            LEFT JOIN covey_memory_members USING (shelf, id) WHERE shelf = ?"""

        def transaction(session: Session) -> None:
            lock_shelves(session, [self._shelf])
            now = set(session.rows(sql, self._shelf))
            moving = [node for node in seen if node.id in placements and (node.id, node.updated, node.community) in now]
            session.execute_many(_PLACE, [(self._shelf, node.id, placements[node.id]) for node in moving])
            changed = {community for node in moving for community in (node.community, placements[node.id])}
            rows = [(self.summaries._shelf, community) for community in changed]
            session.execute_many("DELETE FROM covey_memory_entries WHERE shelf = ? AND id = ?", rows)

        await self._database.write(transaction)

    async def put_summary(self, summary: Embedded, members: Sequence[Node]) -> bool:
        """Store a summary, unless its community has changed while the model wrote it. Says whether it was stored."""
        rows = self.summaries._rows_to_put([summary], document="")

        def transaction(session: Session) -> bool:
            lock_shelves(session, [self._shelf])
            now = set(session.rows(f"SELECT id, updated {_MEMBERS}", self._shelf, summary.entry.id))
            if is_current := now == {(node.id, node.updated) for node in members}:
                session.execute_many(PUT, rows)
            return is_current

        return await self._database.write(transaction)

    async def all_summaries(self) -> list[Entry]:
        sql = f"SELECT {ENTRY} FROM covey_memory_entries WHERE shelf = ?"
        return [entry_from(row) for row in await self._database.rows(sql, self.summaries._shelf)]

    async def nearest(self, community: str, vector: Vector, limit: int) -> list[Entry]:
        """The community's passages that are closest in meaning."""
        sql = f"SELECT {ENTRY} {_MEMBERS} ORDER BY {self.passages._similarity} DESC, id LIMIT ?"
        return [entry_from(row) for row in await self._database.rows(sql, self._shelf, community, vector, limit)]
