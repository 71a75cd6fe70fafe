"""Topics, and patterns with NATS's wildcards: `*` is one segment, and `>` is all the rest."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import takewhile

from covey.runtime._errors import DefinitionError

MAX_TOPIC = 1024
_WILDCARDS = ("*", ">")
_BY_NAME_ONLY = ("covey.runs.", "covey.alerts.", "covey.handoffs")
"""Covey's own reports. A pattern that starts with a wildcard is for the application's messages, and skips these."""
_ESCAPES = str.maketrans({"%": "%25", ".": "%2E", "*": "%2A", ">": "%3E"})


def check_topic(topic: str, *, wildcards: bool) -> None:
    if not isinstance(topic, str) or len(topic) > MAX_TOPIC:
        raise DefinitionError(f"A topic must be text of at most {MAX_TOPIC} characters, not {topic!r:.60}.")
    segments = topic.split(".")
    if "" in segments:
        raise DefinitionError(f'Topic "{topic}" has an empty segment. Write words between dots, as in "orders.paid".')
    if not wildcards and ("*" in segments or ">" in segments):
        raise DefinitionError(f'Cannot publish to "{topic}": wildcards are only for subscribing.')
    if ">" in segments[:-1]:
        raise DefinitionError(f'In "{topic}", ">" must be last. Use "*" for one segment.')


def check_group(group: str) -> None:
    if not isinstance(group, str) or not 0 < len(group) <= MAX_TOPIC:
        raise DefinitionError(f"The name of a group is text of 1 to {MAX_TOPIC} characters, not {group!r:.60}.")


def as_segment(name: str) -> str:
    """Any name as one segment of a topic."""
    return name.translate(_ESCAPES)


def matches(pattern: str, topic: str) -> bool:
    """If `topic` is a pattern too, this says whether `pattern` matches all that it does."""
    wanted, given = pattern.split("."), topic.split(".")
    if wanted[0] in _WILDCARDS and topic.startswith(_BY_NAME_ONLY):
        return False
    if wanted[-1] == ">" and len(given) >= len(wanted):
        wanted.pop()
        del given[len(wanted) :]
    return len(wanted) == len(given) and all(
        want == have or (want == "*" and have != ">") for want, have in zip(wanted, given, strict=True)
    )


def stem(pattern: str) -> str:
    """The part of a pattern before its first wildcard, by which it is indexed."""
    return ".".join(takewhile(lambda segment: segment not in _WILDCARDS, pattern.split(".")))


def stems(topic: str) -> list[str]:
    """The `stem` of every pattern that could match `topic`."""
    segments = topic.split(".")
    return [".".join(segments[:length]) for length in range(len(segments) + 1)]


class Patterns:
    """A set of patterns, of which a topic is compared only with those that start as it does."""

    def __init__(self) -> None:
        self._by_stem: dict[str, set[str]] = defaultdict(set)

    def __bool__(self) -> bool:
        return bool(self._by_stem)

    def update(self, patterns: Iterable[str]) -> None:
        for pattern in patterns:
            self._by_stem[stem(pattern)].add(pattern)

    def any_matches(self, topic: str) -> bool:
        return any(matches(pattern, topic) for start in stems(topic) for pattern in self._by_stem.get(start, ()))
