"""One team of each kind, made of agents whose replies follow from their requests alone.

As a program, `python -m support.every_team KIND STORE LOG N` runs one, and kills itself during its Nth model call.
"""

import asyncio
import os
import signal
import sys
from pathlib import Path

from covey import Agent, Budget, Captain, Debate, GroupChat, Mentorship, Parallel, Pipeline, Review, Runtime, Swarm
from covey.captain import Plan, Role, Step
from covey.testing import ScriptedModel, ToolCall

TASK = "the task"
PLAN = Plan(
    roles=[Role(name="worker", tools=["b"], reason="There is work.")],
    steps=[Step(id="one", role="worker", task="Start."), Step(id="two", role="worker", task="Ask b.", needs=["one"])],
)


class Cast:
    """Makes the agents, and tells `on_call` the name of each that is about to answer."""

    def __init__(self, on_call=None, place=lambda agent: agent):
        self.calls, self._on_call, self._place = [], on_call, place

    def model(self, name, respond):
        def answer(request):
            self.calls.append(name)
            if self._on_call:
                self._on_call(name)
            return respond(request)

        return ScriptedModel(answer)

    def agent(self, name, respond=None, **options):
        """By default it says how much it has heard, so that a message lost or repeated changes the output."""
        respond = respond or (lambda request: f"{name} heard {sum(len(each.text) for each in request.messages)}")
        agent = Agent(name, model=self.model(name, respond), **options)
        return self._place(agent)


def swarm(cast):
    def hands_to(name, to):
        return cast.agent(name, lambda request: ToolCall(f"transfer_to_{to}"), handoffs=[to])

    return Swarm([hands_to("a", "b"), hands_to("b", "c"), cast.agent("c")])


def group_chat(cast):
    chair = cast.model("chair", lambda request: "abc"[len(request.messages) % 3])
    return GroupChat([cast.agent(name) for name in "abc"], model=chair, max_turns=4, until=lambda ctx: False)


def review(cast):
    critic = cast.agent("critic", lambda request: "More." if "b heard 8\n" in request.messages[-1].text else "APPROVED")
    return Review([cast.agent("b"), critic])


def captain(cast):
    def respond(request):
        last = request.messages[-1]
        if request.output:
            return PLAN
        return ToolCall("b", {"task": last.text}) if last.text.endswith("Ask b.") else f"got {last.text[-12:]}"

    return Captain(model=cast.model("captain", respond), tools=[cast.agent("b").as_tool()])


def captain_with_staff(cast):
    steps = [PLAN.steps[0], Step(id="two", role="b", task="Finish.", needs=["one"])]
    plan = Plan(roles=[Role(name="worker", reason="There is work.")], steps=steps)
    cheap, strong = cast.model("cheap", lambda _: "FAILED: too hard"), cast.model("strong", lambda _: "started")
    cheap.name = "cheap"
    planner = cast.model("captain", lambda _: plan)
    return Captain(model=planner, members=[cast.agent("b")], specialist_models=[cheap, strong])


TEAMS = {
    "swarm": swarm,
    "pipeline": lambda cast: Pipeline([cast.agent(name) for name in "abc"]),
    "parallel": lambda cast: Parallel([cast.agent(name) for name in "abc"]),
    "group_chat": group_chat,
    "debate": lambda cast: Debate([cast.agent("a"), cast.agent("b")], rounds=2, judge=cast.agent("c")),
    "review": review,
    "mentorship": lambda cast: Mentorship([cast.agent("a"), cast.agent("b")], check=cast.agent("c")),
    "captain": captain,
    "captain_with_staff": captain_with_staff,
}


async def main(kind, store, log, fatal):
    def on_call(name):
        with Path(log).open("a") as file:
            print(name, file=file)
        if len(cast.calls) == int(fatal):
            os.kill(os.getpid(), signal.SIGKILL)

    cast = Cast(on_call)
    async with Runtime(store=store, lease=0.3) as rt:
        await TEAMS[kind](cast).run(TASK, runtime=rt, run_id="killed", budget=Budget(concurrency=1))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
