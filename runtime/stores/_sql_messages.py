"""`MessageStore` in SQL. A delivery whose `due` is NULL is a dead letter, and one with an `owner` is leased."""

from collections.abc import Collection, Sequence
from functools import partial

from covey.runtime._combiner import Combiner
from covey.runtime._message_store import Delivery, GroupCounts, StoredMessage, StoredSubscription
from covey.runtime._names import check_length, decode, encode
from covey.runtime._patterns import stem
from covey.runtime._run_record import tag
from covey.runtime._store_link import MAIL
from covey.runtime.stores._database import BATCH, Database, Row, Session, columns
from covey.runtime.stores._depths import Depths
from covey.runtime.stores._sql_publishing import (
    SUBSCRIPTION,
    Publication,
    forget_expired_ids,
    publish,
    read_subscription,
)

_SELECT = "SELECT id, name, topic, type, body, headers, scope, target, published, attempts, error FROM covey_deliveries"
_IS_FREE = "(owner IS NULL OR expires <= ?)"


class SQLMessages:
    def __init__(self, database: Database) -> None:
        self._database, depths = database, Depths()
        self._publications = Combiner[Publication, bool](
            lambda all: database.write(partial(publish, depths, all)), BATCH
        )
        self._finished = Combiner[int, None](lambda ids: database.write(partial(_finish, ids)), BATCH)

    async def drain(self) -> None:
        await self._publications.drain()
        await self._finished.drain()

    async def subscribe(self, subscription: StoredSubscription) -> float:
        group, pattern, member = subscription.group, subscription.pattern, subscription.member
        check_length("The characters of a group's name", group)

        def transaction(session: Session) -> float:
            session.lock([b"subscriptions"])  # Numbers must rise in the order of commits.
            key, now = tag(group, pattern, member), session.now()
            last = session.rows("SELECT coalesce(max(number), 0) FROM covey_subscriptions")[0][0]
            session.execute(
                """INSERT INTO covey_subscriptions
                   (key, number, stem, name, pattern, member, queue, backlog, target, scope, tags)
                   VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (key)
                   DO UPDATE SET target = excluded.target, tags = excluded.tags""",
                *(key, max(int(now * 1e6), last + 1), tag(stem(pattern)), encode(group), encode(pattern), member),
                *(encode(subscription.queue), subscription.backlog, subscription.target),
                *(encode(subscription.scope), " ".join(subscription.tags)),
            )
            statement = "UPDATE covey_subscriptions SET backlog = ? WHERE name = ? AND backlog <> ?"
            session.execute(statement, subscription.backlog, encode(group), subscription.backlog)
            number: int = session.rows("SELECT number FROM covey_subscriptions WHERE key = ?", key)[0][0]
            return max(0.0, now - number / 1e6)

        return await self._database.write(transaction)

    async def unsubscribe(self, group: str, pattern: str | None = None, member: str | None = None) -> int:
        where, given = _where({"name": encode(group), "pattern": _encoded(pattern), "member": member})
        return await self._database.write(lambda s: s.execute(f"DELETE FROM covey_subscriptions {where}", *given))

    async def subscriptions(self, group: str | None = None) -> list[StoredSubscription]:
        where, given = _where({"name": _encoded(group)})
        rows = await self._database.rows(
            f"SELECT {SUBSCRIPTION} FROM covey_subscriptions {where} ORDER BY number", *given
        )
        return [read_subscription(row) for row in rows]

    async def groups(self, prefix: str) -> list[str]:
        query, start = "SELECT DISTINCT name FROM covey_subscriptions WHERE name >= ? AND name < ?", encode(prefix)
        return [decode(name) for (name,) in await self._database.rows(query, start, start + b"\xff")]

    async def patterns(self, after: int) -> list[tuple[int, str]]:
        rows = await self._database.rows("SELECT number, pattern FROM covey_subscriptions WHERE number > ?", after)
        return [(number, decode(pattern)) for number, pattern in rows]

    async def publish(self, message: StoredMessage | None, id: str = "", *, heard_elsewhere: bool = False) -> bool:
        return await self._publications.submit(Publication(message, id, heard_elsewhere))

    async def next_due(self, queues: Collection[str]) -> dict[str, float]:
        def query(session: Session) -> dict[str, float]:
            first = f"SELECT due FROM covey_deliveries WHERE queue = column1 AND due IS NOT NULL AND {_IS_FREE}"
            now, rows = session.now(), list[Row]()
            for batch, parameters in columns(session, map(encode, queues)):
                rows += session.rows(f"SELECT column1, ({first} ORDER BY due LIMIT 1) FROM {batch}", now, *parameters)
            return {decode(bytes(queue)): due for queue, due in rows if due is not None}

        return await self._database.read(query)

    async def take(self, queue: str, limit: int, owner: str, seconds: float, *, alone: bool) -> list[Delivery]:
        def transaction(session: Session) -> list[Row]:
            if alone:
                session.lock([b"queue " + encode(queue)])
            now = session.now()
            leased = "SELECT 1 FROM covey_deliveries WHERE queue = ? AND owner IS NOT NULL AND expires > ? LIMIT 1"
            if alone and session.rows(leased, encode(queue), now):
                return []
            locking = "FOR UPDATE" if alone else "FOR UPDATE SKIP LOCKED"
            query = f"{_SELECT} WHERE queue = ? AND due <= ? AND {_IS_FREE} ORDER BY due, id LIMIT ? {locking}"
            rows = session.rows(query, encode(queue), now, now, limit)
            lease = "UPDATE covey_deliveries SET owner = ?, expires = ?, attempts = attempts + 1 WHERE TRUE"
            _for_ids(session, lease, [encode(owner), now + seconds], [row[0] for row in rows])
            return rows

        return [_delivery(row, 1) for row in await self._database.write(transaction)]

    async def renew(self, owner: str, ids: Collection[int], seconds: float) -> None:
        statement, held = "UPDATE covey_deliveries SET expires = ? WHERE owner = ?", list(ids)
        await self._database.write(lambda s: _for_ids(s, statement, [s.now() + seconds, encode(owner)], held))

    async def finish(self, id: int) -> None:
        await self._finished.submit(id)

    async def release(self, owner: str, ids: Collection[int], delay: float | None = 0, error: str = "") -> None:
        def transaction(session: Session) -> None:
            changes: dict[str, object] = {"error = ?": encode(error)} if error else {"attempts = attempts - ?": 1}
            if delay != 0:
                changes["due = ?"] = None if delay is None else session.now() + delay
            statement = f"UPDATE covey_deliveries SET owner = NULL, {', '.join(changes)} WHERE owner = ?"
            _for_ids(session, statement, [*changes.values(), encode(owner)], ids)
            session.notify(MAIL)

        await self._database.write(transaction)

    async def counts(self) -> list[GroupCounts]:
        def query(session: Session) -> list[Row]:
            return session.rows(
                f"""SELECT name, count(CASE WHEN due <= ? AND {_IS_FREE} THEN 1 END),
                           count(CASE WHEN due > ? THEN 1 END), count(CASE WHEN NOT {_IS_FREE} THEN 1 END),
                           count(*) - count(due), min(CASE WHEN due IS NOT NULL THEN published END)
                    FROM covey_deliveries GROUP BY name""",
                *[session.now()] * 4,
            )

        return [GroupCounts(decode(name), *rest) for name, *rest in await self._database.read(query)]

    async def dead_letters(self, group: str | None, after: int, limit: int) -> list[Delivery]:
        where, given = _where({"name": _encoded(group)})
        query = f"{_SELECT} {where} AND due IS NULL AND id > ? ORDER BY id LIMIT ?"
        return [_delivery(row, 0) for row in await self._database.rows(query, *given, after, limit)]

    async def resend(self, group: str | None, ids: Collection[int] | None) -> int:
        def transaction(session: Session) -> int:
            session.notify(MAIL)
            statement = f"UPDATE covey_deliveries SET due = ?, attempts = 0 {where} AND due IS NULL"
            return _for_ids(session, statement, [session.now(), *given], ids)

        where, given = _where({"name": _encoded(group)})
        return await self._database.write(transaction)

    async def discard(self, group: str | None, ids: Collection[int] | None, *, dead_only: bool = True) -> int:
        where, given = _where({"name": _encoded(group)})
        statement = f"DELETE FROM covey_deliveries {where}{' AND due IS NULL' if dead_only else ''}"
        return await self._database.write(lambda session: _for_ids(session, statement, given, ids))

    async def erase(self, scope: str, tag: str | None) -> int:
        def transaction(session: Session) -> int:
            where, given = "WHERE scope = ? AND tags LIKE ?", (encode(scope), f"%{tag or ''}%")
            session.execute(f"DELETE FROM covey_subscriptions {where} AND member <> ''", *given)
            return session.execute(f"DELETE FROM covey_deliveries {where}", *given)

        return await self._database.write(transaction)

    async def prune(self, scope: str | None, before: float) -> int:
        def transaction(session: Session) -> int:
            forget_expired_ids(session, session.now(), 2**62)
            return session.execute(f"DELETE FROM covey_deliveries {where} AND due IS NULL AND published < ?", *given)

        where, given = _where({"scope": _encoded(scope)})
        given.append(before)
        return await self._database.write(transaction)


def consume(session: Session, ids: Collection[int]) -> set[int]:
    """Delete deliveries, and return the ids of those that were still there."""
    found: set[int] = set()
    for batch, parameters in columns(session, sorted(ids)):
        query = f"SELECT id FROM covey_deliveries WHERE id IN (SELECT column1 FROM {batch}) ORDER BY id FOR UPDATE"
        found.update(id for (id,) in session.rows(query, *parameters))
    _finish(sorted(found), session)
    return found


def _finish(ids: list[int], session: Session) -> list[None]:
    _for_ids(session, "DELETE FROM covey_deliveries WHERE TRUE", [], ids)
    return [None] * len(ids)


def _for_ids(session: Session, statement: str, given: Sequence[object], ids: Collection[int] | None) -> int:
    """Run a statement that ends in a condition on these deliveries alone, or with None on all that it finds."""
    if ids is None:
        return session.execute(statement, *given)
    # Every statement locks deliveries in this order, so none deadlocks with another.
    locked = "SELECT id FROM covey_deliveries WHERE id IN (SELECT column1 FROM {}) ORDER BY id FOR UPDATE"
    return sum(
        session.execute(f"{statement} AND id IN ({locked.format(batch)})", *given, *parameters)
        for batch, parameters in columns(session, sorted(ids))
    )


def _where(columns: dict[str, object]) -> tuple[str, list[object]]:
    """A condition on the columns whose values are not None, and its parameters."""
    given = {column: value for column, value in columns.items() if value is not None}
    return " AND ".join(["WHERE TRUE", *(f"{column} = ?" for column in given)]), [*given.values()]


def _encoded(name: str | None) -> bytes | None:
    return None if name is None else encode(name)


def _delivery(row: Row, new_attempts: int) -> Delivery:
    id, group, topic, kind, body, headers, scope, target, published, attempts, error = row
    message = StoredMessage(decode(topic), decode(kind), bytes(body), bytes(headers), decode(scope))
    return Delivery(id, decode(group), message, bytes(target), published, attempts + new_attempts, decode(error or b""))
