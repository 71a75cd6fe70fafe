"""`covey nodes`."""

from dataclasses import asdict
from typing import Annotated

from cyclopts import Parameter

from covey.cli._node import ANY_PORT, JOINING, Joining
from covey.cli._options import STORE, Json
from covey.cli._output import say, say_json, table
from covey.cli._stored import check_store
from covey.runtime._errors import DefinitionError, StoreError


async def nodes(
    *,
    store: Annotated[str | None, Parameter(env_var="COVEY_STORE")] = None,
    joining: Joining = JOINING,
    json: Json = False,
) -> None:
    """Show which nodes are up and what they host, by joining their cluster for a moment.

    Args:
        store: The cluster's shared store. With no peer and no broker, sqlite:///covey.db.
    """
    if not joining.peer and (joining.transport or ANY_PORT).startswith(("tcp://", "ipc://")):
        try:
            check_store(store := store or STORE)
        except StoreError as error:
            raise DefinitionError(f"{error} Or give --peer tcp://HOST:PORT, or --transport nats://HOST:PORT.") from None
    async with joining.runtime(store or "memory://") as runtime:
        found = sorted(runtime.nodes()[1:], key=lambda node: node.address)
    if json:
        say_json([asdict(node) for node in found])
    elif found:
        rows = [(n.id, n.address, "draining" if n.draining else "up", ", ".join(n.hosts) or "-") for n in found]
        say(table([("NODE", "ADDRESS", "STATE", "HOSTS"), *rows]))
    else:
        say("No node answered. Check the address and the secret, and that the nodes can reach this machine.")
