"""The key under which a conversation's records are stored."""

import json

from covey.runtime._run_record import tag

_LONGEST, _LONGEST_SCOPE = 2487, 2480
"""The most that format 1 could store, in the characters of JSON, of which one character of an id can take 12."""


def conversation_key(scope: str, id: str | None) -> str:
    """With no `id`, what the keys of all the scope's conversations start with. A part that is too long is a digest."""
    start = json.dumps([scope if len(json.dumps(scope)) <= _LONGEST_SCOPE else [tag(scope)]])[:-1] + ", "
    if id is None:
        return start
    whole = f"{start}{json.dumps(id)}]"
    return whole if len(whole) <= _LONGEST else f"{start}{json.dumps([tag(id)])}]"
