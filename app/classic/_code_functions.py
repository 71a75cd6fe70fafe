"""Functions that an executor makes available to the code that it runs."""

import ast
import inspect
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

F = TypeVar("F", bound=Callable[..., Any])

_requirements: WeakKeyDictionary[Callable[..., Any], tuple[list[str], list[str]]] = WeakKeyDictionary()
"""Each function's packages and import statements."""


@dataclass
class Alias:
    """`name as alias` in an import."""

    name: str
    alias: str

    def __str__(self) -> str:
        return f"{self.name} as {self.alias}"


class ImportFromModule:
    """`from module import ...`."""

    def __init__(self, module: str, *imports: str | Alias) -> None:
        self._statement = f"from {module} import {', '.join(map(str, imports))}"


def with_requirements(
    python_packages: Sequence[str] = (), global_imports: Sequence[str | Alias | ImportFromModule] = ()
) -> Callable[[F], F]:
    """A decorator that says what a function needs installed and imported where the executor runs it."""
    imports = [each._statement if isinstance(each, ImportFromModule) else f"import {each}" for each in global_imports]

    def note(function: F) -> F:
        _requirements[function] = list(python_packages), imports
        return function

    return note


def module_of(functions: Sequence[Callable[..., Any]]) -> str:
    imports = dict.fromkeys(line for function in functions for line in _requirements.get(function, ((), ()))[1])
    return "\n\n".join([*imports, *(ast.unparse(_definition(function)) for function in functions)]) + "\n"


def setup_code(functions: Sequence[Callable[..., Any]], module: str) -> str:
    """Python that installs the functions' packages, and fails if their module cannot be imported."""
    packages = [package for function in functions for package in _requirements.get(function, ((), ()))[0]]
    install = (
        f"import subprocess, sys\nsubprocess.check_call([sys.executable, '-m', 'pip', 'install', *{packages!r}])\n"
    )
    return f"{install if packages else ''}import {module}"


def stub_of(function: Callable[..., Any]) -> str:
    docstring = f'    """{function.__doc__}"""\n' if function.__doc__ else ""
    return f"def {function.__name__}{inspect.signature(function)}:\n{docstring}    ..."


def _definition(function: Callable[..., Any]) -> ast.stmt:
    definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    if isinstance(definition, ast.FunctionDef | ast.AsyncFunctionDef):
        definition.decorator_list = [
            each for each in definition.decorator_list if "with_requirements(" not in ast.unparse(each)
        ]
    return definition
