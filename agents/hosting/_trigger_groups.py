"""The groups in which the hosts of a member share the messages of its triggers."""

from covey.runtime._log import get_logger
from covey.runtime._message_store import MessageStore
from covey.runtime._run_record import tag

log = get_logger("triggers")

_LONGEST = 600
"""Characters of a group's name that every store can index, with room for a hash."""
_ESCAPES = str.maketrans({"%": "%25", "/": "%2F"})


def group_name(member: str, *parts: str) -> str:
    """Different parts give different names. The name is stored, and is the same for every version of the member."""
    name = "trigger:" + "/".join(part.translate(_ESCAPES) for part in (member, *parts))
    return name if len(name) <= _LONGEST else f"{name[:_LONGEST]}~{tag(name)}"


async def warn_of_abandoned_groups(messages: MessageStore, member: str, taken: set[str]) -> None:
    """Log each stored group of the member's triggers that is not among those that this host has `taken`."""
    others = set(await messages.groups(group_name(member, ""))) - taken
    if not others:
        return
    counts = {each.group: each for each in await messages.counts()}
    for group in sorted(others):
        waiting = found.ready + found.delayed if (found := counts.get(group)) else 0
        # A host with no durable trigger, such as a web server, often stands beside workers that have them.
        if taken or (found and waiting and not found.held):
            log.warning(
                "a durable group collects messages that no trigger of this host takes",
                group=group,
                waiting=waiting,
                fix="Unless another host takes them, host its trigger again, or delete the group and its messages "
                "with: covey backlog remove GROUP",
            )
