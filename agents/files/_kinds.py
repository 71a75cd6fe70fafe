"""How each kind of member is written. A field is the keyword argument of the same name."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from yaml import MappingNode, Node

from covey.agents.captain._captain import Captain
from covey.agents.code._executor import CodeExecutor
from covey.agents.files import _parts as parts
from covey.agents.files._codecs import Codec, ListOf, MapOf, OneOf, Schema, Text
from covey.agents.files._parts import BOOL, CODE, INT, MEMBER, MODEL, NAMES, NULL, NUMBER, OBJECT, TEXT
from covey.agents.files._reader import Reader, described
from covey.agents.files._record import Record
from covey.agents.members._agent import Agent
from covey.agents.members._custom import CustomAgent
from covey.agents.members._human import Human
from covey.agents.members._member import Member
from covey.agents.members._remote import Remote
from covey.agents.members._router import Router
from covey.agents.teams._debate import Debate
from covey.agents.teams._group_chat import GroupChat
from covey.agents.teams._parallel import Parallel
from covey.agents.teams._pipeline import Pipeline
from covey.agents.teams._review import Mentorship, Review
from covey.agents.teams._swarm import Swarm
from covey.runtime._errors import did_you_mean

KINDS: dict[str, Record] = {}
_MEMBERS, _TOOLS = ListOf(MEMBER), ListOf(parts.TOOL)


def _kind(label: str, kind: type, get: Callable[[Any], Mapping[str, Any]] | None = None, /, **own: Codec) -> None:
    shared = {"budget": parts.BUDGET, "context_type": CODE, "guards": parts.GUARDS}
    fields = {"name": TEXT, "description": TEXT, "version": TEXT, **own, **shared}
    if "members" in fields:
        fields["members"] = fields.pop("members")  # the longest goes last
    what = f"{'an' if label == 'agent' else 'a'} {label}"
    KINDS[label] = Record(what, kind, fields, get=get, label=label)


def _of_agent(agent: Agent[Any]) -> dict[str, Any]:
    handoffs = [each.to if each._is_plain and not each.when else each for each in agent.handoffs]
    return {"tools": [*agent.tools, *agent.toolsets], "handoffs": handoffs, "output": agent.output_type}


def _of_captain(captain: Captain[Any]) -> dict[str, Any]:
    return {
        "tools": [*captain.tools, *captain.toolsets],
        "sandbox": captain.sandbox if captain.write_tools else None,
        "output": None if captain.output_type is str else captain.output_type,
    }


def _of_custom(agent: CustomAgent[Any]) -> dict[str, Any]:
    assert agent.function is not None
    annotated = CustomAgent(agent.name, agent.function).output_type
    return {"reply": agent.function, "output": None if agent.output_type == annotated else agent.output_type}


_kind(
    "agent",
    Agent,
    _of_agent,
    model=MODEL,
    instructions=parts.TEXT_OR_CODE,
    tools=_TOOLS,
    handoffs=ListOf(parts.HANDOFF),
    output=CODE,
    output_retries=INT,
    max_tokens=INT,
    history=parts.HISTORY,
    settings=MapOf(parts.DATA),
    middleware=ListOf(CODE),
)
_kind("custom", CustomAgent, _of_custom, reply=CODE, output=CODE)
KINDS["custom"].required += ("reply",)  # in Python a subclass can reply instead
_kind(
    "human",
    Human,
    when=Text("always", "end", "never"),
    ask=OneOf(Text("terminal"), CODE),
    deadline=NUMBER,
    default=TEXT,
)
_kind(
    "router",
    Router,
    routes=MapOf(NAMES),
    embedder=parts.EMBEDDER,
    model=MODEL,
    fallback=TEXT,
    threshold=NUMBER,
    margin=NUMBER,
    max_tokens=INT,
)
_kind(
    "code_executor",
    CodeExecutor,
    lambda executor: {"approval": executor.tools[0].approval},
    work_dir=parts.FOLDER,
    timeout=NUMBER,
    sandbox=parts.SANDBOX,
    approval=OneOf(BOOL, CODE),
)
_kind("remote", Remote, lambda remote: {"output": remote.output_type}, output=CODE)
_kind(
    "swarm",
    Swarm,
    lambda swarm: {"start": swarm._start_with},
    members=_MEMBERS,
    start=parts.TEXT_OR_CODE,
    after=parts.TEXT_OR_CODE,
    history=parts.HISTORY,
    sticky=BOOL,
)
_kind("pipeline", Pipeline, members=_MEMBERS, carry_task=BOOL)
_kind("parallel", Parallel, members=_MEMBERS, until=OneOf(Text("all", "first"), INT))
_kind(
    "group_chat",
    GroupChat,
    members=_MEMBERS,
    select=OneOf(Text("auto", "round_robin", "random", "human"), CODE),
    model=MODEL,
    instructions=TEXT,
    max_turns=OneOf(INT, NULL),
    until=parts.UNTIL,
    transitions=MapOf(NAMES),
    forbidden=MapOf(NAMES),
    present=CODE,
    recruit=CODE,
    summary=OneOf(BOOL, TEXT),
    max_tokens=INT,
)
_kind(
    "debate",
    Debate,
    lambda debate: {"members": debate.debaters},
    members=_MEMBERS,
    rounds=INT,
    judge=MEMBER,
    weights=MapOf(NUMBER),
    position=CODE,
)
_kind(
    "review",
    Review,
    lambda team: {"members": [team.writer, *team.critics], "check": team.checker},
    members=_MEMBERS,
    check=OneOf(MEMBER, CODE),
    verdict=CODE,
    rounds=INT,
)
_kind(
    "mentorship",
    Mentorship,
    lambda team: {"members": team.members[:2], "check": team.checker},
    members=_MEMBERS,
    check=OneOf(MEMBER, CODE),
    on_lesson=CODE,
)
_kind(
    "captain",
    Captain,
    _of_captain,
    model=MODEL,
    specialist_model=MODEL,
    specialist_models=ListOf(MODEL),
    instructions=TEXT,
    output=CODE,
    members=_MEMBERS,
    bank=parts.BANK,
    roles=ListOf(parts.ROLE),
    tools=_TOOLS,
    open_tools=NAMES,
    observer=parts.OBSERVER,
    approval=BOOL,
    write_tools=BOOL,
    sandbox=parts.SANDBOX,
    plan=parts.PLAN,
    max_steps=INT,
    step_budget=parts.BUDGET,
    retries=INT,
    revisions=INT,
    replans=INT,
    max_tokens=INT,
)


class _AnyMember(Codec):
    what, types = MEMBER.what, (Member,)

    def takes(self, node: Node) -> bool:
        return isinstance(node, MappingNode)

    def value(self, node: Node, reader: Reader) -> Any:
        if node not in reader.built:
            member = self._codec(node, reader).value(node, reader)
            if not reader.building:
                return None
            if not isinstance(member, Member):
                raise reader.error(node, f"This imports a {type(member).__name__}, not an agent or a team.")
            reader.built[node] = member
        return reader.built[node]

    def _codec(self, node: Node, reader: Reader) -> Codec:
        if OBJECT.takes(node):
            return OBJECT
        entries = reader.entries(node, self.what)
        if "kind" not in entries:
            if "members" in entries:
                raise reader.error(node, f'This has members but no "kind". The kinds are: {", ".join(KINDS)}.')
            return KINDS["agent"]
        kind = entries["kind"][1]
        word = re.sub(r"[\s_-]", "", kind.value.lower()) if isinstance(kind.value, str) else ""
        if (label := next((label for label in KINDS if label.replace("_", "") == word), None)) is None:
            known = f"The kinds are: {', '.join(KINDS)}.{did_you_mean(word[:60], KINDS)}"
            raise reader.error(kind, f"There is no kind {described(kind)}. {known}")
        return KINDS[label]

    def write(self, value: Any, written: dict[int, Any]) -> Any:
        if id(value) not in written:
            codec = next((record for record in KINDS.values() if record.holds(value)), OBJECT)
            written[id(value)] = codec.write(value, written)
        return written[id(value)]

    def schema(self) -> Schema:
        return {"anyOf": [*({"$ref": f"#/$defs/{label}"} for label in KINDS), OBJECT.schema()]}


MEMBER.codecs.append(_AnyMember())
