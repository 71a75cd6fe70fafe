"""Storing publications in SQL, inside the caller's transaction."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from functools import partial
from typing import NamedTuple

from covey.runtime._message_store import (
    ID_RETENTION,
    Notice,
    StoredMessage,
    StoredSubscription,
    backlog_full,
    erased_by,
    recipients,
)
from covey.runtime._names import decode, encode
from covey.runtime._patterns import matches, stems
from covey.runtime._run_record import tag
from covey.runtime._store_link import MAIL
from covey.runtime.stores._database import Row, Session, batches, insert_rows
from covey.runtime.stores._depths import Depths

SUBSCRIPTION = "name, pattern, queue, backlog, member, target, scope, tags"
_DELIVERIES = "covey_deliveries (name, queue, target, topic, type, body, headers, scope, tags, published, due)"


class Publication(NamedTuple):
    """The arguments of one call of `MessageStore.publish`."""

    message: StoredMessage | None
    id: str
    heard_elsewhere: bool


def read_subscription(row: Row) -> StoredSubscription:
    group, pattern, queue, backlog, member, target, scope, tags = row
    return StoredSubscription(
        decode(group),
        decode(pattern),
        decode(queue),
        backlog,
        member,
        bytes(target),
        decode(scope),
        tuple(tags.split()),
    )


def publish(depths: Depths, batch: list[Publication], session: Session) -> list[bool | Exception]:
    used, messages = _lock_ids(session, {each.id for each in batch if each.id}), [each.message for each in batch]
    candidates, now = _find(session, {(each.topic, each.scope) for each in messages if each}), session.now()
    chosen = [recipients(candidates[each.topic, each.scope], each) if each else [] for each in messages]
    limits = {each.group: each.backlog for subscriptions in chosen for each in subscriptions}
    wanted = Counter(each.group for subscriptions in chosen for each in subscriptions)
    room = {name: depths.room(name, limits[name], n, partial(_depth, session, name)) for name, n in wanted.items()}
    results: list[bool | Exception] = []
    rows, ids = list[Row](), list[Row]()
    for (message, id, heard_elsewhere), subscriptions in zip(batch, chosen, strict=True):
        if id in used:
            results.append(False)
        elif full := next((each for each in subscriptions if not room[each.group]), None):
            results.append(backlog_full(full))
        else:
            results.append(True)
            if id and (subscriptions or heard_elsewhere):
                used.add(id)
                ids.append((id, now + ID_RETENTION))
            room.update({each.group: room[each.group] - 1 for each in subscriptions})
            rows += [_delivery(message, each, now) for each in subscriptions if message]
    if ids:
        insert_rows(session, "covey_message_ids", ids, "ON CONFLICT (id) DO UPDATE SET expires = excluded.expires")
        forget_expired_ids(session, now, 2 * len(ids))
    _insert(session, rows)
    return results


def publish_notices(session: Session, notices: Sequence[Notice], now: float) -> None:
    """No backlog refuses these, since the write that they are part of must not fail."""
    candidates, rows = _find(session, {(notice.topic, notice.scope) for notice in notices}), list[Row]()
    for notice in notices:
        if found := candidates[notice.topic, notice.scope]:
            message = notice.make()
            rows += [_delivery(message, each, now) for each in recipients(found, message)]
    _insert(session, rows)


def forget_expired_ids(session: Session, now: float, most: int) -> None:
    expired = "SELECT id FROM covey_message_ids WHERE expires < ? LIMIT ? FOR UPDATE SKIP LOCKED"
    session.execute(f"DELETE FROM covey_message_ids WHERE id IN ({expired})", now, most)


def _lock_ids(session: Session, ids: Collection[str]) -> set[str]:
    """Those that have been used."""
    if not ids:
        return set()
    session.lock([id.encode() for id in ids])
    batch, parameters = session.values([(id,) for id in ids])
    query = f"SELECT id FROM {batch} CROSS JOIN covey_message_ids WHERE id = column1 AND expires > ?"
    return {id for (id,) in session.rows(query, *parameters, session.now())}


def _find(session: Session, sent: Collection[tuple[str, str]]) -> dict[tuple[str, str], list[StoredSubscription]]:
    """For each topic and scope, the subscriptions that match, leaving out those of other scopes."""
    tags = {start: tag(start) for topic, _ in sent for start in stems(topic)}
    wanted = {(tags[start], scope) for topic, scope in sent for start in stems(topic)}
    in_any = {(start,) for start, scope in wanted if not scope}
    in_one = {(start, encode(each)) for start, scope in wanted if (start,) not in in_any for each in ("", scope)}
    by_stem = defaultdict[str, list[StoredSubscription]](list)
    for keys, condition in ((in_any, ""), (in_one, "AND scope = column2")):
        for batch, parameters in map(session.values, batches(list(keys))):
            query = f"SELECT stem, {SUBSCRIPTION} FROM {batch} CROSS JOIN covey_subscriptions WHERE stem = column1"
            for row in session.rows(f"{query} {condition}", *parameters):
                by_stem[row[0]].append(read_subscription(row[1:]))
    return {
        (topic, scope): [
            each for start in stems(topic) for each in by_stem[tags[start]] if matches(each.pattern, topic)
        ]
        for topic, scope in sent
    }


def _depth(session: Session, group: str) -> int:
    query = "SELECT count(*) FROM covey_deliveries WHERE name = ? AND due IS NOT NULL"
    return int(session.rows(query, encode(group))[0][0])


def _delivery(message: StoredMessage, subscription: StoredSubscription, now: float) -> Row:
    scope, tags = erased_by(message, subscription)
    recipient = encode(subscription.group), encode(subscription.queue), subscription.target
    content = encode(message.topic), encode(message.type), message.body, message.headers
    return *recipient, *content, encode(scope), " ".join(tags), now, now


def _insert(session: Session, rows: Sequence[Row]) -> None:
    if rows:
        insert_rows(session, _DELIVERIES, rows)
        session.notify(MAIL)
