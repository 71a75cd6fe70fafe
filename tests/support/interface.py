"""The public interface as text, one line for each name, attribute, argument, command, flag and route.

What is in the snapshot is promised, and what is left out is not. After adding to the interface, run
`uv run python -m support.interface` in tests/ and commit the file that it writes.
"""

import ast
import inspect
import textwrap
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Unpack, get_args, get_origin

from cyclopts import App
from starlette.routing import Mount

from covey import Actor, Agent, AgentRef, Event, Member, Model, Runtime
from covey.agents.core._questions import Wait
from covey.agents.hosting import _host
from covey.agents.models._model import Schema
from covey.agents.teams._parallel import Branches
from covey.cli import COMMANDS
from covey.code import Sandbox
from covey.runtime.actors._system import System
from covey.server import Server
from covey.speech import Voice

SNAPSHOT = Path(__file__).parents[1] / "public_interface.txt"
MODULES = """
    captain classic classic.agentchat classic.agentchat.group classic.cache classic.code_utils classic.coding
    classic.events classic.graph_utils classic.io classic.tools code evals memory otel server speech testing
"""

OPERATORS = {"__aenter__", "__aiter__", "__and__", "__call__", "__enter__", "__or__"}
ONLY = {
    Member: "name description version run run_sync start stream enqueue resume map as_tool reply scores",
    Model: "name price provider min_tokens check close complete input_bound media_bound load",
    Sandbox: "check run engine env file_size image memory output processes readable",
}
"""These classes and their subclasses promise no other attribute: the rest is how they plug into the engine."""
INTERNAL = {
    "AgentBank": "embedder fit",
    "Budget": "given",
    "Call": "is_to",
    "ContextUpdated": "edits",
    "Critic": "model",
    "FileChanged": "edit",
    "Guards": "around",
    "Inspector": "runtime",
    "Judge": "agent",
    "KnowledgeBase": "embedder",
    "LastTokens": "model_specs tokens window",
    "Memory": "embedder",
    "ModelStarted": "receipt reserved",
    "Price": "worst",
    "QuestionAnswered": "sent",
    "QuestionAsked": "default",
    "RateLimit": "concurrency enter requests_per_minute tokens_per_minute",
    "ResponseCache": "get put",
    "Restart": "pause",
    "Role": "summary",
    "RunEnded": "kept tagged_output transcript",
    "RunResumed": "budget outline",
    "RunStarted": "budget context_class format had_deps hops member_budget outline replaced steps_aside streaming "
    "overrides passed_on queued traceparent uid",
    "Runtime": "lease service store system",
    "Schema": "size",
    "Server": "runtime team",
    "Speaker": "cost retries",
    "SignalReceived": "sent wait",
    "StepFailed": "raised",
    "Summarize": "instructions keep max_tokens model model_specs tokens window",
    "Tool": "bind context_type invoke parameter_names",
    "ToolFinished": "value",
    "ToolStarted": "receipt reserved",
    "Transcriber": "cost retries",
    "Until": "conditions holds needs_all",
    "Voice": "pause speaker threshold transcriber",
}
"""Attributes that only Covey itself uses. So does every event's `spent`, which is in the ledger's units."""
HANDED_OUT = """
    ActorRef Alarm Branches BudgetBalance Call Citation Comparison Context ConversationInfo Cost DeadLetter Erased
    AsyncRunResponse RunIterResponse RunResponse
    Background BackgroundTask Files
    AgentRef Execution Findings GroupBacklog Hit RunBacklog RunNotice StoredDeadLetter
    Instrumentation Member Metric Node Outcome Passage Question Relation Report Request Result Run RunInfo Sandbox
    Schedule Schema Shelf StepResult Subscription Sweep SyncReport Timer Tool Trial Variant Verdict Wait Workflow
    Alert Community RoleDrift
"""
"""Covey builds these, as it does events and errors, so their constructors are free to change."""
RAISED_BY_USERS = {"ModelError"}
REACHED = {"covey.Request.tools[0]": Schema, "covey.Parallel().run().output": Branches, "covey.WaitStarted.wait": Wait}
"""Values that programs are given, whose classes have no public name."""


@cache
def exported():
    modules = [import_module(name) for name in ("covey", *(f"covey.{each}" for each in MODULES.split()))]
    names = {f"{module.__name__}.{name}": getattr(module, name) for module in modules for name in module.__all__}
    return names | REACHED


def name_of(value):
    """The first name under which a value is exported, if it is."""
    return next((name for name, each in exported().items() if each is value), None)


def shown(default):
    if default is inspect.Parameter.empty:
        return ""
    plain = isinstance(default, bool | int | float | str | None) and len(repr(default)) < 50
    return f"={default!r}" if plain else "=..."


def unpacked(function, annotation):
    """The `Options` of `Unpack[Options]`, which may be written as text."""
    if isinstance(annotation, str):
        annotation = eval(annotation, (function.__init__ if inspect.isclass(function) else function).__globals__)
    return get_args(annotation)[0] if get_origin(annotation) is Unpack else None


def arguments(function, skip=0):
    """A line for each parameter, so that adding one only adds a line. `Unpack[Options]` counts as its keys."""
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for position, each in enumerate(parameters[skip:]):
        if each.kind == each.VAR_KEYWORD and (options := unpacked(function, each.annotation)):
            yield from (f"({key}=...)" for key in (get_origin(options) or options).__annotations__)
        elif each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield "(*)" if each.kind == each.VAR_POSITIONAL else "(**)"
        elif not each.name.startswith("_"):
            place = "" if each.kind == each.KEYWORD_ONLY else f"{position}: "
            yield f"({place}{each.name}{shown(each.default)})"


def call(function):
    yield " is async" if inspect.iscoroutinefunction(function) else ""
    yield from arguments(function)


@cache
def declared(cls):
    """The attributes in a class's own source, those that its methods set on `self` included."""
    if not cls.__module__.startswith("covey"):
        return set()
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(cls)))
    except OSError:  # It was made by a call of `type`.
        return set(vars(cls))
    stores = [node for node in ast.walk(tree) if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)]
    assigned = {node.attr for node in stores if ast.unparse(node.value) == "self"}
    return {*vars(cls), *inspect.get_annotations(cls), *assigned}


def promised(cls):
    names = {name for owner in cls.__mro__ for name in declared(owner) if name[0] != "_" or name in OPERATORS}
    for base, only in ONLY.items():
        if issubclass(cls, base):
            names &= set(only.split())
    names -= {name for owner in cls.__mro__ for name in INTERNAL.get(owner.__name__, "").split()}
    return names - {"model_config"} - ({"spent"} if issubclass(cls, Event) else set())


def attributes(cls):
    for name in promised(cls):
        value = getattr(cls, name, None)
        written = (inspect.isfunction(value) or inspect.ismethod(value)) and name not in OPERATORS
        yield from (f".{name}{line}" for line in (call(value) if written else [""]))


def is_built_by_users(cls):
    if issubclass(cls, BaseException | Event):
        return cls.__name__ in RAISED_BY_USERS
    return cls.__name__ not in HANDED_OUT.split()


def describe(cls):
    """What a class promises, leaving out what it shares with a public base."""
    bases = [base for base in cls.__mro__[1:] if name_of(base)]
    yield from set(attributes(cls)).difference(*map(attributes, bases))
    errors = [base for base in cls.__bases__ if base.__module__ == "builtins" and issubclass(base, Exception)]
    yield from (f" is a {base.__name__}" for base in bases + errors)
    if issubclass(cls, Event):
        yield f".type == {cls.type!r}"
    if is_built_by_users(cls):
        yield from arguments(cls)


def names():
    for name, value in exported().items():
        if name_of(value) != name:
            yield f"{name} is {name_of(value)}"
        elif inspect.isfunction(value):
            yield from (name + line for line in call(value))
        else:
            yield from (name + line for line in ["", *(describe(value) if inspect.isclass(value) else ())])
    yield from (f"class _(covey.Actor){line}" for line in arguments(Actor.__init_subclass__))
    yield from (f"covey.Runtime.host[Actor]{line}" for line in arguments(System.host, skip=1))
    yield from (f"covey.Runtime.host[Member]{line}" for line in arguments(_host.host, skip=2))
    yield from (f"covey.Runtime.ref[Member]{line}" for line in arguments(AgentRef, skip=3))


def commands(name, app):
    """A command's arguments as its parser takes them, which is not always as its function names them."""
    if app.default_command:
        yield name
        for argument in app.assemble_argument_collection():
            if argument.children or not argument.show:
                continue
            default = shown(argument.field_info.default)
            if argument.index is not None:
                yield f"{name} {argument.index}: {argument.field_info.name.upper()}{default}"
            yield from (f"{name} {flag}{default}" for flag in argument.names if flag.startswith("-"))
            yield from (f"{name} ${variable}" for variable in argument.parameter.env_var or ())
    for word in app:
        if not word.startswith("-"):
            yield from commands(f"{name} {word}", app[word])


def is_for_the_page(path):
    return path == "/" or path.startswith(("/assets/", "/v1/page/"))


def routes(prefix, mounted):
    for route in mounted:
        if isinstance(route, Mount):
            yield from routes(prefix + route.path, route.routes)
        elif not is_for_the_page(prefix + route.path):
            methods = getattr(route, "methods", {"WebSocket"}) - {"HEAD"}
            yield from (f"{method} {prefix}{route.path}" for method in methods)


@cache
def current():
    command = App(name="covey")
    for word, (target, _) in COMMANDS.items():
        command.command(f"covey.cli.{target}", name=word)
    server = Server(Agent("any"), Runtime(), voice=Voice())
    return sorted({*names(), *commands("$ covey", command), *routes("", server._app.routes)})


if __name__ == "__main__":
    SNAPSHOT.write_text("\n".join(current()) + "\n")
