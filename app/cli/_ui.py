"""`covey ui`."""

from typing import Annotated

from cyclopts import Parameter

from covey.cli._node import log_to_terminal
from covey.cli._options import STORE, Many, Store
from covey.cli._stored import opened


async def ui(
    *,
    store: Store = STORE,
    host: str = "127.0.0.1",
    port: int = 8001,
    token: Annotated[str | None, Parameter(env_var="COVEY_TOKEN")] = None,
    allow_host: Many = (),
    allow_origin: Many = (),
) -> None:
    """Show the runs in a store on a web page, with an inbox for their questions.

    Args:
        host: The address to listen on. Beyond loopback it needs a token.
        port: The port, or 0 for any free one.
        token: What the page asks for before it shows anything. The variable keeps it out of the list of processes.
        allow_host: A name to answer as, besides localhost and IP addresses.
        allow_origin: The site that the page is reached at, if a proxy changes the Host header.
    """
    from covey.server import Inspector
    from covey.server._listen import listen

    log_to_terminal()
    async with opened(store) as runtime:
        inspector = Inspector(runtime, token=token, hosts=allow_host, origins=allow_origin)
        await listen(inspector, host, port, lambda url: print(f"The inspector is at {url}", flush=True))
