"""What a provider's failure means: whether to try again, whether it was billed, and what to do about it."""

import contextlib
import math
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any

from covey.agents.models._model import ModelError

_NO_CREDIT = re.compile(r"insufficient_quota|billing_error|billing_hard_limit|credit balance|spend_limit", re.I)
_TOO_LONG = re.compile(r"context[ _](length|window|size)|prompt is too long|exceeds the maximum number of tokens", re.I)
_TOO_MANY_TOOLS = re.compile(
    r"tools'? ?: (array too long|maximum number)|too many tools|maximum (number of )?tools|more than \d+ tools", re.I
)
_PERMANENT_CODE = re.compile(r"invalid|unsupported|policy|image|mismatch|content_filter")
# An error inside a reply has no HTTP status, so its name is mapped to one.
_STATUS_BY_NAME = {
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
}


class Throttled(ModelError):
    """The provider's rate limit was reached. This does not count towards opening the circuit breaker."""


class MediaRefused(ModelError):
    """The request has an image, a sound or a file that the model does not take."""

    media_type: str | None = None
    """The kind that it does not take, where that is known."""


class ReasoningRefused(ModelError):
    """The provider rejected signed or encrypted reasoning that was sent back to it in the history."""


class NeedsResponsesAPI(ModelError):
    """The model takes this request only over the Responses API."""


class GenerationRejected(ModelError):
    """The model replied, and the provider found that `generation` breaks the schema of a tool or of the output."""

    def __init__(self, who: str, said: str, generation: str) -> None:
        super().__init__(f"{who} wrote a reply that its provider rejected: {said}", retryable=True)
        self.generation = generation


# Errors after which the request may succeed in another form, recognised by the provider's message.
_RECOVERABLE = (
    (re.compile(r"(use|only supported in( the)?) /?v1/responses|not a chat model", re.I), NeedsResponsesAPI),
    (re.compile(r"invalid `?signature`? in `?thinking|invalid[_ `]+encrypted_(content|index)", re.I), ReasoningRefused),
    (
        re.compile(
            r"image|audio|\bpdf\b|\bvision|multi-?modal|media.type|file.type|content.{0,3} must be a string", re.I
        ),
        MediaRefused,
    ),
)


def http_error(who: str, status: int, body: object, headers: Mapping[str, str], key_name: str) -> ModelError:
    """The error for an HTTP status other than success."""
    said = _message_of(body)
    if (generation := _fields(body).get("failed_generation")) is not None:
        return GenerationRejected(who, said, str(generation))
    cause, retryable = _cause(status, said, key_name)
    return _kind(status, said, retryable)(
        f"{who} {cause} HTTP {status}: {said}",
        retryable=retryable and headers.get("x-should-retry") != "false",
        # After a timeout or a gateway's error, the model may still have run and been billed.
        billed=status in (408, 499, 502, 504) or 520 <= status <= 527,
        retry_after=_retry_after(headers),
    )


def error_in_reply(who: str, error: object, *, begun: bool = True) -> ModelError:
    """The error for a failure reported after the provider had accepted the call.

    `begun` is false if the model is known to have written nothing. A permanent failure is then a refusal, and free.
    """
    fields, said = _fields(error), _message_of(error)
    if (generation := fields.get("failed_generation")) is not None:
        return GenerationRejected(who, said, str(generation))
    code, kind = fields.get("code"), fields.get("type")
    named = _STATUS_BY_NAME.get(str(code)) or _STATUS_BY_NAME.get(str(kind))
    status = code if isinstance(code, int) else named or (400 if _PERMANENT_CODE.search(f"{code} {kind}") else 500)
    cause, retryable = _cause(status, said, "the key")
    error_type = ModelError if retryable else _kind(status, said, retryable)
    return error_type(f"{who} {cause} It said: {said}", retryable=retryable, billed=begun or retryable)


def _kind(status: int, said: str, retryable: bool) -> type[ModelError]:
    if retryable:
        return Throttled if status == 429 else ModelError
    if status == 413:  # If the request has media, that is most of its bytes.
        return MediaRefused
    if status not in (400, 404, 415, 422, 500):
        return ModelError
    return next((kind for words, kind in _RECOVERABLE if words.search(said)), ModelError)


def _cause(status: int, said: str, key_name: str) -> tuple[str, bool]:
    if status == 402 or _NO_CREDIT.search(said):
        return "was refused because the account has no credit or quota left. Add some at the provider.", False
    if status == 413 or (status != 429 and _TOO_LONG.search(said)):
        return "was sent more than its context window holds. Shorten the history or lower max_tokens.", False
    if _TOO_MANY_TOOLS.search(said):
        return "was offered more tools than its provider takes. Split them among agents, or include fewer.", False
    if status in (401, 403):
        return f"was refused access. Check {key_name} and its permissions.", False
    if status == 404:
        return "was not found. Check its name and base_url.", False
    if status == 429:
        return "is over the provider's rate limit.", True
    is_transient = status in (408, 409) or (status >= 500 and status != 501)
    if is_transient and "input is not supported" not in said:  # which llama.cpp says with a 500
        return "failed at the provider.", True
    return "refused the request.", False


def _unwrapped(body: Any) -> Any:
    if isinstance(body, list) and body:
        body = body[0]
    return body.get("error") or body if isinstance(body, dict) else body


def _fields(body: object) -> dict[str, Any]:
    return error if isinstance(error := _unwrapped(body), dict) else {}


def _message_of(body: Any) -> str:
    body = _unwrapped(body)
    if isinstance(body, dict) and "message" in body:
        kinds = dict.fromkeys(str(body[field]) for field in ("type", "code") if body.get(field))
        return str(body["message"])[:2000] + (f" ({', '.join(kinds)})" if kinds else "")
    return str(body or "nothing")[:2000]


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with contextlib.suppress(KeyError, ValueError):
            if math.isfinite(seconds := float(headers[name]) * unit):
                return max(0.0, seconds)
    with contextlib.suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None
