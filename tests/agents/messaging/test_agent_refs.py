"""An agent is an actor with a key, a conversation and a stored mailbox."""

import asyncio
import gc
from dataclasses import dataclass

import pytest
from pydantic import BaseModel

from covey import (
    Agent,
    Backlogs,
    Budget,
    Context,
    CustomAgent,
    Deadlock,
    DefinitionChanged,
    DefinitionError,
    Human,
    Media,
    Message,
    Pipeline,
    Remote,
    RunConflict,
    Runs,
    Runtime,
    workflow,
)
from covey.agents.runs._driver import Driver
from covey.runtime._run_record import RunKey
from covey.testing import ScriptedModel
from support.mail import heard, recorder, runs_end
from support.scripts import Gate
from support.troubled import until


class Ticket(BaseModel):
    number: int


@dataclass
class Tally:
    count: int = 0


@workflow
async def counter(ctx: Context[Tally], ticket: Ticket) -> Ticket:
    def add(tally):
        tally.count += ticket.number

    return Ticket(number=(await ctx.update(add)).count)


async def test_an_agent_remembers_what_each_key_and_scope_was_told(store_url):
    async with Runtime(store=store_url) as runtime:
        await runtime.host(desk := recorder())
        ann = runtime.ref(desk, "ann", scope="acme")
        await ann.tell("one")
        assert (await ann.ask("two")).output == "one two"
        assert (await runtime.ref(desk, "bob", scope="acme").ask("three")).output == "three"
        assert (await runtime.ref(desk, "ann").ask("four")).output == "four"
        assert (await desk.run("five", runtime=runtime, scope="acme", conversation="ann")).output == "one two five"


async def test_messages_wait_in_the_store_and_are_handled_in_order_whichever_host_takes_each(shared_store_url):
    desk, words = recorder(), [str(n) for n in range(150)]
    async with Runtime(store=shared_store_url) as client:
        runs = [await client.ref(desk, "ann").tell(word) for word in words]
        assert {run.status for run in await Runs(client).list()} == {"queued"}
        async with Runtime(store=shared_store_url) as one, Runtime(store=shared_store_url) as two:
            await asyncio.gather(one.host(desk), two.host(desk))
            assert (await runs[-1].wait()).output.split() == words


async def test_a_mailbox_holds_no_run_in_memory_but_the_one_at_work(sqlite_url):
    desk = Agent("desk", model=(gate := Gate()))

    def drivers():
        gc.collect()
        return sum(type(each) is Driver and each.manager.runtime is runtime for each in gc.get_objects())

    async with Runtime(store=sqlite_url) as runtime:
        await runtime.host(desk)
        for n in range(200):
            await runtime.ref(desk, "ann").tell(str(n))
        await gate.entered.wait()
        assert drivers() == 1
        gate.open.set()
        await runs_end(runtime, 200)
        await asyncio.sleep(0.1)
        assert drivers() == 0


async def test_a_node_without_the_code_reaches_whichever_version_is_hosted_with_its_own_context(shared_store_url):
    async with Runtime(store=shared_store_url) as client, Runtime(store=shared_store_url) as worker:
        ref = client.ref(Remote("counter", output=Ticket), "c")
        first = await ref.tell(Ticket(number=2))
        for version in ("9", "10"):
            await worker.host(workflow(counter.function, name="counter", version=version))
        assert [(await first.wait()).output, (await ref.ask('{"number": 3}')).output] == [
            Ticket(number=n) for n in (2, 5)
        ]
        assert (await Runs(client).list())[0].version == "10"


async def test_the_asker_gets_typed_results_and_never_runs_the_agent_itself(sqlite_url):
    async with Runtime(store=sqlite_url) as client:
        with pytest.raises(TimeoutError, match=r'counter/c did not answer in 0.2 s.*"first".*host of "counter"'):
            await client.ref(counter, "c").ask(Ticket(number=2), timeout=0.2, run_id="first")
        with pytest.raises(TimeoutError, match='is behind run "first"'):
            await client.ref(counter, "c").ask(Ticket(number=0), timeout=0)
        async with Runtime(store=sqlite_url) as worker:
            await worker.host(counter)
            result = await client.ref(counter, "c").ask(Ticket(number=3))
    assert (result.output, result.context) == (Ticket(number=5), Tally(5))


async def test_a_message_with_the_run_id_of_an_earlier_one_adds_nothing(store_url):
    async with Runtime(store=store_url) as runtime:
        await runtime.host(desk := recorder())
        ann = runtime.ref(desk, "ann")
        assert [(await ann.ask("one", run_id="m")).output for _ in range(2)] == ["one", "one"]
        with pytest.raises(RunConflict, match="another run_id"):
            await ann.tell("two", run_id="m")


async def test_a_cancelled_message_is_never_read_and_the_rest_go_on(store_url):
    desk = recorder()
    async with Runtime(store=store_url) as runtime:
        runs = [await runtime.ref(desk, "ann").tell(word) for word in "abcd"]
        await asyncio.gather(runs[0].cancel(), runs[2].cancel())
        await runtime.host(desk)
        assert [(await run.wait()).status for run in runs] == ["cancelled", "completed"] * 2
        assert runs[3].result.output == "b d"


@pytest.mark.parametrize("durable", [False, True])
async def test_an_agent_hears_each_message_of_its_topics_once_as_a_task(store_url, durable):
    picture = Media(b"\x89PNG", "image/png")
    async with Runtime(store=store_url) as runtime:
        await runtime.host(desk := recorder())
        ann = runtime.ref(desk, "ann", scope="acme", labels={"for": "ann"})
        subscriptions = [await runtime.subscribe(each, ann, durable=durable) for each in ("tickets.>", "*.new")]
        await runtime.publish("tickets.new", "not for acme", scope="other")
        for message in ("text", Ticket(number=1), [1, 2], Message("user", "look", media=(picture,))):
            await runtime.publish("tickets.new", message)
        assert {run.labels["for"] for run in await runs_end(runtime, 4)} == {"ann"}
        assert await heard(runtime, "ann", "acme") == ["text", '{"number":1}', "[1,2]", "look"]
        assert (await Runs(runtime).messages("ann", scope="acme"))[-2].media == (picture,)

        for subscription in subscriptions:
            subscription.cancel()
        await runtime.subscribe("other", ann, durable=durable)
        await runtime.publish("tickets.new", "unheard")
        await runtime.publish("other", "last")
        await runs_end(runtime, 5)
        assert (await heard(runtime, "ann", "acme"))[4:] == ["last"]


async def test_a_durable_subscription_needs_no_process_but_a_host_and_keeps_the_refs_budget(shared_store_url):
    async with Runtime(store=shared_store_url) as runtime:
        ref = runtime.ref(Remote("counter"), "c", budget=Budget(name="tickets", tokens=9), context={"count": 10})
        await runtime.subscribe("tickets.*", ref, durable=True)
    async with Runtime(store=shared_store_url) as runtime:
        for n in (1, 2):
            await runtime.publish("tickets.new", Ticket(number=n))
        assert [(each.group, each.queued) for each in await Backlogs(runtime).groups()] == [("agent:counter//c", 2)]
    async with Runtime(store=shared_store_url) as runtime:
        await runtime.host(counter)
        run = await Runs(runtime).get((await runs_end(runtime, 2))[0].id)
        assert (await run.wait()).output == Ticket(number=13)
        assert (await anext(run.events())).budget["name"] == "tickets"


async def test_replicas_that_each_subscribe_an_agent_start_one_run_for_a_class_that_they_lack(sqlite_url):
    @dataclass
    class Unknown:
        word: str

    desk, options = recorder(), ("inproc://replicas", sqlite_url)
    async with Runtime(*options) as one, Runtime(*options) as two, Runtime(*options) as publisher:
        for runtime in (one, two):
            await runtime.subscribe("news", runtime.ref(desk, "ann"))
        await one.host(desk)
        for word in "ab":
            await publisher.publish("news", Unknown(word))
        await runs_end(one, 2)
    async with Runtime(store=sqlite_url) as runtime:
        assert sorted(run.task for run in await Runs(runtime).list()) == ['{"word":"a"}', '{"word":"b"}']


@pytest.mark.parametrize("durable", [False, True])
async def test_agents_in_a_group_share_its_messages(durable):
    async with Runtime() as runtime:
        await runtime.host(desk := recorder())
        for key in "ab":
            await runtime.subscribe("jobs", runtime.ref(desk, key), group="desks", durable=durable)
        for n in range(40):
            await runtime.publish("jobs", n)
        runs = await runs_end(runtime, 40)
    assert (sorted(int(run.task) for run in runs), {run.conversation for run in runs}) == (list(range(40)), {"a", "b"})


async def test_a_tool_can_ask_another_agent_in_its_own_scope_but_not_itself():
    @workflow
    async def front(ctx: Context, key: str) -> str:
        async def consult() -> str:
            return (await ctx.runtime.ref(desk, key).ask("hello")).output

        return await ctx.step(consult)

    desk = recorder()
    async with Runtime() as runtime:
        await asyncio.gather(runtime.host(desk), runtime.host(front))
        ann = runtime.ref(front, "ann", scope="acme")
        assert ((await ann.ask("expert")).output, await heard(runtime, "expert", "acme")) == ("hello", ["hello"])
        assert isinstance((await ann.ask("ann")).error, Deadlock)


@pytest.mark.parametrize(
    ("key", "options", "error", "words"),
    [
        ("", {}, DefinitionError, "1 to 500"),
        (None, {}, DefinitionError, "key is text"),
        ("k", {"node": "n"}, DefinitionError, "no kind or node"),
        ("k", {"budgt": None}, TypeError, 'Did you mean "budget"'),
        ("k", {"max_hops": -1}, DefinitionError, "max_hops"),
        ("k", {"while_waiting": "go"}, DefinitionError, '"hold" or "continue"'),
    ],
)
async def test_a_wrong_ref_is_refused_with_its_cause(key, options, error, words):
    async with Runtime() as runtime:
        with pytest.raises(error, match=words):
            runtime.ref(Agent("desk", model=ScriptedModel([])), key, **options)


async def test_a_message_queued_before_a_deploy_is_taken_by_the_team_as_it_is_now_and_resumes_with_that(sqlite_url):
    new = Pipeline([recorder("first"), Human()], name="desk")
    async with Runtime(store=sqlite_url) as runtime:
        run = await runtime.ref(recorder(), "ann").tell("hi")
        await runtime.host(new)
        (question,) = (await run.wait()).pending
        with pytest.raises(DefinitionChanged):
            await recorder().resume(run.id, runtime=runtime, answers={question.id: "Fine."})
        assert (await new.resume(run.id, runtime=runtime, answers={question.id: "Fine."})).output == "Fine."


async def test_a_message_that_its_host_cannot_begin_fails_and_the_next_goes_on(sqlite_url):
    async with Runtime(store=sqlite_url) as runtime:
        first = await runtime.ref(Remote("counter"), "c", context={"count": "many"}).tell(Ticket(number=1))
        second = await runtime.ref(Remote("counter"), "c").tell(Ticket(number=2))
        await runtime.host(counter)
        assert "no longer fits Tally" in str((await first.wait()).error)
        assert (await second.wait()).output == Ticket(number=2)


@pytest.mark.parametrize("is_declared", [False, True])
async def test_a_later_message_gets_the_context_that_one_ahead_of_it_in_the_mailbox_brings(sqlite_url, is_declared):
    desk = CustomAgent("desk", lambda messages, ctx: ctx.state.number, context_type=Ticket if is_declared else None)
    async with Runtime(store=sqlite_url) as runtime:
        await runtime.ref(desk, "ann", context=Ticket(number=7)).tell("first")
        runs = [await runtime.ref(desk, "ann").tell(word) for word in ("second", "third")]
        await runtime.host(desk)
        assert [(await run.wait()).output for run in runs] == [7, 7]


async def test_a_mailbox_goes_on_after_a_process_has_died_cancelling_a_message_with_no_version(sqlite_url):
    async with Runtime(store=sqlite_url, lease=0.3) as runtime:
        first, second = [await runtime.ref(Remote("desk"), "ann").tell(word) for word in "ab"]
        await runtime.store.inbox.post(key := RunKey("", first.id), "cancel", {})
        await runtime.store.leases.claim(key, "dead", 0)
        await runtime.host(recorder(version="2"))
        assert ((await second.wait()).output, (await first.wait()).status) == ("b", "cancelled")


@pytest.mark.parametrize("durable", [False, True])
async def test_a_group_gives_a_message_only_to_a_member_that_may_hear_it(sqlite_url, durable):
    desk, options = recorder(), ("inproc://group", sqlite_url)
    async with Runtime(*options) as one, Runtime(*options) as two:
        await one.host(desk)
        for runtime, scope in ((one, "acme"), (two, "globex")):
            await runtime.subscribe("jobs", runtime.ref(desk, "k", scope=scope), group="desks", durable=durable)
        for n in range(10):
            await two.publish("jobs", n, scope="acme")
        assert {run.scope for run in await runs_end(one, 10)} == {"acme"}


async def test_each_plain_subscription_has_the_options_of_its_own_ref_and_leaves_nothing_when_cancelled():
    async with Runtime() as runtime:
        await runtime.host(desk := recorder())
        before = len(runtime.system.spawned)
        held = [await runtime.subscribe(each, runtime.ref(desk, "ann", labels={"by": each})) for each in "ab"]
        for subscription in held:
            await runtime.publish(subscription.pattern, subscription.pattern)
            subscription.cancel()
        assert {(run.task, run.labels["by"]) for run in await runs_end(runtime, 2)} == {("a", "a"), ("b", "b")}
        await until(lambda: len(runtime.system.spawned) == before + 1)  # the actor that takes the agent's turns


async def test_tools_that_ask_their_own_team_do_not_wait_for_each_others_slots():
    @workflow
    async def desk(ctx: Context, key: str) -> str:
        async def consult() -> str:
            return (await ctx.runtime.ref(desk, f"expert {key}").ask("answer")).output

        return key if key == "answer" else await ctx.step(consult)

    async with Runtime() as runtime:
        runs = [await runtime.ref(desk, key).tell(key) for key in "abc"]
        await runtime.host(desk, concurrency=1)
        assert [(await run.wait()).output for run in runs] == ["answer"] * 3
