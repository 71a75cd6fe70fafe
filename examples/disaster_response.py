"""A disaster-response service in three processes, which share only a SQLite file.

Command hears every alarm and calls out the boats. A crew subscribes to its incident, and recruits the medics when it
hears of injuries. The crews' process is killed half way, and they lose no message and no memory.

The models are scripted, so it needs no key. Set DISASTER_MODEL, as in openai:gpt-6-luna, to use a real one.
"""

import asyncio
import os
import re
import sys
import tempfile
from contextlib import asynccontextmanager

from pydantic import BaseModel

from covey import Agent, Backlogs, Budget, Budgets, BusTools, OnTopic, Remote, Request, Runs, Runtime
from covey.testing import ScriptedModel, ToolCall

CITY = Budget(name="city", model_calls=100, per="day")


class Alarm(BaseModel):
    incident: str
    report: str


def scripted_command(request: Request) -> ToolCall | str:
    if (last := request.messages[-1]).role == "tool":
        return "The boats are on their way."
    alarm = Alarm.model_validate_json(last.text)
    return ToolCall("send_message", {"agent": "boats", "subject": alarm.incident, "text": alarm.report})


def scripted_crew(request: Request) -> ToolCall | str:
    heard = [message.text for message in request.messages if message.role == "user"]
    incident, last = re.findall(r'subject "(.+?)"', heard[0])[0], request.messages[-1]
    if last.role == "tool":
        return last.text
    if len(heard) == 1:
        return ToolCall("subscribe", {"pattern": f"incidents.{incident}.updates"})
    if "injured" in last.text and any(tool.name == "send_message" for tool in request.tools):
        return ToolCall("send_message", {"agent": "medics", "subject": incident, "text": last.text.split(": ", 1)[1]})
    if last.text.endswith("?"):
        return " ".join(text.split(": ", 1)[1] for text in heard[:-1])
    return "Noted."


def crew(name: str, duty: str, recruits: list[str]) -> Agent:
    instructions = (
        f"You lead the {name}. When you are first called to an incident, subscribe to incidents.SUBJECT.updates, where "
        f"SUBJECT is the subject of that message. {duty} If you are asked what you know, list all that you were told."
    )
    model = os.environ.get("DISASTER_MODEL") or ScriptedModel(scripted_crew)
    tools = BusTools(subscribe=["incidents.*.updates"], agents=recruits)
    return Agent(name, instructions=instructions, model=model, tools=[tools])


crews = [
    crew("boats", "If anybody is injured, send the medics a message under the same subject.", ["medics"]),
    crew("medics", "", []),
]
command = Agent(
    "command",
    instructions="For each alarm, send the boats one message with the report. Its subject is the incident's name.",
    model=os.environ.get("DISASTER_MODEL") or ScriptedModel(scripted_command),
    tools=[BusTools(agents=["boats"])],
)


async def headquarters(runtime: Runtime) -> None:
    alarms = OnTopic("alarms", Alarm, budget=CITY, durable=True, conversation=lambda alarm: f"command/{alarm.incident}")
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


async def main(store: str) -> None:
    async with Runtime(store=store) as runtime, worker("headquarters", store):
        async with worker("crews", store):
            await runtime.publish("alarms", Alarm(incident="flood", report="The river has burst its banks."))
            await runtime.publish("alarms", Alarm(incident="ferry", report="A ferry is adrift."))
            await until_quiet(runtime)
            await runtime.publish("incidents.flood.updates", "Two people on a roof are injured.")
            await until_quiet(runtime)

        await runtime.publish("incidents.flood.updates", "The bridge is closed.")
        print("The crews' process is dead. These messages wait for it:")
        for group in await Backlogs(runtime).groups():
            print(f"  {group.queued} for {group.group}, which follows {', '.join(group.patterns)}")

        async with worker("crews", store):
            await until_quiet(runtime)
            print("A new process has taken over.")
            for conversation in await Runs(runtime).conversations():
                if (name := conversation.id.split("/")[0]) != "command":
                    result = await runtime.ref(Remote(name), conversation.id, budget=CITY).ask("What do you know?")
                    print(f"  {conversation.id}: {result.output}")
        if balance := await Budgets(runtime).get("city"):
            print(f"All {balance.spent.model_calls} model calls were charged to the city's budget.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(f"sqlite:///{folder}/covey.db"))
