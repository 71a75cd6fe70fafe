"""The models that a runtime has in use."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import cast

from covey.agents.models._model import Model
from covey.agents.models._resolve import resolve_model
from covey.runtime._errors import DefinitionError
from covey.runtime._runtime import Runtime

ModelSpec = str | Model | Sequence[str | Model]
"""A model, its name, or several to try in order."""


class ModelPool:
    """Makes one model for each name."""

    def __init__(self, runtime: Runtime) -> None:
        self._named: dict[str, Model] = {}

    def get(self, spec: ModelSpec) -> list[Model]:
        if isinstance(spec, Model):
            return [spec]
        if isinstance(spec, str):
            return [self._named.get(spec) or self._named.setdefault(spec, resolve_model(spec))]
        if not isinstance(spec, Sequence) or not spec:
            raise DefinitionError(f'A model is a name such as "openai:NAME", a Model, or a list of them, not {spec!r}.')
        return list(chain.from_iterable(map(self.get, spec)))

    def for_agent(self, agent: str, own: ModelSpec | None, replacements: Mapping[str, ModelSpec]) -> list[Model]:
        spec = replacements.get(agent) or replacements.get("*") or own if replacements else own
        if spec is None:
            raise DefinitionError(
                f'"{agent}" has no model. Give it model="openai:NAME", or pass models={{"*": ...}} to run.'
            )
        # An instance of a subclass is the usual case, for which `isinstance` on an abstract class is slow.
        return [cast("Model", spec)] if Model in type(spec).__mro__ else self.get(spec)
