"""`covey worker` processes for fault tests, and the team that they host."""

import asyncio
import signal
import sys
from contextlib import suppress
from pathlib import Path

from covey import Agent, Human, Pipeline, Remote, Swarm
from covey.testing import ToolCall
from support.crashing import bill, count, pay
from support.effects import noting

LEASE = 2.0

billing = Agent("billing", model=noting("billing", bill, 0.4), tools=[count, pay])
triage = Agent("triage", model=noting("triage", lambda _: ToolCall("transfer_to_billing"), 0.4), handoffs=["billing"])
# A run waits at its first member, so a client needs only the store to hand it to the workers: it answers.
team = Pipeline([Human("door"), Swarm([triage, Remote("billing")])], name="support", context_type=count.context_type)
hosted = [team, billing]


class Worker:
    """One process, which can be killed, frozen and started again. `prefix` is a command to run it under."""

    def __init__(self, *arguments, prefix=(), target="support.fleet:hosted", lease=LEASE):
        timing = ["--lease", str(lease), "--node-timeout", str(LEASE), "--grace", "10"]
        self._command = [*prefix, sys.executable, "-m", "covey", "worker", target, *timing, *arguments]
        self.process = None

    async def start(self):
        self.process = await asyncio.create_subprocess_exec(
            *self._command, cwd=Path(__file__).parents[1], stdout=asyncio.subprocess.PIPE
        )
        self.greeting = (await self.process.stdout.readline()).decode()
        assert "hosts" in self.greeting
        return self

    async def stop(self, how=signal.SIGKILL):
        if self.process:
            with suppress(ProcessLookupError):
                self.process.send_signal(how)
            await self.process.communicate()

    async def restart(self):
        await self.stop()
        await self.start()

    async def freeze(self, seconds=2 * LEASE):
        self.process.send_signal(signal.SIGSTOP)
        await asyncio.sleep(seconds)
        self.process.send_signal(signal.SIGCONT)
