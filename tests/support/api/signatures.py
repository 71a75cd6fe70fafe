"""Types and signatures as the API reference shows them."""

import ast
import inspect
import re
from functools import cache
from pathlib import Path

import griffe

import covey

WIDTH = 88
SHOWN_AS = dict.fromkeys(["Addressable", "Definition", "Hostable", "Participant", "Startable"], "Member") | {
    "HistoryPolicy": "LastTokens | Summarize",
    "Subscriber": "AgentRef",
    "Transcript": "Sequence[Message]",
    "_Decorator": "Callable[..., Workflow]",
}
"""Private bases and protocols, and the public types that users know them as."""


@cache
def package():
    folder = Path(covey.__file__).parents[1]
    return griffe.load("covey", search_paths=[folder], allow_inspection=False)


def find(path):
    """What a dotted path in Covey names, with imports followed, or None."""
    try:
        found = package()[path.removeprefix("covey.")]
        return found.final_target if found.is_alias else found
    except (KeyError, ValueError, griffe.AliasResolutionError):
        return None


def source_of(value):
    return find(f"{value.__module__}.{value.__qualname__}")


def member(cls, name):
    """The definition that a class has or inherits."""
    owners = (source_of(owner) for owner in cls.__mro__ if owner.__module__.startswith("covey"))
    return next((owner.members[name] for owner in owners if name in owner.members), None)


def written(annotation):
    """A type as text. A private alias, such as `Duration`, is replaced by what it stands for."""
    if not isinstance(annotation, griffe.Expr):
        return double_quoted(annotation or "")
    if alias := alias_of(annotation):
        return written(alias)
    if isinstance(annotation, griffe.ExprName):
        return SHOWN_AS.get(annotation.name, annotation.name.lstrip("_"))
    if isinstance(annotation, griffe.ExprAttribute):
        return str(annotation)
    if isinstance(annotation, griffe.ExprSubscript) and annotation.canonical_name == "Annotated":
        return written(annotation.slice.elements[0])
    return "".join(written(part) for part in annotation.iterate(flat=False))


def double_quoted(text):
    return text if '"' in text else text.replace("'", '"')


def alias_of(annotation):
    found = isinstance(annotation, griffe.ExprName | griffe.ExprSubscript) and find(annotation.canonical_path)
    if not (found and found.is_attribute):
        return None
    if isinstance(found.value, str) and str(found.annotation) == "TypeAlias":
        return griffe.get_expression(ast.parse(found.value, mode="eval").body, found.parent, parse_strings=True)
    return found.value if isinstance(found.value, griffe.ExprBinOp | griffe.ExprSubscript) else None


def either(annotations):
    """The union of several types, without repeats and with None last."""
    parts = dict.fromkeys(written(part) for each in annotations if each for part in alternatives(each))
    return " | ".join(sorted(parts, key=lambda part: part == "None"))


def alternatives(annotation):
    if isinstance(annotation, griffe.ExprBinOp):
        return [*alternatives(annotation.left), *alternatives(annotation.right)]
    return alternatives(alias) if (alias := alias_of(annotation)) else [annotation]


def default_of(parameter, source):
    """The value if it is plain, so that a constant is shown by its value. Otherwise, how the source writes it."""
    value = parameter.default
    if isinstance(value, bool | int | float | str | tuple | None) and len(repr(value)) < 50 and "<" not in repr(value):
        return double_quoted(repr(value))
    if factory := re.search(r"default_factory=(\w+)[,)]", str(source)):
        return {"dict": "{}", "list": "[]"}.get(factory[1], "..." if factory[1][0] == "_" else f"{factory[1]}()")
    return "..." if re.search(r"\b(_\w|[A-Z_]{3,}\b|[fF]ield\(|lambda)", str(source)) else double_quoted(str(source))


def options_of(function):
    """The TypedDict in a function's `**options: Unpack[...]`."""
    for parameter in function.parameters:
        if getattr(parameter.annotation, "canonical_name", "") == "Unpack":
            return find(parameter.annotation.slice.canonical_path)


def parameters(value, function):
    """Each parameter as text. `function` is None for the generated constructor of a dataclass or a Pydantic model."""
    shown = [each for each in inspect.signature(value).parameters.values() if each.name[0] != "_"]
    for before, each, after in zip([None, *shown], shown, [*shown[1:], None], strict=False):
        if each.name in ("self", "cls") and not before and each.annotation is each.empty:
            continue
        if function:
            annotation, default = declared(function, each.name), function.parameters[each.name].default
        else:
            field = member(value, each.name)
            annotation, default = (written(field.annotation), field.value) if field else ("", None)
        if each.kind == each.KEYWORD_ONLY and (not before or before.kind < each.VAR_POSITIONAL):
            yield "*"
        text = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "") + each.name
        text += f": {annotation}" if annotation and not annotation.startswith("Unpack") else ""
        yield text + (f" = {default_of(each, default)}" if each.default is not each.empty else "")
        if each.kind == each.POSITIONAL_ONLY and (not after or after.kind != each.kind):
            yield "/"


def declared(function, name):
    """A parameter's type. Overloads are merged into one signature: they give the types that it leaves as `Any`."""
    annotation = function.parameters[name].annotation
    overloads = [each.parameters[name].annotation for each in function.overloads or () if name in each.parameters]
    is_vague = str(annotation) == "Any" and overloads and "Any" not in map(str, overloads)
    optional = ["None"] if function.parameters[name].default == "None" else []
    return either(overloads + optional if is_vague else [annotation])


def stub(start, listed, end, indent=""):
    line = f"{indent}{start}({', '.join(listed)}){end}"
    if len(line) <= WIDTH:
        return line
    return "\n".join(indent + each for each in [f"{start}(", *(f"    {each}," for each in listed), f"){end}"])


def function_signature(value, function):
    variants = function.overloads or [function]
    returns = either(each.returns for each in variants).removesuffix(" | Any")
    is_async = all("async" in each.labels for each in variants)
    if awaited := re.fullmatch(r"Coroutine\[Any, Any, (.*)\]", returns):
        returns, is_async = awaited[1], True
    decorators = "".join(f"@{each}\n" for each in ("classmethod", "staticmethod") if each in function.labels)
    start = f"{'async ' * is_async}def {function.name}"
    return decorators + stub(start, list(parameters(value, function)), f" -> {returns}: ...")


def constructor(cls):
    """The `__init__` that is written in the source, or None if it is generated."""
    found = member(cls, "__init__")
    return found if found and found.lineno else None


def class_signature(cls):
    listed = list(parameters(cls, constructor(cls)))
    if listed:
        return f"class {cls.__name__}:\n" + stub("def __init__", ["self", *listed], ": ...", "    ")
