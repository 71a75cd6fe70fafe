"""The pages of the API reference, as Markdown."""

import inspect
import re
from functools import cache
from itertools import groupby

import griffe

from covey import Actor, Event, Runtime, tool
from covey.agents.hosting._host import host
from covey.agents.messaging._ref import RefOptions
from covey.runtime.actors._system import System
from support.api.signatures import (
    class_signature,
    constructor,
    either,
    find,
    function_signature,
    member,
    options_of,
    parameters,
    source_of,
)
from support.api.topics import CLASSIC, TOPICS
from support.interface import REACHED, attributes, exported, is_built_by_users, name_of
from support.manual import DOCS, anchor

FOLDER = DOCS / "api"
INTRODUCTION = """\
# API reference

These pages give the signature and the docstring of every public name. To learn how the parts fit together, start from
the [manual](../README.md). [Compatibility](../compatibility.md) says what later releases keep.

Import a name from the module in its heading, as in `from covey import Agent` or `from covey.memory import Memory`. A
class that is shown without a constructor takes no arguments, or is one that Covey builds and hands to you. A default
of `...` is one that Covey supplies. Type names such as `Output` and `T` are type variables. A `Task` is text, a
Pydantic model, a dataclass, a `Message`, or a list of text and `Media`. Overloads are merged into one signature.

The pages are [generated from the source](../contributing.md#change-the-manual), so edit a docstring to change them."""
PASSED_ON = {
    Runtime.host: {"For an `Actor` class": (System.host, 1), "For an agent or a team": (host, 2)},
    Actor: {"In the `class` statement of a subclass": (Actor.__init_subclass__, 0)},
}
"""Keyword arguments that another function declares, and how many parameters come before them there."""


def heading(name):
    if name in REACHED:
        return f"`{REACHED[name].__name__}`, the type of `{name.removeprefix('covey.')}`"
    return f"`{name}` (function)" if inspect.isfunction(exported()[name]) else f"`{name}`"


@cache
def address(name):
    return next(f"{topic.page}.md#{anchor(heading(name))}" for topic in TOPICS if name in topic.names)


def link(name):
    return f"[`{REACHED[name].__name__ if name in REACHED else name.rpartition('.')[2]}`]({address(name)})"


def quoted(names):
    return ", ".join(f"`{name}`" for name in names)


def code(text):
    return f"```python\n{text}\n```"


def item(label, text=""):
    return f"- {label}" + (": " + re.sub(r"\n(?=.)", "\n    ", text) if text else "")


def prose(definition):
    """A docstring, with its Google-style sections as lists."""
    if not (definition and definition.docstring):
        return
    for section in definition.docstring.parse("google", warnings=False, returns_multiple_items=False):
        title = section.title or section.kind.value.capitalize().replace("Parameters", "Arguments")
        if isinstance(section, griffe.DocstringSectionText):
            yield section.value
        elif isinstance(section, griffe.DocstringSectionAdmonition):
            is_code = section.value.kind == "example" and "```" not in section.value.contents
            yield from (f"{title}:", code(section.value.contents) if is_code else section.value.contents)
        elif isinstance(section, griffe.DocstringSectionReturns | griffe.DocstringSectionYields):
            yield f"{title}: {section.value[0].description}"
        elif isinstance(section, griffe.DocstringSectionExamples):
            yield from (f"{title}:", *(text for _, text in section.value))
        else:
            yield f"{title}:"
            yield "\n".join(
                item(f"`{getattr(each, 'name', each.annotation)}`", each.description) for each in section.value
            )


def attribute(name, definition):
    kind = definition and either([definition.annotation])
    if (
        definition
        and not kind
        and str(definition.value) == name
        and (init := definition.parent.members.get("__init__"))
    ):
        kind = name in init.parameters and either([init.parameters[name].annotation])
    return item(f"`{name}: {kind}`" if kind else f"`{name}`", "\n\n".join(prose(definition)))


def keys(options):
    """The keys of a TypedDict, its inherited ones last."""
    return {name: key for each in [options, *options.mro()] for name, key in each.members.items()}


def options(typed_dict, shown, here):
    """`**options`, in full where they are first taken and as a link to that afterwards."""
    if typed_dict is None:
        return
    new = {name: key for name, key in keys(typed_dict).items() if shown.setdefault(key.path, here) == here}
    old = [(shown[key.path], name) for name, key in keys(typed_dict).items() if name not in new]
    if new:
        yield "The keyword options are:"
        yield "\n".join(attribute(name, key) for name, key in new.items())
    for place, group in groupby(old, key=lambda pair: pair[0]):
        yield f"It {'also ' * bool(new)}takes these keyword options of {place}: {quoted(name for _, name in group)}."


def passed_on(value):
    for case, (function, skip) in PASSED_ON.get(value, {}).items():
        listed = [each for each in parameters(function, source_of(function)) if each[0] != "*"][skip:]
        yield from (f"{case}, the keyword options are:", "\n".join(item(f"`{each}`") for each in listed))


def show_function(value, function, shown, here):
    signature = function_signature(value, function)
    if value is Runtime.ref:  # Its layer cannot name the types of agents.
        signature = signature.replace("Member[R]", "Member[Output]").replace("| R:", "| AgentRef[Output]:")
    yield code(signature)
    yield from prose(function)
    yield from options(source_of(RefOptions) if value is Runtime.ref else options_of(function), shown, here)
    yield from passed_on(value)


def own_members(cls, bases):
    """What a class promises, in the order of the source, without what the page of a public base already says."""
    lines = set(attributes(cls)).difference(*map(attributes, bases))
    own = {name: member(cls, name) for name in sorted({re.match(r"\.(\w+)", line)[1] for line in lines})}
    return dict(sorted(own.items(), key=lambda pair: (pair[1].parent.path, pair[1].lineno) if pair[1] else ("", 0)))


def show_class(name, cls, shown):
    bases = [base for base in cls.__mro__[1:] if name_of(base)]
    signature = is_built_by_users(cls) and class_signature(cls)
    if signature:
        yield code(signature)
    yield from prose(source_of(cls))
    if signature and (init := constructor(cls)):
        yield from prose(init)
        yield from options(options_of(init), shown, link(name))
    yield from passed_on(cls)
    parents = [link(name_of(base)) for base in bases]
    parents += [f"`{base.__name__}`" for base in cls.__bases__ if base.__module__ == "builtins" and base is not object]
    facts = [f"It inherits from {' and '.join(parents)}."] * bool(parents)
    facts += [f'Its `type` is `"{cls.type}"`.'] if issubclass(cls, Event) else []
    members = own_members(cls, bases)
    methods = {key: each for key, each in members.items() if each and each.is_function}
    fields = {key: each for key, each in members.items() if key not in methods}
    arguments = inspect.signature(cls).parameters if signature else ()
    are_arguments = all(key in arguments and not (each and each.docstring) for key, each in fields.items())
    if fields and are_arguments:
        facts.append(f"These arguments are also attributes: {quoted(key for key in arguments if key in fields)}.")
    yield " ".join(facts)
    if not are_arguments:
        yield from ("Attributes:", "\n".join(attribute(key, each) for key, each in fields.items()))
    for key, method in methods.items():
        title = f"`{cls.__name__}.{key}`"
        yield f"### {title}"
        here = f"[{title}]({address(name).partition('#')[0]}#{anchor(title)})"
        yield from show_function(getattr(cls, key), method, shown, here)


def show(name, shown):
    value = exported()[name]
    yield f"## {heading(name)}"
    if name_of(value) != name:
        yield f"The same as {link(name_of(value))}."
    elif inspect.isclass(value):
        yield from show_class(name, value, shown)
    elif inspect.isfunction(value):
        yield from show_function(value, source_of(value), shown, link(name))
    elif (definition := find(name)).is_attribute:
        yield from (code(f"{definition.name} = {either([definition.value])}"), *prose(definition))
    else:
        yield f"A ready-made {link(name_of(type(value)))}. Its description, which the model reads, is:"
        yield from (re.sub(r"(?m)^", "> ", each) for each in prose(definition))


def topic_page(topic, shown):
    yield f"# API: {topic.title}"
    if topic.guides:
        guides = (f"[{page.replace('-', ' ')}](../{page}.md)" for page in topic.guides.split())
        yield f"In the manual: {', '.join(guides)}."
    yield "On this page: " + ", ".join(map(link, topic.names)) + "."
    for name in topic.names:
        yield from show(name, shown)


def classic_page():
    yield "# API: Classic AutoGen"
    yield "AutoGen documents these names. [Classic AutoGen programs](../classic.md) says where Covey's differ."
    for module, names in groupby(CLASSIC, key=lambda name: name.rpartition(".")[0]):
        yield from (f"## `{module}`", quoted(name.rpartition(".")[2] for name in names))


def index():
    rows = [
        f"| [{topic.title}]({topic.page}.md) | {', '.join(link(name) for name in topic.names if name not in REACHED)} |"
        for topic in TOPICS
    ]
    yield INTRODUCTION
    yield "\n".join(["| page | names |", "|---|---|", *rows, "| [Classic AutoGen](classic.md) | `covey.classic` |"])


def pages():
    """The text of each page, by its file name."""
    shown = {key.path: link("covey.tool") for key in keys(options_of(source_of(tool))).values()}
    parts = {"README": index(), **{topic.page: topic_page(topic, shown) for topic in TOPICS}, "classic": classic_page()}
    return {f"{page}.md": "\n\n".join(filter(None, blocks)) + "\n" for page, blocks in parts.items()}
