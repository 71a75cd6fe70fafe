"""How scopes, ids and keys are stored. They can be any text, up to a length that every store can index."""

from covey.runtime._errors import DefinitionError

LONGEST_ID = 500
MAX_BYTES = 2600  # PostgreSQL refuses an index entry of over 2,704 bytes.


def encode(name: str) -> bytes:
    """Bytes that sort as the text's code points do. Unlike SQL text, they can hold NUL and lone surrogates."""
    return name.encode("utf-8", "surrogatepass")


def decode(name: bytes) -> str:
    return name.decode("utf-8", "surrogatepass")


def check_length(what: str, text: str) -> None:
    if len(text) > MAX_BYTES // 4 and (size := len(encode(text))) > MAX_BYTES:
        raise DefinitionError(
            f"{what} take {size:,} bytes together, and a store holds {MAX_BYTES:,} at most. "
            f"Use a shorter name, or a hash of it. They start with {text[:60]!r}."
        )
