"""`covey worker`: a node that hosts agents, teams and actors."""

import asyncio
import inspect
import multiprocessing
import multiprocessing.connection
import signal
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from types import FrameType
from typing import Any

from covey.agents.engine._concurrency import gather, raise_first
from covey.agents.hosting._host import hosting_together
from covey.agents.members._human import printable
from covey.agents.members._member import Member
from covey.agents.runs._manager import RunManager
from covey.cli._load import load_all, load_deps
from covey.cli._node import ANY_PORT, NODE, NodeOptions
from covey.runtime._errors import CoveyError, DefinitionError
from covey.runtime._runtime import Runtime
from covey.runtime.actors._actor import Actor

_STOP = (signal.SIGTERM, signal.SIGINT)


def worker(*targets: str, processes: int = 1, concurrency: int | None = None, node: NodeOptions = NODE) -> None:
    """Host agents, teams or actor classes until SIGTERM, then finish the work in hand.

    Args:
        targets: What to host, each a team file or MODULE:NAME. A NAME may be a list of several, or an async function
            that gets the runtime and hosts what it likes.
        processes: How many nodes to run. They take the ports from the transport's onwards.
        concurrency: The most runs of each agent or team that each node works on at once. Without it, a node takes
            queued runs while it has fewer than 100.
    """
    if not targets:
        raise DefinitionError("Say what to host, as in: covey worker support:billing")
    if not 1 <= processes <= 256:
        raise DefinitionError(f"--processes takes 1 to 256, not {processes}.")
    if concurrency is not None and not 1 <= concurrency <= 1_000_000:
        raise DefinitionError(f"--concurrency takes 1 to 1,000,000, not {concurrency}.")
    if processes == 1:
        _run_node(targets, node, concurrency, None)
    else:
        _supervise(targets, node, concurrency, processes)


def _supervise(targets: tuple[str, ...], node: NodeOptions, concurrency: int | None, count: int) -> None:
    """Run `count` nodes, pass signals on to them, and stop them all when one ends."""
    context, joining = multiprocessing.get_context("spawn"), node.joining
    transport, peers = joining.transport or ANY_PORT, joining.peer
    children: list[Any] = []
    running: list[Any] = []  # not yet told to stop: a second signal could find one past its own handler

    def stop(number: int = 0, frame: FrameType | None = None) -> None:
        while running:
            running.pop().terminate()

    for number in _STOP:
        signal.signal(number, stop)
    for index in range(count):
        address, tell_address = context.Pipe(duplex=False)
        advertise = joining.advertise and _nth(joining.advertise, index)
        own = replace(node, joining=replace(joining, transport=_nth(transport, index), advertise=advertise, peer=peers))
        children.append(child := context.Process(target=_run_node, args=(targets, own, concurrency, tell_address)))
        child.start()
        running.append(child)
        tell_address.close()
        try:
            peers += () if transport.startswith(("nats:", "tls:")) else (address.recv_bytes().decode(),)
        except EOFError:
            break
    multiprocessing.connection.wait([child.sentinel for child in children])
    stop()
    for child in children:
        child.join()
    sys.exit(1 if any(child.exitcode for child in children) else 0)


def _nth(address: str, index: int) -> str:
    if index and address.startswith("ipc://"):
        return f"{address}.{index}"
    host, _, port = address.rpartition(":")
    return f"{host}:{int(port) + index}" if address.startswith("tcp://") and port.isdigit() and int(port) else address


def _outlive(parent: multiprocessing.process.BaseProcess) -> None:
    """A node whose parent process was killed drains too."""
    parent.join()
    signal.raise_signal(signal.SIGTERM)


def _run_node(
    targets: tuple[str, ...],
    node: NodeOptions,
    concurrency: int | None,
    parent: multiprocessing.connection.Connection | None,
) -> None:
    async def start(runtime: Runtime, hosted: list[Any]) -> None:
        runtime.service(RunManager).hosted.concurrency = concurrency
        await _host_all(runtime, hosted, await load_deps(node.deps))
        line = printable(f"Node {runtime.node} at {runtime.address} hosts {_names(runtime)}.")
        print(f"{line}\n", end="", flush=True)  # one write, so that nodes which share a log keep their lines whole
        if parent is not None:
            with suppress(BrokenPipeError):  # with a broker, nobody waits for the address
                parent.send_bytes(runtime.address.encode())

    async def serve(hosted: list[Any]) -> None:
        stopping, loop = asyncio.Event(), asyncio.get_running_loop()
        for number in _STOP:
            loop.add_signal_handler(number, stopping.set)
        if (parent := multiprocessing.parent_process()) is not None:
            threading.Thread(target=_outlive, args=[parent], daemon=True).start()
        async with node.runtime() as runtime:
            # The user's functions may take long, or never return, and a signal must still be heard.
            raise_first((await gather([start(runtime, hosted), stopping.wait()], lambda *_: True)).values())
            await stopping.wait()
            await runtime.drain()

    try:
        hosted = [each for target in targets for each in _hostable(target, node.trust)]
        node.start_reporting()
        asyncio.run(serve(hosted))
    except CoveyError as error:
        sys.exit(f"covey: {printable(str(error))}")


def _hostable(target: str, trust: bool) -> list[Any]:
    listed = load_all(target, trust)
    for each in listed:
        if inspect.iscoroutinefunction(each):
            try:
                inspect.signature(each).bind("runtime")
            except TypeError:
                raise DefinitionError(f'"{target}" is called with the runtime, so give it one parameter.') from None
        elif not (isinstance(each, Member) or (isinstance(each, type) and issubclass(each, Actor))):
            raise DefinitionError(
                f'"{target}" gives a {type(each).__name__}. A worker takes an agent, a team, an Actor class, '
                "an async function of the runtime, or a list of those."
            )
    return listed


async def _host_all(runtime: Runtime, hosted: list[Any], deps: Any) -> None:
    async with hosting_together(runtime):
        for each in hosted:
            if isinstance(each, Member):
                await runtime.host(each, deps=deps)
            else:
                await (runtime.host(each) if isinstance(each, type) else each(runtime))


def _names(runtime: Runtime) -> str:
    kinds = (kind for kind in runtime.nodes()[0].hosts if not kind.startswith(("covey.", "schedule:")))
    return ", ".join(kind.removeprefix("agent:") for kind in kinds) or "nothing"
