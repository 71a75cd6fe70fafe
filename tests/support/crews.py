"""Plans, and a model that plays a captain's planner, observer and specialists."""

import re

from covey.captain import Plan, Role, Step
from covey.testing import ScriptedModel, ToolCall


def plan(*steps, role="Worker", tools=(), description="", **more):
    """Steps are written as "c: a b", for a step c that needs a and b."""
    parts = [step.partition(":") for step in steps]
    return Plan(
        roles=[Role(name=role, description=description, tools=tools, reason="There is work.")],
        steps=[Step(id=id, role=role, task=f"do {id}", needs=needs.split()) for id, _, needs in parts],
        **more,
    )


class Crew(ScriptedModel):
    """Gives `plans` in order, the last for ever. `work` has the replies of steps, which by default say "ID done"."""

    def __init__(self, *plans, verdicts=(), name="scripted", **work):
        self.planning, self.reviews, self.steps = [], [], {}
        verdicts = iter(verdicts)

        def respond(request):
            if request.output and request.output.name == "Finding":
                self.reviews.append(request.messages[-1].text)
                return next(verdicts)
            if request.output:
                self.planning.append(request.messages)
                return plans[min(len(self.planning), len(plans)) - 1]
            if not (step := re.search(r"Your step:\ndo (\w+)", request.messages[1].text)):
                return "joined"
            self.steps.setdefault(step[1], []).append(request)
            reply = work.get(step[1], f"{step[1]} done")
            return reply(request) if callable(reply) else reply

        super().__init__(respond, name=name)


def uses(name, **arguments):
    return lambda request: last.text if (last := request.messages[-1]).role == "tool" else ToolCall(name, arguments)
