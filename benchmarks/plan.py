"""Who is measured, on what, and against which targets."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """One figure of a workload. The ratio is how many times better Covey is than the best peer."""

    figure: str
    label: str
    target: float | None
    higher_is_better: bool = True

    def ratio(self, ours: float, theirs: float) -> float:
        better, worse = (ours, theirs) if self.higher_is_better else (theirs, ours)
        return better / worse if worse > 0 else float("inf")


@dataclass(frozen=True)
class Workload:
    """A peer that takes over `limit` seconds, several times what the best needs, is stopped and reported as such."""

    rows: tuple[Row, ...]
    limit: float = 40


@dataclass(frozen=True)
class Peer:
    """It runs as `peer_NAME.py`. `core` is all that is installed to measure its size and `statement`'s import time."""

    core: tuple[str, ...]
    workloads: tuple[str, ...]
    extras: tuple[str, ...] = ()
    statement: str = ""


WORKLOADS = {
    "postgres_openai": Workload((Row("per_s", "runs a second, 300 in flight", None),), 120),
    "ask": Workload((Row("per_s", "requests a second", 5),)),
    "tell": Workload((Row("per_s", "messages a second", 3),)),
    "publish": Workload((Row("per_s", "deliveries a second, to 100", 2),)),
    "idle": Workload((Row("bytes_each", "bytes an actor", 1, False), Row("spawn_us", "µs to spawn", 3, False))),
    "remote": Workload(
        (
            Row("per_s", "requests a second, one at a time", 2),
            Row("pipelined_per_s", "requests a second, 256 in flight", 8),
        )
    ),
    "handoff": Workload((Row("per_s", "runs a second", 6),)),
    "handoff_openai": Workload((Row("per_s", "runs a second", 1),)),
    "concurrent": Workload((Row("wall_s", "s for 1,000 runs", 5, False), Row("added_mb", "MB added", 1, False)), 30),
    "chat": Workload((Row("ms_at_end", "ms a turn at turn 1,000", 15, False),), 15),
    "durable": Workload((Row("per_s", "steps a second", 3), Row("mb", "MB for 1,000 steps", None, False))),
    "durable_many": Workload((Row("per_s", "steps a second, 100 runs", 15),)),
    "durable_model": Workload((Row("per_s", "model turns a second", None), Row("mb", "MB for 1,000", None, False))),
    "durable_model_many": Workload((Row("per_s", "model turns a second, 100 runs", None),)),
    "postgres": Workload((Row("per_s", "runs a second, 300 in flight", 6),), 90),
    "postgres_budget": Workload((Row("per_s", "the same, under one named budget", None),), 90),
    "postgres_two_nodes": Workload((Row("per_s", "the same, on two nodes with 300 each", None),)),
    "postgres_queue": Workload(
        (Row("per_s", "queued runs a second", 3), Row("start_ms", "ms from enqueue to start", None, False)), 120
    ),
    "imports": Workload((Row("import_ms", "ms to import", 1, False), Row("mb", "MB installed", 1, False))),
}

LOCAL = ("ask", "tell", "publish", "idle")
ACTORS = (*LOCAL, "remote")
AGENTS = ("handoff", "handoff_openai", "concurrent", "chat", "imports")
DURABLE = ("durable", "durable_many", "durable_model", "durable_model_many")
BARE_STEPS = {"durable_model": "durable", "durable_model_many": "durable_many", "postgres_budget": "postgres"}
"""Where Covey also calls a model or keeps a budget, the peers still record bare steps."""
POSTGRES = ("postgres_openai", "postgres", "postgres_budget")
FLOOR = ("ask", "tell", "remote", "durable", "durable_many")
COVEY_STATEMENT = "from covey import Agent, Runtime, Swarm, tool"

PEERS = {
    "pykka": Peer(("pykka==4.5.0",), LOCAL),
    "xoscar": Peer(("xoscar==0.12.2",), ACTORS),
    "autogen_core": Peer(("autogen-core==0.7.5",), ACTORS, ("autogen-ext[grpc]==0.7.5",)),
    "langgraph": Peer(
        ("langgraph==1.3.6",),
        AGENTS + DURABLE + POSTGRES,
        (
            "langgraph-checkpoint-sqlite==3.2.0",
            "langchain-openai==1.8.11",
            "langgraph-checkpoint-postgres==3.3.1",
            "psycopg[binary]",
        ),
        "from langgraph.graph import StateGraph; from langgraph.prebuilt import ToolNode",
    ),
    "openai_agents": Peer(("openai-agents==0.30.0",), AGENTS, (), "from agents import Agent, Runner, function_tool"),
    "autogen_agentchat": Peer(
        ("autogen-agentchat==0.7.5",),
        AGENTS,
        ("autogen-ext[openai]==0.7.5",),
        "from autogen_agentchat.agents import AssistantAgent; from autogen_agentchat.teams import Swarm",
    ),
    "agent_framework": Peer(
        ("agent-framework-core==1.26.0", "agent-framework-orchestrations==1.4.2"),
        AGENTS,
        ("agent-framework-openai==1.18.2",),
        "from agent_framework import Agent, tool; from agent_framework.orchestrations import HandoffBuilder",
    ),
    "pydantic_ai": Peer(
        ("pydantic-ai-slim==2.85.0",), AGENTS, ("pydantic-ai-slim[openai]",), "from pydantic_ai import Agent"
    ),
    "ag2": Peer(("ag2==1.2.1",), AGENTS, ("ag2[openai]",), "from ag2 import Agent; from ag2.network import Hub"),
    "dbos": Peer(("dbos==3.9.0",), (*DURABLE, *POSTGRES, "postgres_queue"), ("openai",)),
}

# Checks of Covey alone, each with the commands of covey_scale.py that make it up.
SCALE = {
    "many_actors": ["actors"],
    "many_messages": ["messages"],
    "many_runs": ["runs"],
    "many_at_once": [f"concurrent {n}" for n in (1000, 3000, 10000)],
    "many_in_step": [f"in_step {n}{threshold}" for threshold in ("", " 100000") for n in (1000, 10000)],
    "long_chat": ["chat"],
    "long_journal": ["journal 1000", "journal 10000"],
    "many_waiting": ["waiting"],
    "long_map": ["mapped"],
}

# What ten times the work costs, each with the commands of covey_growth.py that make it up.
GROWTH = {
    "growing_context": [
        f"updates_{shape}" for shape in ("list", "nested", "text", "keys", "dicts", "models", "in_calls")
    ],
    "growing_conversation": ["messages", "messages_summarized", "messages_with_updates"],
    "growing_queue": ["queued"],
    "growing_unfit": ["unfit"],
}
GROWTH_SIZES = (100, 1000)
GROWTH_TARGET = 15
"""How many times the CPU time, the disk and the memory of the smaller size the larger may take."""
