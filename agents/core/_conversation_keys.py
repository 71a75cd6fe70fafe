"""The key under which a conversation's records are stored."""

import json

from covey.runtime._store import tag

_LONGEST = 2460
"""JSON writes a character in up to 12 bytes. This leaves a store's key room for a space and a suffix."""
_LONGEST_SCOPE = 2400


def conversation_key(scope: str, id: str | None) -> str:
    """With no `id`, what the keys of all the scope's conversations start with. A part that is too long is a digest."""
    start = json.dumps([scope if len(json.dumps(scope)) <= _LONGEST_SCOPE else [tag(scope)]])[:-1] + ", "
    if id is None:
        return start
    whole = f"{start}{json.dumps(id)}]"
    return whole if len(whole) <= _LONGEST else f"{start}{json.dumps([tag(id)])}]"
