"""Hearing PostgreSQL's notifications, on a connection and a thread of their own."""

import asyncio
import selectors
import socket
from collections.abc import Callable
from contextlib import suppress
from threading import Thread
from typing import Any

import psycopg

from covey.runtime._store_link import POLL, StoreLink

CHANNEL = "covey"


class Listener:
    """Passes each notification on to `link`, and connects again for as long as it takes. Meanwhile nodes poll."""

    def __init__(self, link: StoreLink, connect: Callable[[], psycopg.Connection[Any]]) -> None:
        self._link, self._connect, self._loop = link, connect, asyncio.get_running_loop()
        self._stopped, self._stopper = socket.socketpair()
        self._thread = Thread(target=self._serve, name="covey-store-listener", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """This blocks, but not for as long as a connection can take."""
        self._stopper.close()
        self._thread.join(1)

    def _serve(self) -> None:
        with self._stopped, suppress(RuntimeError):  # The event loop has been closed.
            while True:
                with suppress(psycopg.Error), self._connect() as connection:
                    return self._listen(connection)
                self._link.is_listening = False
                self._loop.call_soon_threadsafe(self._link.notify)
                if self._is_stopped_within(5 * POLL):
                    return None

    def _listen(self, connection: psycopg.Connection[Any]) -> None:
        connection.execute(f"LISTEN {CHANNEL}")
        self._link.is_listening = True
        self._loop.call_soon_threadsafe(self._link.notify)  # for whatever was missed
        while True:
            for topic in {each.payload for each in connection.notifies(timeout=0)}:
                self._loop.call_soon_threadsafe(self._link.notify, topic)
            if self._is_stopped_within(None, connection):
                return

    def _is_stopped_within(self, seconds: float | None, *others: psycopg.Connection[Any]) -> bool:
        with selectors.DefaultSelector() as selector:
            selector.register(self._stopped, selectors.EVENT_READ)
            for connection in others:
                selector.register(connection, selectors.EVENT_READ)
            return any(key.fileobj is self._stopped for key, _ in selector.select(seconds))
