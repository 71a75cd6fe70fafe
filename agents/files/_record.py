"""The form of an object that is written as its constructor's keyword arguments."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError
from yaml import MappingNode, Node, SequenceNode

from covey.agents.files._errors import Unsavable
from covey.agents.files._forms import Form, Schema
from covey.agents.files._reading import Reading, is_null
from covey.runtime._errors import did_you_mean


@dataclass(eq=False)
class Record(Form):
    """An object of class `kind`, whose `fields` are the keyword arguments of `make` and, but for `get`, attributes."""

    what: str
    kind: type
    fields: Mapping[str, Form]
    required: tuple[str, ...] = ()
    make: Callable[..., Any] | None = None
    get: Callable[[Any], Mapping[str, Any]] | None = None
    marker: str = ""
    """A key that tells it from other records in the same place."""
    constant: Mapping[str, str] = field(default_factory=dict)

    def takes(self, node: Node) -> bool:
        return isinstance(node, MappingNode) and (not self.marker or any(self.marker == k.value for k, _ in node.value))

    def value(self, node: Node, reading: Reading) -> Any:
        entries, arguments = reading.entries(node, self.what), {}
        for name, (key, value) in entries.items():
            if name not in self.fields and name not in self.constant:
                known = f"It has: {', '.join(self.fields)}.{did_you_mean(name, self.fields)}"
                raise reading.error(key, f'There is no "{name:.60}" in {self.what}. {known}')
            # A key with nothing after it is one that was left out, but an explicit null can lift a limit.
            if (form := self.fields.get(name)) and not (is_null(value) and not (value.value and form.takes(value))):
                arguments[name] = form.read(value, reading)
        if missing := [name for name in self.required if name not in arguments]:
            raise reading.error(node, f'This is {self.what} with no "{missing[0]}". Add one.')
        if not reading.building:
            return None
        try:
            return (self.make or self.kind)(**arguments)
        except ValidationError as error:
            name, problem = str(error.errors()[0]["loc"][0]), error.errors()[0]["msg"]
            raise reading.error(entries[name][0] if name in entries else node, f"{name}: {problem}.") from None
        except (ValueError, TypeError) as error:
            raise reading.error(_blamed(node, str(error)), str(error)) from None

    def holds(self, value: Any) -> bool:
        return type(value) is self.kind

    def write(self, value: Any, written: dict[int, Any]) -> Any:
        defaults = {name: each.default for name, each in inspect.signature(self.make or self.kind).parameters.items()}
        special, data = self.get(value) if self.get else {}, dict(self.constant)
        for name, form in self.fields.items():
            item, default = special[name] if name in special else getattr(value, name), defaults.get(name)
            if name in self.required or not _goes_without_saying(item, default, name in defaults):
                try:
                    data[name] = form.write(item, written)
                except Unsavable as error:
                    owner = f' of "{value.name}"' if self.constant else ""
                    raise Unsavable(f"{name}{owner}: {error}") from None
        return data

    def schema(self) -> Schema:
        properties = {name: {"const": value} for name, value in self.constant.items()}
        properties |= {name: form.schema() for name, form in self.fields.items()}
        required = [*(name for name, value in self.constant.items() if value != "agent"), *self.required]
        return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def _goes_without_saying(value: Any, default: Any, has_default: bool) -> bool:
    if value is ... or (type(value) is type(default) and value == default):
        return True
    # An empty list is not the same as None: open_tools=[] allows nothing, and None allows much.
    empty = isinstance(value, str | list | tuple | dict) and not value
    return empty and (not has_default or default in ((), "") or isinstance(value, dict))


def _blamed(node: Node, message: str) -> Node:
    """The part of `node` that an error from a constructor is about, as far as its words tell."""
    suspect = re.search(r'"([^"]+)"(?:, which| is not among)', message)
    key = re.search(r"(\w+)=", message)
    queue = [node]
    for each in queue:
        if isinstance(each, MappingNode):
            if not suspect and key and (named := [k for k, _ in each.value if k.value == key[1]]):
                return named[0]  # type: ignore[no-any-return]
            queue += [part for pair in each.value for part in pair]
        elif isinstance(each, SequenceNode):
            queue += each.value
        elif suspect and each.value == suspect[1]:
            return each
    return node
