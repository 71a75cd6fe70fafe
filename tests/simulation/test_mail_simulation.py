"""Mailboxes, durable subscriptions and the queue of runs keep their promises under seeded faults."""

from collections import Counter
from dataclasses import replace

import pytest

from covey.agents.runs import _conversation_queue
from covey.agents.runs._slots import Slots
from covey.runtime.durable._deliveries import Deliveries
from covey.runtime.stores._memory import MemoryQueue
from covey.runtime.stores._memory_messages import MemoryMessages
from simulation.faults import FAULTS
from simulation.mail import DEEDS, WAYS
from simulation.mail_seeds import simulate_mail

SEEDS = range(100)
CONSEQUENCES = ("takeover", "stepped aside", "retry", "dead letter")


def test_every_seed_passes_and_together_they_try_everything():
    counts = Counter()
    for outcome in map(simulate_mail, SEEDS):
        assert not outcome.failures, outcome.report()
        counts += outcome.counts
    assert [name for name in (*WAYS, *DEEDS, *FAULTS.keys() - {"cancel"}, *CONSEQUENCES) if counts[name] < 3] == []


def test_a_seed_replays_exactly():
    assert [simulate_mail(n).fingerprint() for n in range(5)] == [simulate_mail(n).fingerprint() for n in range(5)]


def no_lanes(patch):
    add = MemoryQueue._add
    patch.setattr(MemoryQueue, "_add", lambda queue, new, owner: add(queue, replace(new, lane=""), owner))


def ids_forgotten(patch):
    publish = MemoryMessages.publish
    patch.setattr(MemoryMessages, "publish", lambda messages, message, id, **_: publish(messages, message))


def failed_message_dropped(patch):
    patch.setattr(
        Deliveries, "fail", lambda deliveries, consumer, delivery, error: deliveries.finish(consumer, delivery)
    )


def no_notices(patch):
    patch.setattr(MemoryMessages, "publish_notice", lambda messages, notice: None)


def context_not_taken_on_return(patch):
    patch.setattr(_conversation_queue, "changes", lambda before, after: ({}, (), ()))


def slots_not_counted(patch):
    patch.setattr(Slots, "room", 9)


@pytest.mark.parametrize(
    ("plant", "check"),
    [
        (no_lanes, "messages out of order"),
        (ids_forgotten, ("message started two runs", "not published once")),
        (failed_message_dropped, "message lost"),
        (no_notices, "notice lost"),
        (context_not_taken_on_return, "update not made once"),
        (slots_not_counted, "concurrency passed"),
    ],
    ids=lambda value: getattr(value, "__name__", "found"),
)
def test_a_planted_fault_is_found(plant, check, monkeypatch):
    plant(monkeypatch)
    assert any(failure.startswith(check) for seed in SEEDS for failure in simulate_mail(seed).failures)
