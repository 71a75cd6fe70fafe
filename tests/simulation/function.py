"""The body of a generated workflow, `CustomAgent` or tool: ordinary asyncio and anyio code around calls on `ctx`."""

import asyncio
from contextlib import contextmanager
from math import inf
from typing import TYPE_CHECKING

import anyio

from covey import BudgetExceeded, Context
from simulation.plan import RUN, TENANT, Part
from simulation.tools import TOOLS, Payment, nested_step, ticket
from simulation.values import chosen, digest, mix
from simulation.world import CUT_SHORT, Refused

if TYPE_CHECKING:
    from simulation.program import Program

LATE = "late"


class Function:
    """One execution. It has a method for each kind of part, which takes a value and returns the next one.

    In the undisturbed run, a choice that is pinned is taken as made: only the winner of a race runs, for example.
    """

    def __init__(self, program: "Program", ctx: Context) -> None:
        self._program, self._world, self._ctx, self._pinned = program, program.world, ctx, program.world.pinned

    async def sequence(self, part: Part, value: str) -> str:
        value = mix(part.site, value)
        for each in part.parts:
            value = await getattr(self, f"_{each.kind}")(each, value)
        return value

    _branch = sequence

    async def _choice(self, part: Part, value: str, choose) -> str:
        return chosen(value, part.site, self._pinned.get(part.site) or await choose())

    def _member(self, part: Part):
        return self._program.members[part.parts[0].site]

    async def _step(self, part: Part, value: str) -> str:
        return await self._ctx.step(TOOLS[part.variant], part.site, value)

    async def _nested_step(self, part: Part, value: str) -> str:
        return await self._ctx.step(nested_step, part.site, value)

    async def _ticket(self, part: Part, value: str) -> str:
        return await self._choice(part, value, lambda: self._ctx.step(ticket))

    async def _record(self, part: Part, value: str) -> str:
        return await self._choice(part, value, lambda: self._ctx.record(self._world.fresh))

    async def _ask(self, part: Part, value: str) -> str:
        question = mix(part.site, value)
        answer = self._pinned.get(part.site)
        if answer != LATE:
            answer = await self._ctx.ask(question, deadline=part.seconds, default=LATE)
        return chosen(mix(value, answer), part.site, LATE if answer == LATE else "answered")

    async def _sleep(self, part: Part, value: str) -> str:
        await self._ctx.sleep(0 if self._world.is_undisturbed else part.seconds)
        return value

    async def _wait_for(self, part: Part, value: str) -> str:
        async def wait() -> str:
            try:
                payment = await self._ctx.wait_for(part.variant, Payment, timeout=part.seconds)
            except TimeoutError:
                return LATE
            self._world.signals_seen.add(signal := f"{part.variant}_{payment.number}")
            return signal

        return await self._choice(part, value, wait)

    async def _update(self, part: Part, value: str) -> str:
        async def update() -> str:
            return digest((await self._ctx.update(lambda state: state.updates.append(part.site))).updates)

        return await self._choice(part, value, update)

    async def _state(self, part: Part, value: str) -> str:
        return chosen(value, part.site, self._pinned.get(part.site) or digest(self._ctx.state.updates))

    async def _emit(self, part: Part, value: str) -> str:
        self._ctx.emit("progress", [part.site, value])
        return value

    async def _run(self, part: Part, value: str) -> str:
        return mix(await self._ctx.run(self._member(part), value))

    async def _turn(self, part: Part, value: str) -> str:
        return mix(value, await self._ctx.turn(self._member(part)))

    async def _start(self, part: Part, value: str) -> str:
        await self._ctx.start(self._member(part), value)
        return value

    async def _first(self, part: Part, value: str) -> str:
        if winner := self._pinned.get(part.site):
            output = await self._ctx.run(self._program.members[part.site].by_name[winner], value)
        else:
            [(winner, output)] = (await self._ctx.run(self._program.members[part.site], value)).items()
        return chosen(mix(output), part.site, winner)

    async def _capped(self, part: Part, value: str) -> str:
        budget = self._program.budget(part.name) if part.variant == "call" else None
        try:
            if self._pinned.get(part.site) != "exhausted":
                return chosen(mix(await self._ctx.run(self._member(part), value, budget=budget)), part.site, "enough")
        except BudgetExceeded as error:
            if error.budget in (RUN, TENANT):
                raise
        return chosen(value, part.site, "exhausted")

    async def _catch(self, part: Part, value: str) -> str:
        try:
            await self.sequence(part, value)
        except Refused as error:
            return await self._ctx.step(TOOLS["once"], part.site, mix(error))
        return "The error was not raised."

    async def _finally(self, part: Part, value: str) -> str:
        outcome = f"{CUT_SHORT} {value}"
        try:
            outcome = await self.sequence(part, value)
        finally:
            value = await self._ctx.step(TOOLS["idempotent"], part.site, outcome)
        return value

    async def _gather(self, part: Part, value: str) -> str:
        return mix(*await asyncio.gather(*(self.sequence(branch, value) for branch in part.parts)))

    async def _semaphore(self, part: Part, value: str) -> str:
        permits = asyncio.Semaphore(len(part.parts) - 1)

        async def limited(site: int) -> str:
            async with permits:
                return await self.sequence(self._world.plan.sites[site], value)

        results = await asyncio.gather(*(limited(branch.site) for branch in part.parts), return_exceptions=True)
        for result in results:
            if isinstance(result, BaseException):
                raise result
        return mix(*results)

    async def _task_group(self, part: Part, value: str) -> str:
        with _first_error(), _without_leftover_cancellation():
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(self.sequence(branch, value)) for branch in part.parts]
        return mix(*(task.result() for task in tasks))

    async def _anyio_group(self, part: Part, value: str) -> str:
        results = {}

        async def keep(site: int) -> None:
            results[site] = await self.sequence(self._world.plan.sites[site], value)

        with _first_error():
            async with anyio.create_task_group() as group:
                for branch in part.parts:
                    group.start_soon(keep, branch.site)
        return mix(*(results[branch.site] for branch in part.parts))

    async def _as_completed(self, part: Part, value: str) -> str:
        async def numbered(number: int) -> tuple[int, str]:
            return number, await self.sequence(part.parts[number], value)

        # Given coroutines, `as_completed` starts them in the order of their addresses. This shuffle stands in for that.
        numbers = self._world.source.sample(range(len(part.parts)), len(part.parts))
        tasks = [asyncio.create_task(numbered(number)) for number in numbers]
        results = [await each for each in asyncio.as_completed(tasks)]
        order = "".join(str(number) for number, _ in results)
        return chosen(mix(*(result for _, result in sorted(results))), part.site, self._pinned.get(part.site) or order)

    async def _race(self, part: Part, value: str) -> str:
        if winner := self._pinned.get(part.site):
            return chosen(await self.sequence(part.parts[int(winner)], value), part.site, winner)
        tasks = [asyncio.create_task(self.sequence(branch, value)) for branch in part.parts]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        winner = min(map(tasks.index, done))
        return chosen(tasks[winner].result(), part.site, winner)

    async def _timeout(self, part: Part, value: str) -> str:
        seconds, scope = None if part.site in self._pinned else part.seconds, None
        try:
            if self._pinned.get(part.site) != LATE and part.variant == "asyncio":
                async with asyncio.timeout(seconds):
                    return chosen(await self.sequence(part, value), part.site, "prompt")
            elif self._pinned.get(part.site) != LATE:
                with (scope := anyio.move_on_after(seconds)):
                    return chosen(await self.sequence(part, value), part.site, "prompt")
        except TimeoutError:
            pass
        except asyncio.CancelledError:
            # `gather` may raise a cancellation without the message by which anyio knows its own.
            is_outer = asyncio.current_task().cancelling() or anyio.current_effective_deadline() == -inf
            if is_outer or not (scope and scope.cancel_called):
                raise
        return chosen(value, part.site, LATE)


@contextmanager
def _without_leftover_cancellation():
    """In some Pythons, a task group whose child fails leaves its task marked as cancelled. That defeats a timeout."""
    task = asyncio.current_task()
    before = task.cancelling()
    try:
        yield
    except ExceptionGroup:
        if task.cancelling() > before:
            task.uncancel()
        raise


@contextmanager
def _first_error():
    try:
        yield
    except ExceptionGroup as group:
        raise group.exceptions[0] from None
