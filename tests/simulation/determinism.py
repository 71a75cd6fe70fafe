"""Replaces all that could differ between two runs of one seed: clocks, random ids, and the order of sets of objects."""

import asyncio
import importlib
import os
import pkgutil
import random
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import anyio
import pytest

from covey.agents.engine._call import Call
from covey.runtime.actors._envelope import Envelope
from covey.runtime.actors._timers import Timer
from covey.runtime.runs._journal import Journal
from simulation.clock import Clock

EPOCH = 1_800_000_000.0
"""The Unix time at which every simulation starts."""

_RUNTIME = ("actors", "cluster", "runs", "durable")
_AGENTS = ("core", "engine", "calls", "runs", "remote", "messaging", "hosting", "members", "teams")


class _Task(asyncio.Task):
    """A class whose hash can be replaced. Its loop keeps a list, because `asyncio.all_tasks` looks at every loop's."""

    def __init__(self, *args, **options) -> None:
        super().__init__(*args, **options)
        self.get_loop().tasks.append(self)


@contextmanager
def seeded(seed: str, clock: Clock) -> Iterator[None]:
    source, hashes = random.Random(f"{seed}/ids"), {}

    def seeded_hash(thing: object) -> int:
        try:
            return hashes[id(thing)][0]
        except KeyError:  # The thing is kept, so that no other gets its address.
            return hashes.setdefault(id(thing), (source.getrandbits(30), thing))[0]

    clocks = {
        "time": lambda: EPOCH + clock.now,
        "time_ns": lambda: int((EPOCH + clock.now) * 1e9),
        "monotonic": lambda: clock.now,
    }
    state, readers, classes = random.getstate(), _clock_readers(), _hashed_by_address()
    with pytest.MonkeyPatch.context() as patch:
        for module, name in readers:
            patch.setattr(module, name, clocks[name])
        for cls in classes:
            patch.setattr(cls, "__hash__", seeded_hash, raising=False)
        patch.setattr(os, "urandom", source.randbytes)
        patch.setattr(asyncio, "Task", _Task)
        random.seed(f"{seed}/backoff")
        try:
            yield
        finally:
            random.setstate(state)


@cache
def _clock_readers() -> list[tuple[object, str]]:
    """The module `time`, and each of Covey's that has imported a clock from it. None is left to be imported later."""
    for package in [*(f"covey.runtime.{name}" for name in _RUNTIME), *(f"covey.agents.{name}" for name in _AGENTS)]:
        for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
            importlib.import_module(f"{package}.{module.name}")
    modules = [time, *(module for name, module in sys.modules.items() if name.startswith("covey."))]
    names = ("time", "time_ns", "monotonic")
    return [(module, name) for module in modules for name in names if vars(module).get(name) is getattr(time, name)]


@cache
def _hashed_by_address() -> tuple[type, ...]:
    """The classes whose objects Covey, asyncio or anyio keep in sets and iterate over."""

    async def scope_class() -> type:
        return type(anyio.CancelScope())

    loop = asyncio.new_event_loop()
    try:
        return _Task, loop.run_until_complete(scope_class()), Call, Envelope, Timer, Journal
    finally:
        loop.close()
