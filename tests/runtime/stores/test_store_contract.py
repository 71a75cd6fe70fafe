"""What every store promises, in memory, on SQLite and on PostgreSQL."""

import asyncio
import random
import time

import pytest

from covey import Media, Message, RunStarted
from covey.runtime._errors import DefinitionError, LeaseLost, UnknownRun
from covey.runtime._packing import Blob
from covey.runtime._run_record import RunKey, tag
from covey.runtime._store_link import DUE
from support.stores import RUN, append, create, opened, steps

ODD_TEXT = ["", "a\0b", "a\0", "100%", "a_c", "abc", "A", "a", "é", "e\u0301", "\ud800", "\uffff", "😀", "'; --", "?"]


@pytest.fixture
async def store(store_url):
    async with opened(store_url) as store:
        yield store


async def test_the_journal_gives_back_what_was_appended(store):
    lease = await create(store, events=steps(1, 2))
    await append(store, lease, steps(3, 4, 5))
    await store.leases.release(lease, steps(6), "completed", {})

    assert await store.journal.read(RUN) == steps(1, 2, 3, 4, 5, 6)
    assert await store.journal.read(RUN, after=3) == steps(4, 5, 6)
    assert await store.journal.read(RUN, after=6) == []
    assert await store.journal.read(RunKey("other", RUN.id)) == []


async def test_a_run_is_created_once(store):
    leases = await asyncio.gather(*(create(store, owner=f"node-{n}", events=steps(1)) for n in range(10)))

    [winner] = [lease for lease in leases if lease]
    record = await store.index.get(RUN)
    assert (record.status, record.team, record.owner) == ("running", "support", winner.owner)
    assert record.created == pytest.approx(time.time(), abs=60)
    assert record.due == pytest.approx(record.created + 60, abs=1)
    assert await store.journal.read(RUN) == steps(1)


async def test_a_live_lease_keeps_others_out_unless_they_replace_its_owner(store):
    first = await create(store)

    assert await store.leases.claim(RUN, "b", 60) is None
    assert await store.leases.claim(RUN, "a", 60) is None
    assert await store.leases.claim(RUN, "b", 60, replacing="c") is None
    assert (await store.leases.claim(RUN, "b", 60, replacing="a")).number > first.number
    assert await store.leases.claim(RunKey("acme", "missing"), "b", 60) is None


async def test_a_claim_can_be_for_a_run_that_has_not_changed_since_it_was_read(store):
    lease, seen = await create(store, seconds=-1), await store.index.get(RUN)
    await store.leases.release(lease, [], "completed", {})
    assert await store.leases.claim(RUN, "b", 60, updated=seen.updated) is None
    assert (record := await store.index.get(RUN)).status == "completed"
    assert await store.leases.claim(RUN, "b", 60, updated=record.updated)


async def test_one_claim_wins_an_expired_lease_and_fences_the_old_owner_out(store):
    stale = await create(store, seconds=-1)
    await append(store, stale, steps(1))  # Nobody has taken it yet.

    claims = await asyncio.gather(*(store.leases.claim(RUN, f"node-{n}", 60) for n in range(10)))

    [lease] = [claim for claim in claims if claim]
    with pytest.raises(LeaseLost):
        await append(store, stale, steps(2))
    with pytest.raises(LeaseLost):
        await store.leases.release(stale, steps(2), "completed", {})
    await append(store, lease, steps(2, value="new"))
    assert await store.journal.read(RUN) == steps(1) + steps(2, value="new")


async def test_a_lease_is_void_after_release_reclaim_or_deletion_even_for_the_same_owner(store):
    first = await create(store)
    await store.leases.release(first, [], "failed", {})
    with pytest.raises(LeaseLost):
        await append(store, first, steps(1))

    second = await store.leases.claim(RUN, "a", -1)
    assert (await store.index.get(RUN)).status == "running"
    with pytest.raises(LeaseLost):
        await append(store, first, steps(1))

    assert await store.index.delete(RUN)
    await create(store)
    for lease in (first, second):
        with pytest.raises(LeaseLost):
            await append(store, lease, steps(1))


async def test_a_stale_append_harms_none_of_those_around_it(store):
    runs = [RunKey("acme", str(n)) for n in range(40)]
    leases = [await create(store, run) for run in runs]
    for run in runs[::7]:
        await store.leases.claim(run, "b", 60, replacing="a")

    outcomes = await asyncio.gather(*(append(store, lease, steps(1)) for lease in leases), return_exceptions=True)

    for run, outcome in zip(runs, outcomes, strict=True):
        stale = run in runs[::7]
        assert isinstance(outcome, LeaseLost) if stale else outcome is None
        assert len(await store.journal.read(run)) == (0 if stale else 1)


async def test_concurrent_runs_keep_their_journals_apart_while_leases_are_renewed(store):
    runs = [RunKey("acme", str(n)) for n in range(30)]

    async def work(run):
        lease = await create(store, run)
        for seq in range(1, 11):
            await append(store, lease, steps(seq, run=run, value=run.id))
            if seq == 5:
                assert run not in await store.leases.renew("a", runs, 60)
        await store.leases.release(lease, [], "completed", {})

    await asyncio.gather(*map(work, runs))

    for run in runs:
        assert await store.journal.read(run) == steps(*range(1, 11), run=run, value=run.id)


async def test_renewing_extends_the_leases_asked_for_and_reports_the_lost(store):
    kept, forgotten, taken, ended = (RunKey("acme", name) for name in ("kept", "forgotten", "taken", "ended"))
    missing = {RunKey("acme", str(n)) for n in range(1200)}
    leases = {run: await create(store, run, seconds=-1) for run in (kept, forgotten, taken, ended)}
    await store.leases.claim(taken, "b", 60)
    await store.leases.release(leases[ended], [], "completed", {})

    assert await store.leases.renew("a", [kept, taken, ended, *missing], 60) == {taken, ended, *missing}
    assert await store.leases.renew("a", [], 60) == set()
    assert [record.id for record in await store.index.due(["support"], 10)] == ["forgotten"]


async def test_release_updates_the_index(store):
    assert await store.leases.release(await create(store), [], "waiting", {"spent": [1, 2**70]}, due_in=100)

    record = await store.index.get(RUN)
    assert (record.status, record.owner, record.summary) == ("waiting", None, {"spent": [1, 2**70]})
    assert record.due == pytest.approx(record.updated + 100)
    record.summary["spent"].clear()
    assert (await store.index.get(RUN)).summary == {"spent": [1, 2**70]}


async def test_a_run_does_not_park_over_an_unread_letter(store):
    lease = await create(store)
    await store.inbox.post(RUN, "q1", "yes")

    assert not await store.leases.release(lease, steps(1), "waiting", {}, letters=0)
    assert await store.journal.read(RUN) == []
    assert await store.leases.release(lease, steps(1), "waiting", {}, letters=1)


async def test_a_letter_that_races_with_parking_is_never_missed(store):
    async def race(run):
        lease = await create(store, run)
        parking = store.leases.release(lease, [], "waiting", {}, letters=0)
        parked, _ = await asyncio.gather(parking, store.inbox.post(run, "q", "yes"))
        return run.id if parked else None

    parked = await asyncio.gather(*(race(RunKey("acme", str(n))) for n in range(30)))

    assert {record.id for record in await store.index.due(["support"], 100)} == set(parked) - {None}


async def test_the_first_letter_under_a_key_wins(store):
    await create(store)
    await store.inbox.post(RUN, "z", None)

    answers = await asyncio.gather(*(store.inbox.post(RUN, "q", {"n": n}) for n in range(10)))

    assert answers == [answers[0]] * 10
    assert await store.inbox.post(RUN, "z", "late") is None
    assert await store.inbox.letters(RUN) == [("z", None), ("q", answers[0])]
    with pytest.raises(UnknownRun, match="missing"):
        await store.inbox.post(RunKey("acme", "missing"), "q", 1)


async def test_letters_that_are_posted_together_are_all_stored_or_none(store):
    await create(store)

    assert await store.inbox.post_all(RUN, {"a": 1, "b": None}) == {}
    assert await store.inbox.post_all(RUN, {"c": 3, "b": 2}) == {"b": None}
    assert await store.inbox.letters(RUN) == [("a", 1), ("b", None)]
    assert await store.inbox.counts("a") == {RUN: 2}


async def test_runs_are_found_and_fall_due_by_their_version(store):
    for version in ("", "1", "2"):
        await store.leases.create(RunKey("", f"v{version}"), "support", {}, [], "a", -1, version)

    assert [record.version for record in await store.index.find()] == ["2", "1", ""]
    for version in ("", "1"):
        assert [record.id for record in await store.index.find(version=version)] == [f"v{version}"]
        assert [record.id for record in await store.index.due(["support"], 10, version)] == [f"v{version}"]


async def test_only_a_new_letter_makes_a_waiting_run_due(store):
    lease = await create(store)
    await store.inbox.post(RUN, "old", 1)
    assert await store.index.due(["support"], 10) == []
    await store.leases.release(lease, [], "waiting", {}, due_in=1000)

    await store.inbox.post(RUN, "old", 2)
    assert await store.index.due(["support"], 10) == []
    await store.inbox.post(RUN, "new", 3)
    assert [record.id for record in await store.index.due(["support"], 10)] == [RUN.id]


async def test_counts_cover_the_runs_of_one_owner_that_have_letters(store):
    theirs, quiet, parked = (RunKey("acme", name) for name in ("theirs", "quiet", "parked"))
    await create(store)
    await create(store, quiet)
    await create(store, theirs, owner="b")
    await store.leases.release(await create(store, parked), [], "waiting", {})
    for run, key in [(RUN, "1"), (RUN, "2"), (RUN, "2"), (theirs, "1"), (parked, "1")]:
        await store.inbox.post(run, key, "letter")

    assert await store.inbox.counts("a") == {RUN: 2}


async def test_find_filters_and_lists_the_newest_first(store):
    for n in range(12):
        lease = await create(store, RunKey("ab"[n % 2], str(n)), team="xyz"[n % 3])
        if n >= 6:
            await store.leases.release(lease, [], "completed", {})

    async def found(**filters):
        return [int(record.id) for record in await store.index.find(**filters)]

    assert await found(limit=3) == [11, 10, 9]
    assert await found(scope="a") == [10, 8, 6, 4, 2, 0]
    assert await found(team="y") == [10, 7, 4, 1]
    assert await found(status="running", scope="b") == [5, 3, 1]
    assert await found(status="completed", scope="a", team="x") == [6]
    assert await found(scope="") == await found(limit=0) == await found(limit=-1) == await found(before=0) == []
    assert len(await found(before=float("inf"), limit=10**30)) == 12


async def test_created_pages_through_runs_that_were_made_at_once(store):
    await asyncio.gather(*(create(store, RunKey("acme", str(n))) for n in range(60)))

    seen, before = [], None
    while page := await store.index.find(before=before, limit=7):
        seen += [int(record.id) for record in page]
        before = page[-1].created

    assert sorted(seen) == list(range(60))


async def test_due_lists_the_longest_overdue_of_the_given_teams(store):
    for name, team, seconds in [("b", "x", -20), ("a", "y", -30), ("c", "x", -10), ("live", "x", 60), ("z", "z", -99)]:
        await create(store, RunKey("acme", name), team=team, seconds=seconds)

    assert [record.id for record in await store.index.due({"x", "y"}, 10)] == ["a", "b", "c"]
    assert [record.id for record in await store.index.due({"x", "y"}, 1)] == ["a"]
    assert await store.index.due([], 10) == []


async def test_delete_spares_a_held_run_and_leaves_nothing_of_another(store):
    lease = await create(store, events=steps(1))
    await store.inbox.post(RUN, "q", 1)
    assert not await store.index.delete(RUN)
    await store.leases.release(lease, [], "waiting", {}, due_in=100)

    assert await store.index.delete(RUN)

    assert not await store.index.delete(RUN)
    assert await store.index.get(RUN) is None
    await create(store)
    assert (await store.journal.read(RUN), await store.inbox.letters(RUN)) == ([], [])
    assert await store.inbox.counts("a") == {}


async def test_change_adds_edits_and_deletes_documents(store):
    def edit(documents, now):
        assert documents == {"a": {"n": [1]}, "b": 0, "c": None}
        documents["a"]["n"].append(2)
        documents.update(b=None, c=False)
        return now

    await store.records.change("space", ["a", "b"], lambda documents, _: documents.update(a={"n": (1,)}, b=0))

    assert await store.records.change("space", ["a", "b", "c", "a"], edit) == pytest.approx(time.time(), abs=60)
    assert await store.records.scan("space") == [("a", {"n": [1, 2]}), ("c", False)]
    assert await store.records.get("other", "a") is None


@pytest.mark.parametrize(
    ("spoil", "error"),
    [
        (lambda documents: 1 / 0, ZeroDivisionError),
        (lambda documents: next(iter([])), RuntimeError),
        (lambda documents: documents.update(b=object()), TypeError),
        (lambda documents: documents.update(unasked=1), ValueError),
    ],
)
async def test_an_edit_that_fails_changes_nothing_and_harms_no_other(store, spoil, error):
    def edit(documents, _):
        documents["a"].append(2)
        spoil(documents)

    await store.records.change("space", ["a"], lambda documents, _: documents.update(a=[1]))

    failed, _ = await asyncio.gather(
        store.records.change("space", ["a", "b"], edit), create(store), return_exceptions=True
    )

    assert isinstance(failed, error)
    assert await store.records.scan("space") == [("a", [1])]
    assert await store.index.get(RUN)


async def test_documents_are_copies(store):
    mine = [1]
    await store.records.change("space", ["a"], lambda documents, _: documents.update(a=mine))

    mine.append(2)
    (await store.records.get("space", "a")).append(3)
    (await store.records.scan("space"))[0][1].append(4)

    assert await store.records.get("space", "a") == [1]


async def test_concurrent_changes_lose_no_update_whatever_the_order_of_their_keys(store):
    def count(documents, _):
        documents.update({key: (value or 0) + 1 for key, value in documents.items()})

    await asyncio.gather(*(store.records.change("space", keys, count) for keys in [["a", "b"], ["b", "a"]] * 25))

    assert await store.records.scan("space") == [("a", 50), ("b", 50)]


async def test_one_change_takes_thousands_of_documents(store):
    keys = [f"{n:04}" for n in range(3000)]
    await store.records.change("space", keys, lambda documents, _: documents.update(dict.fromkeys(keys, 1)))
    await store.records.change("space", keys, lambda documents, _: documents.update(dict.fromkeys(keys[1:])))

    assert await store.records.scan("space") == [("0000", 1)]


async def test_any_text_is_a_name(store):
    for text in ODD_TEXT:
        run = RunKey(text, text)
        lease = await create(store, run, team=text, owner=text)
        await append(store, lease, steps(1, run=run, value=text))
        await store.inbox.post(run, text, text)
        await store.records.change("space", [text], lambda documents, _, text=text: documents.update({text: 1}))

    for text in ODD_TEXT:
        run = RunKey(text, text)
        [record] = await store.index.find(scope=text, team=text)
        assert (record.scope, record.id, record.team, record.owner) == (text,) * 4
        assert await store.journal.read(run) == steps(1, run=run, value=text)
        assert await store.inbox.letters(run) == [(text, text)]
        assert await store.inbox.counts(text) == {run: 1}
        assert await store.leases.renew(text, [run], 60) == set()
        starting = [key for key, _ in await store.records.scan("space", text)]
        assert starting == sorted(key for key in ODD_TEXT if key.startswith(text))


async def test_names_fit_up_to_the_limit_and_are_refused_past_it(store):
    noise = random.Random(1).randbytes(1300).hex()  # PostgreSQL would compress a repetitive name.
    await create(store, RunKey(noise, ""), team="")
    await store.records.change("", [noise], lambda documents, _: documents.update({noise: 1}))

    with pytest.raises(DefinitionError, match="2,600 at most"):
        await create(store, RunKey(noise, "x"), team="")
    with pytest.raises(DefinitionError, match="2,600 at most"):
        await store.records.change("x", [noise], lambda documents, _: documents.update({noise: 1}))
    assert await store.index.get(RunKey(noise, noise)) is None


async def test_an_event_of_several_megabytes_is_kept(store):
    events = steps(1, value="x" * 5_000_000)
    await append(store, await create(store), events)

    assert await store.journal.read(RUN) == events


async def test_a_parked_lease_is_left_alone_by_renewals_until_it_is_extended_again(store):
    lease = await create(store)
    assert await store.leases.extend(lease, 1000, grace=5)

    assert await store.leases.renew("a", [RUN], 60) == set()
    assert await seconds_left(store) == pytest.approx(1000, abs=20)

    await store.leases.extend(lease, 60)
    await store.leases.renew("a", [RUN], 200)
    assert await seconds_left(store) == pytest.approx(200, abs=20)


async def seconds_left(store):
    return (await store.index.get(RUN)).due - store.link.now()


async def test_a_letter_ends_a_parked_lease_within_its_grace_and_the_next_owner_is_not_parked(store):
    lease = await create(store)
    await store.leases.extend(lease, 1000, grace=0)
    assert await store.leases.claim(RUN, "b", 60) is None

    await store.inbox.post(RUN, "turn", {})
    assert await store.leases.claim(RUN, "b", 60)

    await store.inbox.post(RUN, "another", {})
    assert await seconds_left(store) == pytest.approx(60, abs=20)
    with pytest.raises(LeaseLost):
        await store.leases.extend(lease, 1000)


async def test_a_lease_is_not_parked_over_an_unread_letter(store):
    lease = await create(store)
    await store.inbox.post(RUN, "cancel", {})

    assert not await store.leases.extend(lease, 1000, grace=5, letters=0)
    assert await seconds_left(store) == pytest.approx(60, abs=20)
    assert await store.leases.extend(lease, 1000, grace=5, letters=1)


async def test_runs_are_found_by_all_of_their_tags_and_by_time_until_they_are_deleted(store):
    red, big = tag("color", "red"), tag("size", "big")
    for name, tags in {"plain": [], "red": [red, red], "both": [red, big], "big": [big]}.items():
        await store.leases.create(RunKey("", name), "support", {}, [], "a", -1, tags=tags)

    async def found(**filters):
        return [record.id for record in await store.index.find(**filters)]

    both = (await store.index.get(RunKey("", "both"))).created
    assert await found(tags=[red]) == ["both", "red"]
    assert await found(tags=[red, big]) == await found(tags=[red], limit=1) == ["both"]
    assert (await found(since=both), await found(before=both, tags=[red])) == (["big", "both"], ["red"])
    assert await found(tags=[red], scope="other") == await found(tags=[tag("other")]) == []

    await store.index.delete(RunKey("", "red"))
    await create(store, RunKey("", "red"))
    assert await found(tags=[red]) == ["both"]


async def test_due_runs_are_paged_counted_and_seen_ahead_of_their_time(store):
    runs = [RunKey("", str(number)) for number in range(7)]
    leases = [await create(store, run) for run in runs]
    ends = zip(leases, [0] * 6 + [100], strict=True)  # Those that end together may fall due at the same time.
    await asyncio.gather(*(store.leases.release(lease, [], "waiting", {}, due_in=due_in) for lease, due_in in ends))

    paged = await store.index.due(["support"], 2)
    while more := await store.index.due(["support"], 2, after=(paged[-1].due, paged[-1].created)):
        paged += more

    assert sorted(record.id for record in paged) == list("012345")
    assert (await store.index.due(["support"], 10, ahead=200))[-1].id == "6"
    counts = [await store.index.count_due(*given) for given in ([["support"]], [["support"], "2"], [["other"]], [[]])]
    assert counts == [6, 0, 0, 0]


async def test_records_are_listed_after_a_key_by_their_ending_and_up_to_a_limit(store):
    keys = ["a", "b", "b\0", "b]", "bé", "bé]", "c]"]
    await store.records.change("space", keys, lambda documents, now: documents.update(dict.fromkeys(keys, 1)))

    assert await store.records.scan("space", "b", after="b]") == [("bé", 1), ("bé]", 1)]
    assert await store.records.keys("space", "b", after="") == keys[1:-1]
    assert await store.records.keys("space", after="b", limit=2) == ["b\0", "b]"]
    assert await store.records.keys("space", suffix="]", limit=2) == ["b]", "bé]"]
    assert await store.records.keys("space", suffix="é]") == ["bé]"]
    assert await store.records.keys("space", limit=0) == await store.records.keys("other") == []


async def test_large_media_comes_back_from_every_kind_of_write_and_outlives_another_run_with_it(store):
    def showing(seq, data, run=RUN):
        return [RunStarted(run_id=run.id, seq=seq, uid="u", task=Message("user", media=(Media(data * 20_000, "a/b"),)))]

    other = RunKey("acme", "other")
    await create(store, other, events=showing(1, b"1", other), seconds=-1)
    lease = await create(store, events=showing(1, b"1"))
    await append(store, lease, showing(2, b"2"))
    await store.leases.release(lease, showing(3, b"3"), "completed", {})
    with pytest.raises(LeaseLost):
        await append(store, lease, showing(4, b"4"))
    await store.index.delete(other)

    assert await store.journal.read(RUN) == showing(1, b"1") + showing(2, b"2") + showing(3, b"3")


async def test_a_blob_in_a_document_is_read_as_bytes_for_as_long_as_any_document_keeps_it(store):
    def change(edit):
        return store.records.change("space", ["a", "b"], lambda documents, now: edit(documents))

    await change(lambda documents: documents.update(a=[Blob(b"one"), Blob(b"two")], b=[Blob(b"one")]))
    await change(lambda documents: documents["a"].append("more"))
    assert await store.records.scan("space") == [("a", [b"one", b"two", "more"]), ("b", [b"one"])]

    await change(lambda documents: documents["a"].pop(0))
    await change(lambda documents: documents.update(a=None, b=[*documents["b"], Blob(b"two")]))
    assert await store.records.get("space", "b") == [b"one", b"two"]


async def test_a_document_whose_blob_keeps_being_replaced_is_always_read_whole(store):
    async def replace_it():
        for number in range(40):
            await store.records.change(
                "space", ["a"], lambda documents, now, n=number: documents.update(a=Blob(bytes([n])))
            )

    writer, seen = asyncio.ensure_future(replace_it()), []
    while not writer.done():
        seen += await asyncio.gather(store.records.get("space", "a"))
    await writer

    seen = [blob for blob in [*seen, await store.records.get("space", "a")] if blob]
    assert seen == sorted(seen) and seen[-1] == bytes([39])


async def test_a_node_that_waits_for_news_gets_to_see_a_run_that_has_fallen_due(store):
    async def watch():
        while not (due := await store.index.due(["support"], 1)):
            await store.link.wait(DUE)
        return due[0].id

    await store.leases.release(await create(store), [], "waiting", {})
    watcher = asyncio.ensure_future(watch())
    await store.inbox.post(RUN, "answer", {})

    assert await watcher == RUN.id
