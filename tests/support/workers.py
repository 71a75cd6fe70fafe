"""How many processes the suite runs in."""

import os
from pathlib import Path

import psutil

MOST = 8  # Test files are not split, so beyond this the longest of them sets the time.
BYTES_EACH = 3 << 30  # for a small model, beside a browser or a database


def worker_count() -> int:
    """One more than the cores that this process may use, since many tests wait for leases, as far as memory allows."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    memory = psutil.virtual_memory().available
    if quota := _container_limit("cpu.max"):
        cores = min(cores, round(quota[0] / quota[1]))
    if limit := _container_limit("memory.max"):
        memory = min(memory, limit[0])
    return max(1, min(cores + 1, memory // BYTES_EACH, MOST))


def _container_limit(name: str) -> list[int]:
    """The numbers in a cgroup's file, or none where there is no limit. A container sees all of its host's resources."""
    try:
        return [int(word) for word in Path("/sys/fs/cgroup", name).read_text().split()]
    except (OSError, ValueError):
        return []
