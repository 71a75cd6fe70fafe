"""How the parts of a member are written: its models, tools, budget and the rest."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from yaml import Node

from covey.agents.calls._history import Filter, LastTokens, Summarize
from covey.agents.captain._bank import AgentBank
from covey.agents.captain._observer import Observer
from covey.agents.captain._plan import Plan, Role, Step, WrittenTool
from covey.agents.code._choice import resolve_sandbox
from covey.agents.core._budget import DEFAULTS, Budget
from covey.agents.engine._guards import Guards
from covey.agents.engine._handoff import Handoff
from covey.agents.files._codecs import Bool, Codec, Imported, ListOf, MapOf, Null, Number, OneOf, Text
from covey.agents.files._imports import path_of
from covey.agents.files._reader import Reader
from covey.agents.files._record import Record
from covey.agents.members._member import Member
from covey.agents.models._local_embedder import LocalEmbedder
from covey.agents.models._openai_embedder import OpenAIEmbedder
from covey.agents.teams._until import Until
from covey.agents.tools._tool import Tool, as_tool, tool

TEXT, INT, NUMBER, BOOL, NULL = Text(), Number(whole=True), Number(), Bool(), Null()
NAMES, CODE, OBJECT = ListOf(TEXT), Imported(bare=True), Imported(bare=False)
CHECKS, TEXT_OR_CODE = ListOf(CODE), OneOf(TEXT, OBJECT)

MEMBER = OneOf(name="member", what="an agent or a team")
DATA = OneOf(NULL, BOOL, NUMBER, TEXT, name="data", what="plain data")
DATA.codecs += [ListOf(DATA), MapOf(DATA)]
MODEL = OneOf(TEXT, ListOf(TEXT_OR_CODE), OBJECT, name="model")

BUDGET = OneOf(name="budget", what="a budget")
_LIMITS: dict[str, Codec] = {name: OneOf(NUMBER if name in ("usd", "seconds") else INT, NULL) for name in DEFAULTS}
BUDGET.codecs.append(
    Record(
        "a budget",
        Budget,
        _LIMITS | {"name": TEXT, "per": Text("hour", "day", "month"), "within": BUDGET},
        get=lambda budget: dict.fromkeys(DEFAULTS, ...) | budget.given,
    )
)
_GUARDS = {"input": CHECKS, "output": CHECKS, "tool": CHECKS, "approve_after_untrusted": BOOL, "retries": INT}
GUARDS = OneOf(Record("guards", Guards, _GUARDS), name="guards")
HANDOFF = OneOf(
    TEXT,
    Record(
        "a handoff",
        Handoff,
        {"to": TEXT, "when": CODE, "name": TEXT, "description": TEXT, "input": CODE, "on_handoff": CODE},
    ),
)


class _History(OneOf):
    def write(self, value: Any, written: dict[int, Any]) -> Any:
        return super().write(value.select if isinstance(value, Filter) else value, written)


HISTORY = _History(
    Record("a window", LastTokens, {"last_tokens": INT}, get=lambda h: {"last_tokens": h.tokens}, marker="last_tokens"),
    Record(
        "a summary",
        Summarize,
        {"summarize": INT, "keep": INT, "model": MODEL, "instructions": TEXT, "max_tokens": INT},
        make=lambda tokens, **options: Summarize(tokens, **options),  # has no defaults, so a saved file states them
        get=lambda summary: {"summarize": summary.tokens},
        marker="summarize",
    ),
    CODE,
    name="history",
    what="{last_tokens: N}, {summarize: N} or an import path",
)


class _Until(OneOf):
    def write(self, value: Any, written: dict[int, Any]) -> Any:
        if isinstance(value, Until) and not value.needs_all:
            value = value.conditions[0] if len(value.conditions) == 1 else value.conditions
            return self.write(value, written)
        return super().write(value, written)


def _all_of(conditions: list[Any]) -> Until:
    every = Until(*conditions)
    every.needs_all = True
    return every


class _AnyOf(ListOf):
    def value(self, node: Node, reader: Reader) -> Any:
        conditions = super().value(node, reader)
        return Until(*conditions) if reader.building and conditions and all(conditions) else conditions


UNTIL = _Until(INT, TEXT, name="until", what="a phrase, a number of turns, a list, {all: [...]} or an import")
UNTIL.codecs += [
    _AnyOf(UNTIL),
    Record("conditions", Until, {"all": ListOf(UNTIL)}, _all_of, lambda u: {"all": u.conditions}, marker="all"),
    OBJECT,
]

_TOOL_OPTIONS: dict[str, Codec] = {
    "name": TEXT,
    "description": TEXT,
    "approval": OneOf(BOOL, CODE),
    "idempotent": BOOL,
    "timeout": OneOf(NUMBER, NULL),
    "untrusted": BOOL,
    "retries": INT,
    "final": BOOL,
    "cost": OneOf(NUMBER, NULL),
}


def _changes(changed: Tool, base: Tool) -> dict[str, Any]:
    """The options in which `changed` differs from `base`."""
    new, old = (
        {**vars(each), "description": each.schema.description, "cost": each.cost and float(each.cost)}
        for each in (changed, base)
    )
    return {name: new[name] for name in _TOOL_OPTIONS if new[name] != old[name]}


class _Tool(OneOf):
    def write(self, value: Any, written: dict[int, Any]) -> Any:
        if not isinstance(value, Tool):
            return CODE.write(value, written)
        data: dict[str, Any]
        owner = getattr(value.function, "delegate", None) or getattr(value.function, "__self__", None)
        if isinstance(owner, Member) and value.function.__name__ in ("ask", "_run_code"):
            data, base = {"agent": MEMBER.write(owner, written)}, owner.as_tool()
            if budget := inspect.getclosurevars(value.function).nonlocals.get("budget"):
                data["budget"] = BUDGET.write(budget, written)
        elif path := path_of(value):
            return path
        else:
            data, base = {"import": CODE.write(value.function, written)}, as_tool(value.function)
        data |= {name: _TOOL_OPTIONS[name].write(option, written) for name, option in _changes(value, base).items()}
        return data["import"] if data.keys() == {"import"} else data


TOOL = _Tool(
    CODE,
    Record("a tool", Tool, {"import": CODE, **_TOOL_OPTIONS}, make=tool, marker="import"),
    Record(
        "a tool",
        Tool,
        {"agent": MEMBER, "budget": BUDGET, **_TOOL_OPTIONS},
        make=lambda agent, **options: agent.as_tool(**options),
        marker="agent",
    ),
    name="tool",
    what="a tool: module:name, {import: module:name} or {agent: ...}",
)


class _Embedder(OneOf):
    def write(self, value: Any, written: dict[int, Any]) -> Any:
        if type(value) is LocalEmbedder:
            return f"local:{value.name}"
        if type(value) is OpenAIEmbedder and _settings(value) == _settings(OpenAIEmbedder(value.name)):
            return f"openai:{value.name}"
        return OBJECT.write(value, written)


def _settings(holder: object) -> Mapping[str, Any]:
    return {name: getattr(value, "__dict__", value) for name, value in vars(holder).items()}


class _Sandbox(OneOf):
    def value(self, node: Node, reader: Reader) -> Any:
        if node.value == "subprocess":
            reader.ask_trust(node, "run code with no sandbox")
        return super().value(node, reader)

    def write(self, value: Any, written: dict[int, Any]) -> Any:
        return next((name for name, each in SANDBOXES.items() if each == value), None) or OBJECT.write(value, written)


class _Folder(OneOf):
    def value(self, node: Node, reader: Reader) -> Any:
        if not TEXT.takes(node):
            return super().value(node, reader)
        try:
            folder = (reader.path.parent / Path(node.value).expanduser()).resolve()
        except (RuntimeError, ValueError) as error:
            raise reader.error(node, f"This is not a folder that can be used: {error}") from None
        reader.ask_trust(node, f"let code write in {folder}")
        return folder

    def write(self, value: Any, written: dict[int, Any]) -> Any:
        return OBJECT.write(value, written) if callable(value) else str(value)


SANDBOXES = {name: resolve_sandbox(name) for name in ("auto", "bubblewrap", "docker", "podman", "subprocess")}
EMBEDDER, FOLDER, SANDBOX = _Embedder(TEXT, OBJECT), _Folder(TEXT, OBJECT), _Sandbox(Text(*SANDBOXES), OBJECT)

_ROLE: dict[str, Codec] = {
    "name": TEXT,
    "description": TEXT,
    "instructions": TEXT,
    "tools": NAMES,
    "examples": ListOf(TEXT),
    "reason": TEXT,
    "model": TEXT,
    "member": BOOL,
}
ROLE = OneOf(Record("a role", Role, _ROLE), name="role")
_STEP = Record("a step", Step, {"id": TEXT, "role": TEXT, "task": TEXT, "needs": NAMES, "tools": NAMES})
_NEW_TOOL = Record("a new tool", WrittenTool, {"name": TEXT, "description": TEXT, "code": TEXT})
_PLAN: dict[str, Codec] = {"roles": ListOf(ROLE), "steps": ListOf(_STEP), "new_tools": ListOf(_NEW_TOOL)}
PLAN = Record("a plan", Plan, _PLAN)
BANK = Record("a bank", AgentBank, {"name": TEXT, "embedder": EMBEDDER, "fit": NUMBER})
_OBSERVER = {"plan": CHECKS, "calls": CHECKS, "results": CHECKS, "policy": TEXT, "when": CODE, "model": MODEL}
OBSERVER = Record("an observer", Observer, _OBSERVER)

NAMED = (MEMBER, DATA, MODEL, BUDGET, GUARDS, HISTORY, UNTIL, TOOL, ROLE)
