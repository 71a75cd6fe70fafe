"""The agents, teams and workflows that a plan describes."""

from covey import (
    Agent,
    BackgroundAgents,
    Budget,
    Context,
    CustomAgent,
    Debate,
    GroupChat,
    ModelError,
    Parallel,
    Pipeline,
    Price,
    Remote,
    Review,
    Swarm,
    Usage,
    WebSearch,
    workflow,
)
from covey.testing import Reply, ScriptedModel, ToolCall
from simulation.function import Function
from simulation.plan import RUN, TENANT, Part
from simulation.tools import FEE, TOOLS, State, nested_step
from simulation.values import mix
from simulation.world import World

_PRICE = Price(input=1, output=2)
_SEARCH = WebSearch(2, cost=f"{FEE}e-6", result_tokens=50)


class Program:
    """`members` are by site. Some nodes host the `runs`, which are started, and some the `workers` behind `Remote`."""

    def __init__(self, world: World) -> None:
        self.world, self.members, plan = world, {}, world.plan
        self.root = self._member(plan.root)
        for part in plan.sites.values():
            if part.kind in ("run", "turn", "start"):
                self._member(part.parts[0])
            elif part.kind == "capped":
                self._member(part.parts[0], **({"budget": self.budget(part.name)} if part.variant == "member" else {}))
            elif part.kind == "first":
                racers = [self._member(each) for each in part.parts]
                self.members[part.site] = Parallel(racers, name=part.name, until="first")
        self.runs = [self.root, *(self.members[part.parts[0].site] for part in plan.of_kind("start"))]
        self.workers = [self._member(part.parts[0]) for part in plan.of_kind("remote")]

    def budget(self, account: str, **options) -> Budget:
        limits = self.world.limits.get(account, {})
        return Budget(**{name: f"{n}e-6" if name == "usd" else n for name, n in limits.items()}, **options)

    def run_budget(self) -> Budget:
        within = self.budget(TENANT, name=TENANT) if TENANT in self.world.limits else None
        return self.budget(RUN, depth=None, within=within)

    async def call(self, ctx: Context, site: int, value: str) -> str:
        return await Function(self, ctx).sequence(self.world.plan.sites[site], value)

    def _member(self, part: Part, **options):
        if part.site not in self.members:
            self.members[part.site] = self._build(part, options)
        return self.members[part.site]

    def _build(self, part: Part, options: dict):
        async def reply(messages, ctx) -> str:
            return await self.call(ctx, part.site, mix(*(message.text for message in messages)))

        async def flow(ctx) -> str:
            return await reply(ctx.messages, ctx)

        match part.kind:
            case "agent":
                return self._agent(part, options)
            case "workflow":
                return workflow(flow, name=part.name, context_type=State, **options)
            case "custom":
                return CustomAgent(part.name, reply, context_type=State, **options)
            case "remote":
                return Remote(part.name, **options)
            case "swarm":
                for giver, receiver in zip(part.parts, part.parts[1:], strict=False):
                    self._member(giver, handoffs=[receiver.name])
        members, options = [self._member(each) for each in part.parts], options | {"name": part.name}
        match part.kind:
            case "chat":
                return GroupChat(members, select="round_robin", max_turns=len(members), **options)
            case "debate":
                return Debate(members[:2], rounds=2, judge=members[2], **options)
        return {"swarm": Swarm, "pipeline": Pipeline, "parallel": Parallel, "review": Review}[part.kind](
            members, **options
        )

    def _agent(self, part: Part, options: dict) -> Agent:
        """It calls all its tools at once, then hands off or answers. What it says follows from all it has heard."""
        tools = [self._tool(each) for each in part.parts]

        async def respond(request) -> Reply:
            value = mix(part.site, *(message.text for message in request.messages))
            usage = Usage(request.messages.size // 2, min(request.max_tokens, 20))
            if request.search:  # It searches twice, and reads the prompt and the results again after each.
                usage = Usage(3 * (usage.input_tokens + request.search.result_tokens), usage.output_tokens, searches=2)
            usd = usage.input_tokens + 2 * usage.output_tokens + FEE * usage.searches
            if not await self.world.call_model(part, value, usd):
                raise ModelError("Overloaded.", retryable=True, retry_after=0.01)
            if tools and not any(message.calls and message.name == part.name for message in request.messages):
                return Reply(calls=[_call(*each, value) for each in zip(part.parts, tools, strict=True)], usage=usage)
            own = [call.name for message in request.messages if message.name == part.name for call in message.calls]
            if "start_task" in own and "collect_tasks" not in own:
                return Reply(value, [ToolCall("collect_tasks", {"numbers": [1]})], usage)
            calls = [ToolCall(f"transfer_to_{name}") for name in options.get("handoffs", ())]
            return Reply("APPROVED" if part.variant == "approves" else value, calls, usage)

        options |= {"middleware": [_SEARCH]} if part.variant == "searches" else {}
        model = ScriptedModel(respond, price=_PRICE, retries=2)
        return Agent(
            part.name, model=model, tools=list(dict.fromkeys(tools)), max_tokens=50, context_type=State, **options
        )

    def _tool(self, part: Part):
        if part.variant == "background":
            return BackgroundAgents([self._member(part.parts[0])])
        if part.kind == "as_tool":
            return self._member(part.parts[0]).as_tool()
        return nested_step if part.kind == "nested_step" else TOOLS[part.variant]


def _call(part: Part, tool, value: str) -> ToolCall:
    if part.variant == "background":
        return ToolCall("start_task", {"agent": part.parts[0].name, "task": value})
    return ToolCall(tool.name, {"task": value} if part.kind == "as_tool" else {"site": part.site, "value": value})
