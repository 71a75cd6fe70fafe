"""Structured output: the schema that a model is given, and the reading of its answer."""

from typing import Any

import pydantic
from pydantic_core import to_json

from covey.agents.core._tool_arguments import read_json
from covey.agents.core._tool_names import safe_name
from covey.agents.core._values import adapter_for
from covey.agents.models._model import Schema
from covey.agents.tools._descriptions import add_descriptions
from covey.agents.tools._repair import repaired
from covey.runtime._errors import DefinitionError

_WRAPPER = "value"


class OutputFormat:
    """Providers take only objects, so any other type is asked for as the one field of an object."""

    def __init__(self, agent: str, kind: Any) -> None:
        try:
            self._adapter = adapter_for(kind)
            schema = self._adapter.json_schema()
        except (pydantic.PydanticUserError, TypeError) as error:
            raise DefinitionError(
                f'The output of "{agent}" must be a type that pydantic can read from JSON, and {kind!r} is not.'
            ) from error
        add_descriptions(schema, kind)
        self._wrapped = schema.get("type") != "object"
        if self._wrapped:
            definitions = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
            schema = {"type": "object", "properties": {_WRAPPER: schema}, "required": [_WRAPPER], **definitions}
        self.schema = Schema(safe_name(getattr(kind, "__name__", "output")), schema.get("description", ""), schema)

    def read(self, text: str, *, truncated: bool = False) -> Any:
        """Raises `ValueError`, with a reason that a model can act on."""
        if truncated:
            raise ValueError("it was cut off at the token limit, so it must be shorter")
        data = read_json(text)
        if not self._wrapped or (isinstance(data, dict) and data.keys() == {_WRAPPER}):
            return self._read(data)
        try:
            return self._read({_WRAPPER: data})
        except ValueError:
            if not (isinstance(data, dict) and _WRAPPER in data):
                raise
        return self._read({_WRAPPER: data[_WRAPPER]})  # The model has added fields, as the schema allows.

    def _read(self, data: Any) -> Any:
        try:
            return self._validated(data)
        except ValueError:
            if (meant := repaired(data, self.schema.parameters)) == data:
                raise
        return self._validated(meant)

    def _validated(self, data: Any) -> Any:
        try:
            return self._adapter.validate_json(to_json(data[_WRAPPER] if self._wrapped else data))
        except pydantic.ValidationError as error:
            faults = (
                f"{'.'.join(map(str, fault['loc'])) or 'the value'}: {fault['msg']}" for fault in error.errors()[:10]
            )
            raise ValueError("; ".join(faults)) from None
