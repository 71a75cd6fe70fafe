"""AutoGen's module paths, and what to use in place of the names that `covey.classic` lacks.

AutoGen has a module for nearly every class. Here a few modules have the names, and the deeper paths are other names for
those, so that `from covey.classic.agentchat.groupchat import GroupChat` works.
"""

import re
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_ROOT = "covey.classic."
_DEEPER = {
    "agentchat": "agent assistant_agent chat conversable_agent groupchat user_proxy_agent utils",
    "agentchat.group": "available_condition context_condition context_expression context_str context_variables "
    "handoffs llm_condition multi_agent_chat on_condition on_context_condition reply_result patterns patterns.auto "
    "patterns.manual patterns.pattern patterns.random patterns.round_robin targets targets.function_target "
    "targets.group_manager_target targets.transition_target",
    "cache": "cache",
    "coding": "base docker_commandline_code_executor func_with_reqs local_commandline_code_executor "
    "markdown_code_extractor",
    "events": "agent_events base_event",
    "io": "base run_response",
    "tools": "dependency_injection toolkit",
}
_HOMES = {f"{_ROOT}{home}.{path}": _ROOT + home for home, paths in _DEEPER.items() for path in paths.split()}
_HOMES |= {_ROOT + path: "covey.classic" for path in ("llm_config", "oai", "oai.client", "oai.openai_utils")}

_INSTEAD = {
    r"(?i)swarm|after_?work|hand_?off|on_?condition|GroupChatTarget": "initiate_group_chat, or covey.Swarm",
    r"(?i)safeguard|guardrail": "the guards or the middleware of a covey.Agent",
    r"(?i)logg|telemetry": "a_initiate_chat(runtime=...), which stores every call, and covey.otel for traces",
    r"(?i)mcp": "covey.MCPServer",
    r"(?i)jupyter|ipython": "LocalCommandLineCodeExecutor, or an executor of your own",
    r"(?i)websocket": "run() and its events, or `covey serve`",
    r"(?i)contrib|experimental|\.agents\b": "Covey's own parts: covey.memory for retrieval, covey.captain to build "
    "teams, covey.Media for images, covey.WebSearch and covey.MCPServer for tools",
    r"(?i)client|\.oai\.": 'a Covey model, as in llm_config={"model": covey.LocalModel(NAME)}',
}


def as_package(name: str) -> tuple[list[str], Callable[[str], Any]]:
    """The `__path__` and `__getattr__` that give a module its deeper paths and its errors."""

    def missing(attribute: str) -> Any:
        if (path := f"{name}.{attribute}") in _HOMES:
            return import_module(path)
        raise AttributeError(_unsupported(path))

    return [], missing


def advice_on(name: str) -> str:
    """A sentence on what to use in place of a name of AutoGen's. It is empty if the name is of no known kind."""
    return next((f"Use {advice}. " for pattern, advice in _INSTEAD.items() if re.search(pattern, name)), "")


def _unsupported(path: str) -> str:
    return (
        f"covey.classic does not support {path.replace(_ROOT, 'autogen.', 1)}. "
        + advice_on(path)
        + 'The manual\'s page "Coming from AutoGen" gives the equivalents in Covey.'
    )


class _DeeperPaths(Loader):
    """An import hook. It is asked last, and answers only for names under `covey.classic`."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name in _HOMES:
            return ModuleSpec(name, self, is_package=True)
        if name.startswith(_ROOT) and not name.rpartition(".")[2].startswith("_"):
            # After a ModuleNotFoundError, `from module import name` would put its own text in place of this one.
            raise ImportError(_unsupported(name), name=name)
        return None

    def exec_module(self, module: ModuleType) -> None:
        home = import_module(_HOMES[module.__name__])
        names = {name: getattr(home, name) for name in home.__all__}
        vars(module).update(names, __all__=list(names), __getattr__=as_package(module.__name__)[1])


sys.meta_path.append(_DeeperPaths())
