"""A chat whose members join and leave as a flood unfolds.

The members are plain functions, so it needs no model and no extra.
"""

from collections.abc import Sequence

from pydantic import BaseModel

from covey import Context, CustomAgent, GroupChat, Message

REPORTS = {
    "boats": "Twelve people are on a roof.",
    "medics": "Two are injured.",
    "engineers": "The bridge has a crack.",
}


class Incident(BaseModel):
    unassigned: list[str] = list(REPORTS)
    on_scene: list[str] = ["command"]


async def command(messages: Sequence[Message], ctx: Context[Incident]) -> str:
    if not (called := ctx.state.unassigned[:2]):
        return "Every crew is back. ALL CLEAR."

    def call_in(incident: Incident) -> None:
        incident.on_scene += called
        del incident.unassigned[: len(called)]

    await ctx.update(call_in)
    return " ".join(f"{REPORTS[crew]} Sending {crew}." for crew in called)


async def crew(messages: Sequence[Message], ctx: Context[Incident]) -> str:
    await ctx.update(lambda incident: incident.on_scene.remove(ctx.agent))
    return f"Read all {len(messages)} messages so far. Our job is done, and we are leaving."


team = GroupChat(
    [CustomAgent("command", command)],
    select="round_robin",
    present=lambda ctx: ctx.state.on_scene,
    recruit=lambda name: CustomAgent(name, crew),  # recruit=Remote would reach crews that other machines host
    until="ALL CLEAR",
)

if __name__ == "__main__":
    result = team.run_sync("The river has burst its banks.", context=Incident())
    for message in result.messages:
        print(f"{message.name or 'alarm':>10}: {message.text}")
    print(f"\n{result.output} On scene: {', '.join(result.context.on_scene)}")
