"""A server's elicitation as a question in words, and a person's text as the reply to it."""

import json
from typing import Any

from jsonschema import Draft202012Validator
from mcp import types
from pydantic import ValidationError
from referencing import Registry

from covey.agents.core._errors import ToolError
from covey.agents.mcp._schema import usable

LONGEST_QUESTION = 20_000
_YES, _NO = ("yes", "true"), ("no", "false")


def as_data(question: types.ElicitRequestParams) -> dict[str, Any]:
    """The question without its ids, so that it is equal to itself when a call that starts again asks it again."""
    if isinstance(question, types.ElicitRequestURLParams):
        return {"message": question.message, "url": question.url}
    return {"message": question.message, "schema": question.requested_schema}


def checked(question: types.ElicitRequestParams) -> dict[str, Any]:
    """`as_data`, for a question that is fit to put to a person."""
    data = as_data(question)
    if "url" in data and not data["url"].lower().startswith(("https://", "http://")):
        raise ToolError("The server asked a person to open an address that is not http(s), so nobody was asked.")
    if len(json.dumps(data, ensure_ascii=False)) > LONGEST_QUESTION:
        raise ToolError(f"The server asked a question of over {LONGEST_QUESTION:,} characters, so nobody was asked.")
    return data


class Form:
    """A question from `as_data`. One that has a URL is a form with no fields."""

    def __init__(self, question: dict[str, Any]) -> None:
        self._message, self._url = question["message"], question.get("url")
        self._schema = usable({**question.get("schema", {}), "type": "object"})
        given = self._schema.get("properties", {})
        self._fields: dict[str, dict[str, Any]] = {
            name: field if isinstance(field, dict) else {} for name, field in given.items()
        }

    def prompt(self) -> str:
        if self._url:
            how = f'Open {self._url} if you trust it. Answer "done" when you have finished there, or "decline".'
        elif not self._fields:
            how = 'Answer "accept" or "decline".'
        else:
            what = "the value" if len(self._fields) == 1 else "a JSON object of these fields"
            how = "\n".join([f'Answer with {what}, or "decline".', *map(self._line, self._fields)])
        return f"{self._message}\n{how}"

    def read(self, text: str) -> types.ElicitResult:
        """Raises `ValueError`, with the cause in words for the person."""
        word = text.strip().lower()
        if word == "decline" or (word in _NO and not self._fields):
            return types.ElicitResult(action="decline")
        if not self._fields:
            if word not in ("accept", "done", *_YES):
                raise ValueError("it is not one of the two words below")
            return types.ElicitResult(action="accept", content=None if self._url else {})
        values = self._values(text.strip())
        if unknown := values.keys() - self._fields.keys():
            raise ValueError(f'there is no field "{min(unknown):.80}"')
        checker = Draft202012Validator.FORMAT_CHECKER
        validator = Draft202012Validator(self._schema, format_checker=checker, registry=Registry())
        if problems := list(validator.iter_errors(values)):
            raise ValueError("; ".join(": ".join([*map(str, each.path), each.message[-200:]]) for each in problems[:8]))
        defaults = {name: field["default"] for name, field in self._fields.items() if field.get("default") is not None}
        try:
            return types.ElicitResult(action="accept", content=defaults | values)
        except ValidationError:
            raise ValueError("a value must be text, a number, true or false, or a list of texts") from None

    def _values(self, text: str) -> dict[str, Any]:
        try:
            value = json.loads(text, parse_constant=str)
        except (ValueError, RecursionError):
            value = text
        if isinstance(value, dict):
            return value
        if len(self._fields) > 1:
            raise ValueError("it is not a JSON object")
        [(name, field)] = self._fields.items()
        if field.get("type") == "boolean" and text.lower() in (*_YES, *_NO):
            return {name: text.lower() in _YES}
        return {name: text if field.get("type") == "string" and not isinstance(value, str) else value}

    def _line(self, name: str) -> str:
        field = self._fields[name]
        rules = {keyword: rule for keyword, rule in field.items() if keyword not in ("type", "title", "description")}
        facts = [str(field.get("type", "any")), "required" if name in self._schema.get("required", ()) else "optional"]
        facts += [f"{keyword} {json.dumps(rule, ensure_ascii=False)}" for keyword, rule in rules.items()]
        about = field.get("description") or field.get("title", name)
        is_news = about.lower() != name.replace("_", " ").lower()
        return f"- {name} ({', '.join(facts)})" + (f": {about}" if is_news else "")
