"""Running a site under uvicorn, as the commands do."""

import asyncio
import logging
import math
import signal
import socket
from collections.abc import Callable

from covey.runtime._errors import DefinitionError, MissingExtra
from covey.server._access import is_loopback
from covey.server._site import Site


async def listen(site: Site, host: str, port: int, on_ready: Callable[[str], None], grace: float = 5) -> None:
    """Serve until SIGINT or SIGTERM, and then give open requests `grace` seconds.

    `on_ready` gets the URL, which has the real port if `port` is 0.
    """
    try:
        import uvicorn
    except ImportError:
        raise MissingExtra("Serving over HTTP", "server") from None

    logging.getLogger("uvicorn.error").addFilter(_is_news)
    # No access log: a query may hold a token.
    config = uvicorn.Config(
        site,
        lifespan="off",
        log_config=None,
        access_log=False,
        timeout_graceful_shutdown=math.ceil(grace),
        ws_max_size=2**20,
    )
    server = uvicorn.Server(config)
    with _bind(site, host, port) as listener:
        async with site:
            # uvicorn raises the signal again when it has stopped, which would keep the runtime from closing.
            stops = (signal.SIGINT, signal.SIGTERM)
            before = [signal.signal(each, lambda *_: setattr(server, "should_exit", True)) for each in stops]
            try:
                address, port = listener.getsockname()[:2]
                address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
                on_ready(f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}")
                await server.serve([listener])
            finally:
                for each, handler in zip(stops, before, strict=True):
                    signal.signal(each, handler)


def _is_news(record: logging.LogRecord) -> bool:
    """uvicorn says how many requests it cancels on stopping, and then adds a traceback for each."""
    return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))


def _bind(site: Site, host: str, port: int) -> socket.socket:
    if not 0 <= port < 2**16:
        raise DefinitionError(f"A port is a number from 0 to 65535, not {port}.")
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not (is_loopback(str(address[0])) or site._gate.needs_credentials):
            raise DefinitionError(
                f"Other machines can reach {host}, so it needs a token. Set COVEY_TOKEN; `covey keygen` makes one."
            )
        listener = socket.create_server(address, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        raise DefinitionError(f"Cannot listen on {host}, port {port}: {error}. Change --host or --port.") from None
    # Connections inherit this. asyncio sets it only on sockets that were made with an explicit protocol.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
