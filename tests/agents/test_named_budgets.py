"""Named budgets under load, and with nodes that die, freeze or lose their database."""

import asyncio
import json
import os
import random
import signal
import threading

import pytest

from covey import Agent, Budget, Budgets, Pipeline, Runtime
from covey.runtime.runs._budget_document import BudgetDocument
from covey.runtime.runs._shared import SPACE
from covey.testing import Reply, ScriptedModel, Usage
from support.effects import note
from support.scripts import Gate, says
from support.troubled import make_two_calls, noted, process, until

pytestmark = pytest.mark.usefixtures("effects_file")


async def test_a_crowd_shares_its_transactions_and_the_budget_does_not_grow_with_it(shared_store_url, monkeypatch):
    model, transactions = Gate(), []
    agent, budget = Agent("a", model=model), Budget(within=Budget(name="all", tokens=10**12))
    async with Runtime(store=shared_store_url) as runtime:
        change = runtime.store.records.change
        monkeypatch.setattr(runtime.store.records, "change", lambda *all: transactions.append(all) or change(*all))
        runs = asyncio.gather(*(agent.run("go", runtime=runtime, budget=budget) for _ in range(500)))
        await until(lambda: model.calls == 500)
        stored = await runtime.store.records.get(SPACE, "all")
        model.open.set()
        results = await runs
        balance = await Budgets(runtime).get("all")
    assert len(json.dumps(stored)) < 500
    assert len(transactions) < 100
    assert (balance.spent.tokens, balance.reserved.tokens) == (sum(result.usage.tokens for result in results), 0)


async def test_three_nodes_use_nearly_all_of_a_limit_and_no_more(shared_store_url):
    rng, billed = random.Random(1), []

    async def respond(request):
        await asyncio.sleep(rng.uniform(0, 0.01))
        billed.append(usage := Usage(10, min(request.max_tokens, rng.randint(1, 300))))
        return Reply("words", usage=usage)

    agent, budget = Agent("a", model=ScriptedModel(respond), max_tokens=1000), Budget(name="all", tokens=20_000)
    nodes = [Runtime(store=shared_store_url) for _ in range(3)]
    async with nodes[0], nodes[1], nodes[2]:
        results = await asyncio.gather(*(agent.run("go", runtime=node, budget=budget) for node in nodes * 70))
        balance = await Budgets(nodes[0]).get("all")
    assert {result.status for result in results} == {"completed", "exhausted"}
    assert 19_000 <= sum(usage.tokens for usage in billed) == balance.spent.tokens <= 20_000


async def test_concurrency_holds_for_calls_that_outlast_many_leases(shared_store_url):
    model, budget = Gate(), Budget(within=Budget(name="gpu", concurrency=2))
    agent = Agent("a", model=model)
    async with Runtime(store=shared_store_url, lease=1) as one, Runtime(store=shared_store_url, lease=1) as two:
        runs = [await agent.start("go", runtime=one, budget=budget) for _ in range(2)]
        await until(lambda: model.calls == 2)
        runs += [await agent.start("go", runtime=two, budget=budget) for _ in range(2)]
        await asyncio.sleep(3)
        assert model.calls == 2
        model.open.set()
        assert [(await run.wait()).output for run in runs] == ["done"] * 4


async def test_a_busy_node_does_not_keep_the_only_slot_from_another(shared_store_url):
    async def respond(request):
        await asyncio.sleep(0.005)
        return "done"

    async def keep_busy(runtime):
        while not served.is_set():
            await agent.run("go", runtime=runtime, budget=budget)
            is_busy.set()

    agent, budget = Agent("a", model=ScriptedModel(respond)), Budget(within=Budget(name="gpu", concurrency=1))
    is_busy, served = asyncio.Event(), asyncio.Event()
    async with Runtime(store=shared_store_url) as one, Runtime(store=shared_store_url) as two:
        crowd = asyncio.gather(*(keep_busy(one) for _ in range(20)))
        await is_busy.wait()
        results = [await agent.run("go", runtime=two, budget=budget) for _ in range(3)]
        served.set()
        await crowd
    assert [result.output for result in results] == ["done"] * 3


async def test_a_dead_node_costs_what_its_calls_in_flight_had_reserved(shared_store_url):
    budget = {"name": "all", "tokens": 100_000, "concurrency": 2}
    async with Runtime(store=shared_store_url) as runtime:
        with process(make_two_calls, shared_store_url, 10, budget):
            await until(lambda: noted()["model"] == 2)
            before = await Budgets(runtime).get("all")
        result = await says("a", "hi").run("go", runtime=runtime, budget=Budget(name="all"))
        after = await Budgets(runtime).get("all")
    assert 2000 < before.reserved.tokens < 2500
    assert (after.spent.tokens, after.reserved.tokens) == (before.reserved.tokens + result.usage.tokens, 0)


async def test_a_frozen_node_holds_nobody_up_and_gets_back_what_it_did_not_spend(shared_store_url):
    budget = {"name": "all", "tokens": 100_000, "concurrency": 2}
    async with Runtime(store=shared_store_url) as runtime:
        with process(make_two_calls, shared_store_url, 2, budget) as node:
            await until(lambda: noted()["model"] == 2)
            reserved = (await Budgets(runtime).get("all")).reserved.tokens
            await freeze_outside_a_write(node, runtime)
            result = await says("a", "hi").run("go", runtime=runtime, budget=Budget(name="all"))
            assert (await Budgets(runtime).get("all")).spent.tokens == reserved + result.usage.tokens
            note("reply")
            os.kill(node.pid, signal.SIGCONT)
            await asyncio.to_thread(node.join)
        balance = await Budgets(runtime).get("all")
    assert (balance.spent.tokens, balance.reserved.tokens) == (30 + result.usage.tokens, 0)


async def freeze_outside_a_write(node, runtime):
    """SQLite cannot end another process's transaction, so a process is stopped while this one has the file's lock."""

    def freeze(documents, now):
        os.kill(node.pid, signal.SIGSTOP)

    await runtime.store.records.change("test", ["lock"], freeze)


async def test_a_node_that_freezes_with_a_budget_locked_holds_nobody_up(postgres_url):
    is_locked, thaw = threading.Event(), threading.Event()

    def freeze(documents, now):
        is_locked.set()
        thaw.wait()

    async with Runtime(store=postgres_url) as frozen, Runtime(store=postgres_url) as healthy:
        transaction = asyncio.ensure_future(frozen.store.records.change(SPACE, ["all"], freeze))
        await asyncio.to_thread(is_locked.wait)
        try:
            result = await says("a", "hi").run("go", runtime=healthy, budget=Budget(name="all", model_calls=5))
        finally:
            thaw.set()
            await transaction
    assert result.output == "hi"


async def test_calls_in_flight_keep_their_slots_through_a_database_restart(postgres, postgres_url):
    model, budget = Gate(), Budget(within=Budget(name="gpu", concurrency=1))
    agent = Agent("a", model=model)
    async with Runtime(store=postgres_url, lease=3) as one, Runtime(store=postgres_url, lease=3) as two:
        runs = [await agent.start("go", runtime=one, budget=budget)]
        await model.entered.wait()
        runs.append(await agent.start("go", runtime=two, budget=budget))
        await asyncio.to_thread(postgres.stop)
        await asyncio.sleep(3.5)
        await asyncio.to_thread(postgres.start)
        await asyncio.sleep(4)
        assert model.calls == 1
        model.open.set()
        assert [(await run.wait()).output for run in runs] == ["done"] * 2


async def test_what_the_first_format_held_for_calls_in_flight_counts_as_spent(store_url):
    holds = {"run/1/a/0/model": [{"tokens": 700, "concurrency": 1}, 0.0]}
    stored = {"limits": {"tokens": 5000, "concurrency": 1}, "per": None, "resets": None, "spent": {}, "holds": holds}
    async with Runtime(store=store_url) as runtime:
        await runtime.store.records.change(SPACE, ["old"], lambda documents, now: documents.update(old=stored))
        result = await says("a", "hi").run("go", runtime=runtime, budget=Budget(name="old"))
        balance = await Budgets(runtime).get("old")
    assert (balance.spent.tokens, balance.reserved.tokens) == (700 + result.usage.tokens, 0)


async def test_a_first_limit_on_turns_holds_for_later_runs():
    team, budget = Pipeline([says("a", "hi"), says("b", "ho")]), Budget(name="t", model_calls=99)
    async with Runtime() as runtime:
        assert (await team.run("go", runtime=runtime, budget=budget)).status == "completed"
        await Budgets(runtime).set(Budget(name="t", turns=1))
        result = await team.run("go", runtime=runtime, budget=budget)
    assert (result.status, result.error.budget, result.error.limit) == ("exhausted", "t", "turns")


async def test_setting_one_limit_keeps_the_others_and_what_was_spent():
    budget = Budget(name="t", model_calls=5, tokens=9000, turns=7, per="month")
    async with Runtime() as runtime:
        await says("a", "hi").run("go", runtime=runtime, budget=budget)
        await Budgets(runtime).set(Budget(name="t", model_calls=3, turns=None))
        balance = await Budgets(runtime).get("t")
    assert balance.budget == Budget(name="t", model_calls=3, tokens=9000, per="month")
    assert balance.remaining["model_calls"] == 2


@pytest.mark.parametrize(
    ("per", "away", "is_refunded"),
    [(None, 86_399, True), (None, 86_401, False), ("hour", 3000, True), ("hour", 3600, False)],
)
def test_a_frozen_nodes_refund_ends_after_a_day_or_with_the_period(per, away, is_refunded):
    data = {"limits": {"tokens": 1000}, "per": per, "resets": None, "spent": {}}
    BudgetDocument("n", data, 0, "frozen").report({"tokens": 700}, {}, until=0)
    before = BudgetDocument("n", data, away, "healthy").balance().spent.get("tokens", 0)
    thawed = BudgetDocument("n", data, away, "frozen")
    thawed.report({}, {"tokens": 30}, until=away + 10)
    assert thawed.balance().spent["tokens"] == before + 30 - (700 if is_refunded else 0)
