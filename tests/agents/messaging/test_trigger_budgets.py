"""Which named budget a triggered run draws on."""

import pytest

from covey import Actor, Backlogs, Budget, Budgets, DeadLetter, OnSchedule, OnTopic, Runs, Runtime, handler
from covey.runtime.durable import _deliveries
from support.jobs import drained
from support.mail import recorder, runs_end
from support.troubled import until


def one_call(tenant):
    return Budget(name=f"tenant:{tenant}", model_calls=1)


@pytest.mark.parametrize("durable", [False, True])
async def test_one_trigger_charges_each_tenant_its_own_budget(store_url, durable):
    async with Runtime(store=store_url) as runtime:
        await runtime.host(recorder(), triggers=[OnTopic("claims", str, budget=one_call, durable=durable)])
        for tenant in "aab":
            await runtime.publish("claims", tenant)
        outcomes = sorted((run.task, run.status) for run in await runs_end(runtime, 3))
        assert outcomes == [("a", "completed"), ("a", "exhausted"), ("b", "completed")]
        assert (await Budgets(runtime).get("tenant:b")).spent.model_calls == 1


@pytest.mark.parametrize("durable", [False, True])
@pytest.mark.parametrize(
    ("tenant", "reason"),
    [("none", "returned None. It must return a named"), ("unnamed", "returned Budget(turns=1)"), ("other", "'other'")],
)
async def test_a_message_for_which_no_named_budget_comes_is_a_dead_letter(monkeypatch, durable, tenant, reason):
    class Mourner(Actor):
        @handler
        async def hear(self, letter: DeadLetter) -> None:
            errors.append(str(letter.error))

    monkeypatch.setattr(_deliveries, "FIRST_RETRY", 0.0001)
    errors, budgets = [], {"none": None, "unnamed": Budget(turns=1)}
    async with Runtime() as runtime:
        await runtime.subscribe(DeadLetter.topic, await runtime.spawn(Mourner))
        await runtime.host(recorder(), triggers=[OnTopic("claims", str, budget=budgets.__getitem__, durable=durable)])
        await runtime.publish("claims", tenant)
        await until(lambda: errors)
        await drained(runtime)
        assert reason in errors[0]
        assert (await Runs(runtime).list(), len(await Backlogs(runtime).dead_letters())) == ([], int(durable))


async def test_a_host_warns_of_a_budget_that_has_no_limit_and_does_not_exist_which_can_still_be_created(caplog):
    triggers = [
        OnTopic("claims", str, budget=Budget(name="later")),
        OnTopic("stored", str, budget=Budget(name="stored"), durable=True),
        OnTopic("limited", str, budget=Budget(name="limited", usd=1, within=Budget(name="outer"))),
        OnSchedule("report", "Go.", cron="0 9 29 2 *", budget=Budget(name="nightly", seconds=5)),
    ]
    async with Runtime() as runtime:
        await Budgets(runtime).set(Budget(name="stored", usd=1))
        await runtime.host(recorder(), triggers=triggers)
        assert [each.fields["budget"] for each in caplog.records] == ["later", "nightly", "outer"]
        await Budgets(runtime).set(Budget(name="later", model_calls=1))
        await runtime.publish("claims", "Hello")
        assert [run.status for run in await runs_end(runtime, 1)] == ["completed"]
