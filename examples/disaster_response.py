"""A disaster-response service in three processes, which share only a SQLite file.

Command, a workflow, hears every alarm and calls out the boats. A crew is an agent that subscribes to its incident, and
the boats recruit the medics when they hear of injuries. The crews' process is killed half way, and they lose no message
and no memory.

It needs the `local` extra, and a model that chooses among tools. The default, SmolLM3-3B, is a download of 6.2 GB. To
use a hosted model, set COVEY_MODEL, as in openai:gpt-6-luna.
"""

import asyncio
import os
import sys
import tempfile
from contextlib import asynccontextmanager

from pydantic import BaseModel

from covey import (
    Agent,
    Backlogs,
    Budget,
    Budgets,
    BusTools,
    Context,
    LocalModel,
    OnTopic,
    Remote,
    Runs,
    Runtime,
    workflow,
)

MODEL = os.environ.get("COVEY_MODEL") or LocalModel("HuggingFaceTB/SmolLM3-3B", bits=4)
CITY = Budget(name="city", model_calls=100, per="day")


class Alarm(BaseModel):
    incident: str
    report: str


def crew(name: str, duty: str, recruits: list[str]) -> Agent:
    instructions = (
        f"You lead the {name}. When you are first called to an incident, call subscribe with the pattern "
        f"incidents.SUBJECT.updates, where SUBJECT is the subject of that message. {duty} "
        "If you are asked what you know, list all that you were told. Otherwise answer in one short sentence."
    )
    tools = BusTools(subscribe=["incidents.*.updates"], agents=recruits)
    return Agent(
        name, instructions=instructions, model=MODEL, tools=[tools], max_tokens=150, budget=Budget(model_calls=4)
    )


crews = [
    crew(
        "boats",
        "When you hear that people are injured, call send_message to tell the medics, under that subject.",
        ["medics"],
    ),
    crew("medics", "", []),
]


@workflow
async def command(ctx: Context, alarm: Alarm) -> None:
    order = f"Subscribe to incidents.{alarm.incident}.updates now."
    text = f'From command, on the subject "{alarm.incident}": {alarm.report} {order}'
    await ctx.tell(Remote("boats"), f"boats/{alarm.incident}", text)


async def headquarters(runtime: Runtime) -> None:
    alarms = OnTopic("alarms", Alarm, budget=CITY, durable=True)
    await runtime.host(command, triggers=[alarms])


@asynccontextmanager
async def worker(target: str, store: str):
    """`covey worker`, which is killed without warning at the end of the block."""
    words = ["-m", "covey", "worker", f"{__file__}:{target}", "--store", store, "--transport", "inproc://"]
    process = await asyncio.create_subprocess_exec(sys.executable, *words, stdout=asyncio.subprocess.PIPE)
    try:
        assert process.stdout and await process.stdout.readline(), "The worker did not start."
        yield
    finally:
        process.kill()
        await process.wait()


async def until_quiet(runtime: Runtime) -> None:
    """Work passes from messages to queued runs to runs at work and back, so it is looked for twice."""
    backlogs, calm = Backlogs(runtime), 0
    while calm < 2:
        await asyncio.sleep(0.1)
        has_messages = any(group.queued or group.at_work for group in await backlogs.groups())
        calm = 0 if has_messages or await backlogs.runs() or await Runs(runtime).list(status="running") else calm + 1


async def debrief(runtime: Runtime) -> None:
    called_out = sorted(conversation.id for conversation in await Runs(runtime).conversations())
    for key in called_out:
        result = await runtime.ref(Remote(key.split("/")[0]), key, budget=CITY).ask("What do you know?")
        print(f"  {key}: {result.error or result.output}")
    if "medics/flood" not in called_out:
        print("The boats' model did not call the medics to the flood. Set COVEY_MODEL to try a stronger one.")


async def main(store: str) -> None:
    async with Runtime(store=store) as runtime, worker("headquarters", store):
        async with worker("crews", store):
            print("Two alarms come in, and then news of injuries.")
            await runtime.publish("alarms", Alarm(incident="flood", report="The river has burst its banks."))
            await runtime.publish("alarms", Alarm(incident="ferry", report="A ferry is adrift."))
            await until_quiet(runtime)
            await runtime.publish("incidents.flood.updates", "Two people on a roof are injured.")
            await until_quiet(runtime)

        await runtime.publish("incidents.flood.updates", "The bridge is closed.")
        print("The crews' process is dead. These messages wait for it:")
        groups = await Backlogs(runtime).groups()
        for group in groups:
            print(f"  {group.queued} for {group.group}, which follows {', '.join(group.patterns)}")
        if not any(group.queued for group in groups):
            print("  None, because no crew's model subscribed to the flood's updates.")

        async with worker("crews", store):
            await until_quiet(runtime)
            print("A new process has taken over.")
            await debrief(runtime)
        if balance := await Budgets(runtime).get("city"):
            print(f"All {balance.spent.model_calls} model calls were charged to the city's budget.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(f"sqlite:///{folder}/covey.db"))
