"""What the workers of the soak test host. Its times are in leases, so the short mode is the long one sped up."""

import os

from covey import Agent, Human, Pipeline, Swarm, tool
from covey.testing import ScriptedModel, ToolCall
from support.crashing import Books, bill, count, pay
from support.effects import note, noting

MINUTES = float(os.environ.get("COVEY_SOAK_MINUTES", "0"))
LEASE = 10.0 if MINUTES else 2.0
POISONED = 139  # The exit code of a process that a poison run has ended.


def slow(name, respond, step):
    """A model whose calls take up to two leases, and that notes which process finished which step of a run."""

    def respond_here(request):
        task = next(message.text for message in request.messages if message.role == "user")
        note(f"{task} saw {os.getpid()} {step + len(request.messages)}")
        return respond(request)

    return noting(name, respond_here, 2 * LEASE)


@tool(idempotent=True)
async def parse() -> str:
    """Ends its process, as a crash in a library would."""
    note("poison parse")
    os._exit(POISONED)


billing = Agent("billing", model=slow("billing", bill, 100), tools=[count, pay])
triage = Agent("triage", model=slow("triage", lambda _: ToolCall("transfer_to_billing"), 0), handoffs=["billing"])
# A run waits at its first member, so the client needs only the store to hand it to the workers.
team = Pipeline([Human("door"), Swarm([triage, billing])], name="support", context_type=Books)
parser = Agent("parser", model=ScriptedModel(lambda _: ToolCall("parse")), tools=[parse])
poison = Pipeline([Human("door"), parser], name="poison")
both = [team, poison]
