"""Labels: names and values that a caller gives a run, to find it by and to erase it by."""

from collections.abc import Iterable, Mapping

from covey.runtime._errors import DefinitionError
from covey.runtime._run_record import RunRecord, tag

MOST_LABELS, LONGEST_NAME, LONGEST_VALUE = 20, 100, 500
FROM_CONVERSATION = "covey.conversation"
"""The label of a child or a fork of a conversation's run. It has that conversation's text, and is erased with it."""


def checked_labels(labels: object) -> dict[str, str]:
    if labels is None:
        return {}
    if not isinstance(labels, Mapping) or len(labels.keys() - {FROM_CONVERSATION}) > MOST_LABELS:
        raise DefinitionError(
            f'labels is a dict of up to {MOST_LABELS} texts, such as {{"customer": "ann"}}, not {labels!r:.80}.'
        )
    for name, value in labels.items():
        if not (isinstance(name, str) and 0 < len(name) <= LONGEST_NAME and "=" not in name):
            raise DefinitionError(f'A label\'s name is 1 to {LONGEST_NAME} characters with no "=", not {name!r:.80}.')
        if not (isinstance(value, str) and len(value) <= LONGEST_VALUE):
            raise DefinitionError(f'The label "{name}" is text of up to {LONGEST_VALUE} characters, not {value!r:.80}.')
    return {str.__str__(name): str.__str__(value) for name, value in labels.items()}  # plain text, not an enum


def inherited_labels(conversation: str | None, labels: Mapping[str, str]) -> dict[str, str]:
    """The labels of a run that is started or forked from a run which has these."""
    return dict(labels) if conversation is None else {**labels, FROM_CONVERSATION: conversation}


def own_labels(labels: Mapping[str, str], passed_on: Mapping[str, str]) -> dict[str, str]:
    """Those of a run's labels that did not come with another run's message."""
    return {name: value for name, value in labels.items() if passed_on.get(name) != value}


def labels_across(labels: Mapping[str, str], from_scope: str, to_scope: str) -> dict[str, str]:
    """In another scope, the id of a conversation would name another tenant's."""
    return {name: value for name, value in labels.items() if name != FROM_CONVERSATION or from_scope == to_scope}


def read_labels(texts: Iterable[str]) -> dict[str, str]:
    """Labels as a command line or a query has them, each `NAME=VALUE`."""
    labels: dict[str, str] = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not equals or labels.setdefault(name, value) != value:
            raise DefinitionError(f"A label is NAME=VALUE, with one value for each name, not {text!r:.80}.")
    return checked_labels(labels)


def tags_for(conversation: str | None, labels: Mapping[str, str]) -> list[str]:
    """What the store finds such runs by."""
    tags = [tag("label", name, value) for name, value in labels.items()] if labels else []
    return tags if conversation is None else [*tags, tag("conversation", conversation)]


def has_own_labels(run: RunRecord, labels: Mapping[str, str]) -> bool:
    """Whether a run has all these. One that was only passed a label works for somebody else, and so does not."""
    return labels.items() <= own_labels(run.summary.get("labels", {}), run.summary.get("passed_on", {})).items()
