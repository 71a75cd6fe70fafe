"""The nodes of a simulation: each a process with a real `Runtime`, which hosts some of the program."""

import asyncio
import random
from collections.abc import Callable, Coroutine
from unittest.mock import patch

from covey import Runtime
from simulation.clock import Process
from simulation.network import EVERYONE, Endpoint, Network
from simulation.program import Program
from simulation.store import Connection, Database

LEASE = NODE_TIMEOUT = 0.8
_POLLERS = ("Sweeper.", "Deliveries._poll")


class Node(Process):
    """`runtime` is set while it is open for business."""

    def __init__(self, cluster: "Cluster", members: list) -> None:
        super().__init__(cluster.database.clock)
        self.cluster, self.members, self.name = cluster, members, f"node {len(cluster.nodes)}"
        self.connection = Connection(cluster.database, self)
        self.endpoint: Endpoint | None = None
        self.runtime: Runtime | None = None
        self.has_crashed = False
        self._idle_tasks: set[asyncio.Task] = set()
        self._closing = asyncio.Event()
        self.loop.set_exception_handler(self._report)
        self.start(self._serve)

    def start(self, work: Callable[[], Coroutine]) -> None:
        self.call(lambda: self.loop.create_task(work()).add_done_callback(self._check))

    def shut_down(self) -> None:
        self.runtime = None
        self.call(self._closing.set)

    def crash(self) -> None:
        self.runtime, self.has_crashed = None, True
        self.kill()

    def busy_tasks(self) -> list[asyncio.Task]:
        """Its tasks, apart from those that an idle node has."""
        return [] if self.has_crashed else [task for task in self.tasks() if task not in self._idle_tasks]

    async def _serve(self) -> None:
        options = {"lease": LEASE, "node_timeout": NODE_TIMEOUT, "host_wait": 30, "grace": self.cluster.grace}
        if self.cluster.network:
            with patch("covey.runtime._runtime.find_plugin", lambda kind, url: self._connect):
                runtime = Runtime(EVERYONE, self.connection, **options)
        else:
            runtime = Runtime(store=self.connection, **options)
        async with runtime:
            self._idle_tasks = set(self.tasks())
            for member in self.members:
                await (runtime.host(member, deps=self.cluster.program) if hasattr(member, "act") else member(runtime))
            self._idle_tasks |= {task for task in self.tasks() if task.get_coro().__qualname__.startswith(_POLLERS)}
            self.runtime = None if self._closing.is_set() else runtime
            await self._closing.wait()
            self._idle_tasks = set()

    def _connect(self, url: str, options) -> Endpoint:
        self.endpoint = Endpoint(self.cluster.network, self, options)
        return self.endpoint

    def _check(self, task: asyncio.Task) -> None:
        if not task.cancelled() and task.exception():
            self._report(self.loop, {"message": "a task failed", "exception": task.exception()})

    def _report(self, loop: asyncio.AbstractEventLoop, context: dict) -> None:
        if "never retrieved" not in context["message"]:  # The garbage collector says that, when it likes.
            self.cluster.program.world.fail("unhandled error", f"{context['message']}: {context.get('exception')!r}")


class Cluster:
    def __init__(self, program: Program, database: Database, seed: str) -> None:
        source = random.Random(f"{seed}/cluster")
        self.program, self.database, self.nodes = program, database, []
        self.network, self.grace = None, source.choice((0, 0.05, 1))
        runs, workers = program.runs, program.workers
        if program.world.is_undisturbed:
            roles = [runs + workers]
        elif workers:
            self.network = Network(database.clock, seed, source.choice((0.0002, 0.002)))
            roles = source.choice(([runs + workers] * 2, [runs, workers], [runs, workers], [runs, workers, workers]))
        else:
            roles = [runs] * source.choice((1, 2))
        for members in roles:
            self.add(members)

    def add(self, members: list) -> None:
        self.nodes.append(Node(self, members))

    def serving(self) -> list[Node]:
        return [node for node in self.nodes if node.runtime]

    def dispose(self) -> None:
        database = self.database
        database.on_commit, database.on_write, self.program.world.on_effect = [], lambda _: None, lambda: None
        database.clock.forget_timers()
        for node in self.nodes:
            node.dispose()
