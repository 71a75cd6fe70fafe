"""The public interface as text, one line for each name, argument, command and flag.

After adding to the interface, run `uv run python -m support.interface` in tests/ and commit the file that it writes.
"""

import dataclasses
import inspect
import re
from functools import cache
from importlib import import_module
from pathlib import Path

from covey import Event, Member, Model
from covey.agents._member import MemberOptions
from covey.agents.runs._options import RunOptions
from covey.agents.tools._tool import ToolOptions
from covey.cli import COMMANDS

SNAPSHOT = Path(__file__).parents[1] / "public_interface.txt"
MODULES = ["", ".captain", ".classic", ".code", ".demo", ".evals", ".memory", ".otel", ".server", ".speech", ".testing"]
MEMBER_METHODS = {"run", "run_sync", "start", "stream", "resume", "map", "as_tool", "reply", "scores"}
"""A member's other methods are how it plugs into the engine."""
ENGINE_ONLY = {
    *("Runtime.service", "Runtime.start_task", "Runtime.store", "Tool.bind", "Tool.invoke", "RateLimit.enter"),
    *("ResponseCache.get", "ResponseCache.put", "Guards.around", "LastTokens.window", "Summarize.window"),
}
MODEL_METHODS = {*vars(Model), "load"}


def arguments(name, function):
    """A line for each parameter, so that adding one only adds a line."""
    try:
        parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    except (TypeError, ValueError):
        return
    for position, each in enumerate(parameters):
        if each.name.startswith("_"):
            continue
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        place = f"{position}: " if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD) else ""
        plain = isinstance(each.default, bool | int | float | str | None) and len(repr(each.default)) < 50
        default = "" if each.default is each.empty else f"={each.default!r}" if plain else "=..."
        yield f"{name}({place}{stars}{each.name}{default})"


def members(name, cls):
    if dataclasses.is_dataclass(cls):
        yield from (f"{name}.{field.name}" for field in dataclasses.fields(cls) if not field.name.startswith("_"))
    for owner in cls.__mro__:
        if not owner.__module__.startswith("covey"):
            continue
        if owner is not cls and any(owner is value for value in exported().values()):
            yield f"{name} is a {owner.__name__}"
            continue
        for attribute, value in vars(owner).items():
            internal = (issubclass(cls, Member) and attribute not in MEMBER_METHODS) or (
                issubclass(cls, Model) and attribute not in MODEL_METHODS
            )
            if not attribute.startswith("_") and not internal and f"{cls.__name__}.{attribute}" not in ENGINE_ONLY:
                yield f"{name}.{attribute}"
                if inspect.isroutine(value):
                    yield from arguments(f"{name}.{attribute}", getattr(cls, attribute))


def flags(name, function):
    """A command's arguments. One whose default is a dataclass stands for a flag for each of its fields."""
    defaults = [each.default for each in inspect.signature(function).parameters.values()]
    for line, default in zip(arguments(name, function), defaults, strict=True):
        yield from flags(name, type(default)) if dataclasses.is_dataclass(default) else [line]


def commands(name, target):
    if inspect.isfunction(target):
        yield name
        yield from flags(name, target)
        return
    if target.default_command:
        yield from commands(name, target.default_command)
    for word in target:
        if not word.startswith("-"):
            yield from commands(f"{name} {word}", target[word])


@cache
def exported():
    modules = [import_module(f"covey{suffix}") for suffix in MODULES]
    return {f"{module.__name__}.{name}": getattr(module, name) for module in modules for name in module.__all__}


def lines():
    for name, value in exported().items():
        yield name
        if inspect.isclass(value):
            yield from members(name, value)
        if inspect.isfunction(value) or (inspect.isclass(value) and is_built_by_users(value)):
            yield from arguments(name, value)
    for options in (RunOptions, MemberOptions, ToolOptions):
        yield from (f"{options.__name__}: {name}" for name in options.__annotations__)
    for word, (target, _) in COMMANDS.items():
        module, _, name = target.partition(":")
        yield from commands(f"$ covey {word}", getattr(import_module(f"covey.cli.{module}"), name))
    for source in (Path(__file__).parents[2] / "app" / "server").glob("*.py"):
        for kind, path, method in re.findall(
            r'(\w*Route)\("([^"]+)", [\w.]+(?:, methods=\["(\w+))?', source.read_text()
        ):
            yield f"{kind} {method or 'GET'} {path}"


def is_built_by_users(cls):
    handed_out = {"ActorRef", "Context", "Result", "Run", "Shelf", "Subscription", "Timer", "Tool"}
    return cls.__name__ not in handed_out and not issubclass(cls, BaseException | Event)


def current():
    return sorted(set(lines()))


if __name__ == "__main__":
    SNAPSHOT.write_text("\n".join(current()) + "\n")
