"""Which page of the API reference shows each public name."""

from dataclasses import dataclass

import covey
from support.interface import exported


@dataclass
class Topic:
    page: str
    title: str
    guides: str
    """The pages of the manual that explain it."""
    names: list[str]


def top(names):
    return [f"covey.{name}" for name in names.split()]


def module(name):
    return [each for each in exported() if each.startswith(f"covey.{name}.")]


def kinds_of(base):
    classes = {name: getattr(covey, name) for name in sorted(covey.__all__)}
    kinds = [name for name, cls in classes.items() if isinstance(cls, type) and issubclass(cls, base)]
    return top(" ".join(sorted(kinds, key=lambda name: name != base.__name__)))


TOPICS = [
    Topic(
        "agents",
        "Agents and runs",
        "agents runs",
        top("Agent Member Context Result Run Message ToolCall Media LastTokens Summarize"),
    ),
    Topic("tools", "Tools", "tools", top("tool Tool Toolset ToolSearch WebSearch")),
    Topic("middleware", "Middleware", "middleware", top("Middleware ModelCall Background BackgroundTask")),
    Topic(
        "long-work",
        "Long work",
        "long-work",
        top("Skills Workspace Files Compaction BackgroundAgents WrapUp BudgetNotice"),
    ),
    Topic(
        "people",
        "People",
        "people",
        top("Human Question Approval Approve Reject Retry Done TakeOver ask_user ask_in_terminal"),
    ),
    Topic(
        "models",
        "Models",
        "models local-models",
        top("OpenAIModel OpenAIResponsesModel AzureOpenAIModel AnthropicModel LocalModel Price RateLimit ResponseCache")
        + top("Model Request Request.tools[0] Reply register_provider Embedder OpenAIEmbedder LocalEmbedder"),
    ),
    Topic("memory", "Memory and knowledge", "memory", module("memory")),
    Topic("code", "Code execution", "code-execution", top("CodeExecutor") + module("code")),
    Topic("protocols", "MCP and A2A", "mcp a2a", top("MCPServer as_mcp_server A2AAgent")),
    Topic(
        "teams",
        "Teams",
        "teams",
        top("Swarm Handoff Router GroupChat Until Pipeline Parallel Parallel().run().output")
        + top("Debate Verdict Review Mentorship CustomAgent Guards Block load_team save_team"),
    ),
    Topic("captain", "Captain", "captain", top("Captain") + module("captain")),
    Topic("workflows", "Workflows", "workflows", top("workflow Workflow")),
    Topic("budgets", "Budgets", "budgets", top("Budget Budgets BudgetBalance Usage")),
    Topic(
        "actors",
        "Runtime and actors",
        "actors deployment",
        top("Runtime Actor handler ActorRef Restart Timer Subscription DeadLetter DurableActor")
        + top("Schedules Schedule Alarm Remote Node"),
    ),
    Topic(
        "bus",
        "Bus, triggers and queues",
        "bus queues durability",
        top("AgentRef BusTools OnTopic OnSchedule RunNotice Backlogs RunBacklog GroupBacklog StoredDeadLetter"),
    ),
    Topic("operating", "Operating", "operating", top("Runs RunInfo ConversationInfo erase Erased Watcher Alert")),
    Topic("server", "Server", "serving inspector", module("server")),
    Topic("speech", "Speech", "front-ends", module("speech")),
    Topic("tracing", "Tracing", "tracing", module("otel")),
    Topic("testing", "Testing", "agents", module("testing")),
    Topic("evaluation", "Evaluation", "evaluation", module("evals")),
    Topic("events", "Events", "runs", [*kinds_of(covey.Event), "covey.WaitStarted.wait"]),
    Topic("errors", "Errors", "", kinds_of(covey.CoveyError)),
]
CLASSIC = module("classic")

if missing := set(exported()).difference(CLASSIC, *(topic.names for topic in TOPICS)):
    raise LookupError(f"No page of the API reference shows {sorted(missing)}. Add each to a topic in {__file__}.")
