"""Which versions of a member are hosted, on this node and in its cluster, and which of them goes on with a run."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from covey.agents.engine._actor import turns_topic
from covey.agents.engine._versions import described, highest
from covey.agents.runs._definition import Definition
from covey.agents.runs._options import RunConfig
from covey.agents.runs._slots import Slots
from covey.runtime._errors import DefinitionChanged
from covey.runtime._queue_store import ANY_VERSION
from covey.runtime._run_record import RunRecord
from covey.runtime._runtime import Runtime


class Hosted:
    """The members that a runtime hosts, by name and version."""

    def __init__(self) -> None:
        self._configs: dict[tuple[str, str], RunConfig] = {}
        self._slots: dict[tuple[str, str], Slots] = {}
        self.concurrency: int | None = None
        """That of a member which is hosted without one."""

    def add(self, config: RunConfig, slots: Slots) -> None:
        key = config.member.name, config.member._run_version
        self._configs[key], self._slots[key] = config, slots

    def configs(self) -> list[RunConfig]:
        return list(self._configs.values())

    def latest(self, name: str) -> RunConfig | None:
        """The highest version of the member with that name."""
        return self._configs.get((name, highest(version for other, version in self._configs if other == name)))

    def slots_of(self, member: Definition[Any]) -> Slots | None:
        return self._slots.get((member.name, member._run_version)) if self._slots else None

    def is_full(self, name: str, version: str) -> bool:
        return (name, version) in self._slots and self._slots[name, version].is_full

    def clear(self) -> None:
        self._configs.clear()

    def like(self, member: Definition[Any]) -> RunConfig | None:
        """The one that has the name and the version of `member`."""
        return self._configs.get((member.name, member._run_version)) if self._configs else None

    def names_by_version(self) -> dict[str, list[str]]:
        names = defaultdict(list)
        for name, version in self._configs:
            names[version].append(name)
        return names

    def for_run(self, run: RunRecord, given: RunConfig | None = None) -> RunConfig | None:
        """What to go on with `run`: the caller's config, unless that is of another version, or else a hosted one."""
        if given and (given.member.name != run.team or given.member.blueprint.takes(run.version)):
            return given
        hosted = self.latest(run.team) if run.version == ANY_VERSION else self._configs.get((run.team, run.version))
        if not (hosted and given):
            return hosted
        # What the caller passed applies. What its own version is hosted with does not.
        own = self.like(given.member) or RunConfig(given.member, None, None)
        deps = hosted.deps if given.deps is own.deps else given.deps
        models = hosted.models if given.models is own.models else given.models
        return replace(given, member=hosted.member, deps=deps, models=models)


def not_hosted(run: RunRecord) -> DefinitionChanged:
    return DefinitionChanged(
        f'Run "{run.id}" started with {described(run.version)} of "{run.team}", and stays on it. Resume it with that '
        "code, or host that code beside the new until its runs have ended, or cancel the run."
    )


def worker_kind(name: str, version: str = "") -> str:
    """The kind that a hosted member's actors have, which is also the name of their group on the bus."""
    return f"agent:{name}@{version}" if version else f"agent:{name}"


def offered_versions(runtime: Runtime, name: str) -> list[str]:
    """The versions of a member that the cluster hosts. One that only draining nodes have is the last resort."""
    system, kind = runtime.system, worker_kind(name)
    groups = system.bus.topics.audience(turns_topic(name)).groups
    found = [group for group in groups if group == kind or group.startswith(f"{kind}@")]
    if len(found) > 1 and (cluster := system.cluster):
        found = [each for each in found if not all(cluster.is_draining(one.node) for one in groups[each])] or found
    return [group[len(kind) + 1 :] for group in found]
