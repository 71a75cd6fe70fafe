"""`covey erase`."""

from dataclasses import asdict

from covey.agents.erasure import _erase
from covey.cli._options import COMMON, Common, Flag, Many
from covey.cli._output import count, say, say_json
from covey.cli._stored import opened
from covey.runtime._errors import DefinitionError
from covey.runtime._labels import read_labels


async def erase(
    *, conversation: str | None = None, label: Many = (), whole_scope: Flag = False, common: Common = COMMON
) -> None:
    """Erase runs, conversations, media, feedback, messages and memory for good. Open runs are cancelled.

    Args:
        conversation: All of this conversation.
        label: All that has this label, written NAME=VALUE.
        whole_scope: All of the tenant that --scope names.
    """
    if (conversation is not None) + len(label) + whole_scope != 1 or (whole_scope and not common.scope):
        raise DefinitionError("Give one of --conversation ID, --label NAME=VALUE and --whole-scope --scope NAME.")
    async with opened(common.store) as runtime:
        erased = await _erase.erase(
            runtime,
            scope=common.scope,
            conversation=... if conversation is None else conversation,
            labels=read_labels(label) or ...,
        )
    if common.json:
        say_json(asdict(erased))
    else:
        counts = f"{count(erased.runs, 'run')}, {count(erased.conversations, 'conversation')}"
        counts += f", {count(erased.messages, 'stored message')}" if erased.messages else ""
        say(f"Erased {counts} and {erased.memories:,} {'entry' if erased.memories == 1 else 'entries'} of memory.")
