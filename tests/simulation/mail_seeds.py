"""Simulating one seed of the program in `mail`: every job must become one run, in order, and no message be lost."""

import random
from collections import Counter, defaultdict

from covey import CoveyError
from covey.agents.core._events import ConversationJoined, RunEnded, RunResumed
from covey.agents.runs._conversation import Conversation
from covey.runtime.runs._shared import SPACE
from simulation.clock import Clock
from simulation.cluster import Cluster
from simulation.determinism import seeded
from simulation.faults import Faults
from simulation.mail import ATTEMPTS, BUDGET, Job, MailProgram, generate_jobs
from simulation.plan import Plan
from simulation.seeds import HANG, Outcome, warnings_to
from simulation.store import Database, at_once
from simulation.world import World
from support.scripts import assert_valid

_TRY_AGAIN = 0.7


def simulate_mail(seed: int) -> Outcome:
    jobs = generate_jobs(seed)
    outcome = Outcome(seed, "\n".join(map(str, jobs)), option="--mail ")
    outcome.counts.update(name for job in jobs for name in (job.way, *job.deeds))
    _Simulation(outcome, jobs).run()
    return outcome


class _Simulation:
    def __init__(self, outcome: Outcome, jobs: list[Job]) -> None:
        self._outcome, self._jobs, self._seed = outcome, jobs, f"{outcome.seed}/mail"
        self._source = source = random.Random(self._seed)
        self._clock = Clock(source.choice((1e-6, 2e-5, 1e-4)))
        self._world = World(Plan(None, {}, {}), self._clock, source, None)
        self._database = Database(self._clock, source, source.choice((0.0003, 0.003, 0.01)))
        self._database.on_commit.append(self._world.note)
        self._sent = 0

    def run(self) -> None:
        world, database = self._world, self._database
        with seeded(self._seed, self._clock), warnings_to(world):
            self._program = MailProgram(world, self._jobs, self._outcome.seed)
            self._cluster = cluster = Cluster(self._program, database, self._seed)
            cluster.add(self._program.runs)
            try:
                self._run()
            finally:
                self._outcome.failures += world.failures
                self._outcome.trace += world.trace
                cluster.dispose()

    def _run(self) -> None:
        cluster, clock, world = self._cluster, self._clock, self._world
        clock.run_until(lambda: all(node.runtime for node in cluster.nodes), HANG)
        faults = Faults(cluster, self._source, self._outcome.counts, 8 * len(self._jobs), self._is_busy, None)
        self._send(0)
        while not world.failures and (self._is_busy() or any(node.busy_tasks() for node in cluster.nodes)):
            if clock.now > HANG:
                tasks = sorted(task.get_coro().__qualname__ for node in cluster.nodes for task in node.busy_tasks())
                return world.fail("hang", f"{self._sent} jobs were sent, and these tasks are left: {tasks}")
            clock.after(0.5, lambda: None)
            clock.run_until(lambda: False, 0.5)
        faults.stop()
        for check in (self._check_runs, self._check_conversations, self._check_subscribers, self._check_budget):
            check() if not world.failures else None

    def _send(self, number: int) -> None:
        """One sender, which goes on to its next job when some node has accepted this one."""

        async def attempt(runtime) -> None:
            try:
                await self._program.send(self._jobs[number], runtime)
            except CoveyError:
                return
            if self._sent == number:
                self._sent += 1
                self._clock.after(self._source.choice((0, 0, 0.05)), self._send, number + 1)

        if self._sent == number < len(self._jobs):
            if nodes := self._cluster.serving():
                runtime = (node := self._source.choice(nodes)).runtime
                node.start(lambda: attempt(runtime))
            self._clock.after(_TRY_AGAIN, self._send, number)

    def _is_busy(self) -> bool:
        ends = (events[-1] for events in self._database.journals.values())
        messages = sum(
            each.ready + each.delayed + each.held for each in at_once(self._database.memory.messages.counts())
        )
        has_open_runs = any(not isinstance(last, RunEnded) or last.status == "waiting" for last in ends)
        return self._sent < len(self._jobs) or has_open_runs or messages > 0

    def _check_runs(self) -> None:
        journals, counts = self._database.journals.values(), self._outcome.counts
        expected = Counter(job.task for job in self._jobs)
        expected.update(f"question {job.number}" for job in self._jobs if "forward" in job.deeds)
        found = Counter(events[0].task.text for events in journals)
        for task in expected - found:
            self._world.fail("message lost", f"{task} started no run")
        for task in found - expected:
            self._world.fail("message started two runs", task)
        for events in journals:
            counts["takeover"] += sum(isinstance(event, RunResumed) and event.after_loss for event in events)
            counts["stepped aside"] += sum(isinstance(event, ConversationJoined) for event in events) > 1
            if events[-1].status != "completed":
                self._world.fail("run did not complete", f"{events[0].task.text}: {events[-1].error}")

    def _check_conversations(self) -> None:
        by_address = defaultdict(list)
        for job in (job for job in self._jobs if job.way != "enqueue"):
            by_address[job.scope, job.customer].append(job)
        for address, jobs in by_address.items():
            conversation = Conversation(self._database.memory.records, *address)
            state = at_once(conversation.state())
            messages, context = at_once(conversation.past(state["runs"], state)).messages[:], state.get("context")
            said = [message.text for message in messages]
            if state["queue"]:  # Its last run has ended on a node that was lost before it could leave.
                self._outcome.counts["left for the next run to tidy"] += 1
                continue
            try:
                assert_valid(messages)
            except (AssertionError, ValueError):
                self._world.fail("history not valid", str(said))
            for way in {job.way for job in jobs}:
                tasks = [job.task for job in jobs if job.way == way]
                if [text for text in said if text in tasks] != tasks:
                    self._world.fail("messages out of order", f"{tasks} were sent, and the history is {said}")
            results = [f"{deed.removesuffix('e')}ed {job.number}" for job in jobs for deed in job.deeds]
            if wrong := [result for result in results if said.count(result) != 1]:
                self._world.fail("result not in the history once", f"{wrong} in {said}")
            updates = [job.number for job in jobs if "note" in job.deeds]
            updates += [-1 - job.number for job in jobs if "wait" in job.deeds]
            if sorted(context["numbers"]) != sorted(updates):
                self._world.fail("update not made once", f"{updates} were made, and the context has {context}")

    def _check_subscribers(self) -> None:
        program, counts = self._program, self._outcome.counts
        dead = at_once(self._database.memory.messages.dead_letters(None, 0, 999))
        counts.update({"dead letter": len(dead), "retry": program.refused.total()})
        counts["delivered again"] += sum(times > 1 for times in program.booked.values())
        published = [job for job in self._jobs if "publish" in job.deeds]
        if self._database.published["ledger"] != len(published):
            self._world.fail("not published once", f"{self._database.published} for {len(published)} jobs")
        unbooked = [job.number for job in published if not program.booked[job.number]]
        if len(unbooked) > len(dead) or any(letter.attempts < ATTEMPTS for letter in dead):
            self._world.fail("message lost", f"{unbooked} were not booked, and the dead letters are {dead}")
        ends = [event for events in self._database.journals.values() for event in events if isinstance(event, RunEnded)]
        if (heard := Counter(notice[:2] for notice in program.notices)) != Counter((e.run_id, e.status) for e in ends):
            self._world.fail("notice lost", f"{len(ends)} ends and waits gave {heard}")

    def _check_budget(self) -> None:
        document = self._database.document(SPACE, BUDGET.name)
        held = sum(share["held"].get("model_calls", 0) for share in document["shares"].values())
        if document["spent"].get("model_calls", 0) + held < self._program.model_calls:
            self._world.fail("spending not charged", f"{self._program.model_calls} calls were made: {document}")
