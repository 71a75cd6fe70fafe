"""Virtual time, and the processes that run in it.

Each process has a real asyncio event loop of its own, so one can be frozen or killed while the others go on.
"""

import asyncio
import heapq
import selectors
from collections.abc import Callable
from contextvars import Context
from itertools import count
from math import inf


class Clock:
    """Runs timed callbacks and processes in order of time. Each turn of a process's event loop takes `tick` seconds."""

    def __init__(self, tick: float) -> None:
        self.now, self.tick = 0.0, tick
        self.processes: list[Process] = []
        self._timers: list[tuple] = [(inf,)]
        self._order = count()

    def after(self, seconds: float, callback: Callable, *args) -> None:
        """Call back outside every process."""
        heapq.heappush(self._timers, (self.now + seconds, next(self._order), callback, args))

    def forget_timers(self) -> None:
        self._timers = [(inf,)]

    @property
    def next_timer(self) -> float:
        return self._timers[0][0]

    def run_until(self, is_done: Callable[[], object], seconds: float) -> bool:
        """False if `is_done` does not hold within `seconds`."""
        deadline = self.now + seconds
        while not is_done():
            when, chosen = self._timers[0][0], None
            for process in self.processes:
                if process.wakes < when and process.thaws < when:
                    when, chosen = max(process.wakes, process.thaws), process
            if when > deadline:
                return False
            self.now = max(self.now, when)
            if chosen:
                chosen.run(deadline)
            else:
                _, _, callback, args = heapq.heappop(self._timers)
                callback(*args)
        return True


class Process:
    """An event loop that runs only when the clock lets it."""

    def __init__(self, clock: Clock) -> None:
        self.clock, self.wakes, self.thaws, self._deadline = clock, inf, 0.0, inf
        self.loop = _Loop(_Selector(self._before_turn), clock)
        self.loop.set_task_factory(lambda loop, coroutine, **options: asyncio.Task(coroutine, loop=loop, **options))
        clock.processes.append(self)

    @property
    def is_dead(self) -> bool:
        return self.thaws == inf

    def tasks(self) -> list[asyncio.Task]:
        return [task for task in self.loop.tasks if not task.done()]

    def call(self, callback: Callable, *args) -> None:
        """Call back inside the process, as input from a socket would."""
        if not self.is_dead:
            self.loop.call_soon(callback, *args, context=Context())
            self.wakes = min(self.wakes, self.clock.now)

    def freeze(self, seconds: float) -> None:
        self.thaws = max(self.thaws, self.clock.now + seconds)

    def kill(self) -> None:
        self.thaws = inf

    def run(self, deadline: float) -> None:
        self._deadline = deadline
        self.loop.run_forever()

    def dispose(self) -> None:
        """Unwind what is left, which the garbage collector would otherwise do during some later seed."""
        self.clock.processes[:], self.thaws = [self], 0.0
        self.loop.set_exception_handler(lambda loop, context: None)
        for _ in range(50):
            if not (tasks := self.tasks()):
                break
            for task in tasks:
                self.call(task.cancel)
            self.clock.run_until(lambda: all(task.done() for task in tasks), 0.02)
        self.kill()
        self.loop.close()

    def _before_turn(self, timeout: float | None) -> None:
        """The loop is about to wait for `timeout`. Hand over to the clock if it is idle, or something else is due."""
        clock = self.clock
        if timeout == 0:
            self.wakes = clock.now = clock.now + clock.tick
            if clock.now < clock.next_timer and clock.now < self._deadline:
                return
        else:
            self.wakes = inf if timeout is None else clock.now + timeout
        self.loop.stop()


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self, selector: selectors.BaseSelector, clock: Clock) -> None:
        self.clock, self.tasks, self._readings = clock, [], count()
        super().__init__(selector)

    def time(self) -> float:
        """No two readings are equal, as on a real clock, so timers of one length run out in the order they were set."""
        return self.clock.now + next(self._readings) * 1e-10


class _Selector(selectors.SelectSelector):
    def __init__(self, before_turn: Callable[[float | None], None]) -> None:
        super().__init__()
        self._before_turn = before_turn

    def select(self, timeout: float | None = None) -> list:
        self._before_turn(timeout)
        return []
