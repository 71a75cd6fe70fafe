"""`covey keygen`."""

import secrets

from covey.cli._options import Json
from covey.cli._output import say, say_json


def keygen(*, json: Json = False) -> None:
    """Print a new secret for a cluster, or a token for a server."""
    secret = secrets.token_hex(32)
    if json:
        say_json({"secret": secret})
    else:
        say(secret)
