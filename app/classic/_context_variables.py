"""The variables that the agents of a group share, and the texts and expressions that read them."""

import ast
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from covey.runtime._errors import DefinitionError

_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|\$\{([^}]*)\}|!(?!=)|&&?|\|\|?""")
_WORDS = {"!": " not ", "&": " and ", "|": " or "}
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_ALLOWED = (ast.BoolOp, ast.boolop, ast.UnaryOp, ast.Not, ast.USub, ast.Compare, ast.Constant, ast.Load, *_COMPARISONS)


class ContextVariables(BaseModel):
    """Values by name, with the methods of a dictionary. No model sees them unless a prompt puts them in."""

    model_config = ConfigDict(extra="forbid")
    data: dict[str, Any]

    def __init__(self, data: Mapping[str, Any] | None = None, **others: Any) -> None:
        super().__init__(data=data or {}, **others)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        return cls(data)

    def to_dict(self) -> dict[str, Any]:
        return dict(self.data)

    def get(self, key: str, default: Any = None) -> Any:
        return self.data.get(key, default)

    def set(self, key: str, value: Any) -> None:
        self.data[key] = value

    def remove(self, key: str) -> bool:
        """Returns whether there was such a variable."""
        found = key in self.data
        self.data.pop(key, None)
        return found

    def contains(self, key: str) -> bool:
        return key in self.data

    def update(self, other: Mapping[str, Any]) -> None:
        self.data.update(other)

    def clear(self) -> None:
        self.data.clear()

    def keys(self) -> Any:
        return self.data.keys()

    def values(self) -> Any:
        return self.data.values()

    def items(self) -> Any:
        return self.data.items()

    def __getitem__(self, key: str) -> Any:
        return self.data[key]

    def __delitem__(self, key: str) -> None:
        del self.data[key]

    def __len__(self) -> int:
        return len(self.data)

    def __iter__(self) -> Iterator[tuple[str, Any]]:  # type: ignore[override]
        return iter(self.data.items())

    def __str__(self) -> str:
        return f"ContextVariables({self.data})"

    __setitem__ = set
    __contains__ = contains


@dataclass
class ContextStr:
    """A text in which `{name}` stands for a context variable."""

    template: str

    def format(self, context_variables: ContextVariables) -> str:
        return self.template.format(**context_variables.data) if context_variables else self.template


@dataclass
class UpdateSystemMessage:
    """Rewrites an agent's system message before each reply, from a template or a function of the agent and messages."""

    content_updater: str | Callable[[Any, list[dict[str, Any]]], str]

    def _apply(self, agent: Any, messages: list[dict[str, Any]]) -> None:
        if isinstance(updater := self.content_updater, str):
            agent.update_system_message(ContextStr(updater).format(agent.context_variables))
        else:
            agent.update_system_message(updater(agent, messages))


class ContextExpression:
    """A condition such as `${tries} < 3 and not ${done}`. It may compare, use `len()`, and write `!`, `&` and `|`.

    The values of variables are never run as code.
    """

    def __init__(self, expression: str) -> None:
        self.expression = expression
        self._variables: dict[str, str] = {}
        try:
            self._tree = ast.parse(_TOKEN.sub(self._as_python, expression).strip(), mode="eval").body
        except SyntaxError as error:
            raise DefinitionError(f"The expression {expression!r} cannot be read: {error.msg}.") from None
        self._check(self._tree)

    def evaluate(self, context_variables: ContextVariables) -> bool:
        for name in self._variables.values():
            if name not in context_variables:
                raise KeyError(f'The expression {self.expression!r} needs the context variable "{name}".')
        return bool(self._value(self._tree, context_variables))

    def _as_python(self, token: re.Match[str]) -> str:
        if token[1] is None:
            return _WORDS.get(token[0][0], token[0])
        self._variables[stand_in := f"_variable_{len(self._variables)}"] = token[1]
        return f" {stand_in} "

    def _check(self, node: ast.AST) -> None:
        match node:
            case ast.Call(ast.Name("len"), [argument], []):
                self._check(argument)
            case ast.Name(name) if name in self._variables:
                pass
            case _ if isinstance(node, _ALLOWED):
                for child in ast.iter_child_nodes(node):
                    self._check(child)
            case _:
                raise DefinitionError(
                    f"The expression {self.expression!r} may hold only ${{variables}}, constants, comparisons, "
                    "len(), and, or and not."
                )

    def _value(self, node: ast.AST, variables: ContextVariables) -> Any:
        match node:
            case ast.Name(name):
                return variables[self._variables[name]]
            case ast.Call(_, [argument]):
                return len(value) if hasattr(value := self._value(argument, variables), "__len__") else 0
            case ast.UnaryOp(sign, operand):
                return (operator.not_ if isinstance(sign, ast.Not) else operator.neg)(self._value(operand, variables))
            case ast.BoolOp(word, parts):
                return (all if isinstance(word, ast.And) else any)(self._value(part, variables) for part in parts)
            case ast.Compare(first, signs, others):
                values = [self._value(part, variables) for part in (first, *others)]
                # As in AutoGen, a collection compares as whether it has anything in it.
                values = [bool(value) if isinstance(value, list | dict | tuple) else value for value in values]
                return all(_COMPARISONS[type(sign)](*pair) for sign, pair in zip(signs, pairwise(values), strict=True))
        return ast.literal_eval(node)
