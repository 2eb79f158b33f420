"""One study, as a pure function of its trials' results.

It schedules `parallel` imaginary workers on a clock that counts steps, and each decision sees
exactly the jobs that have ended by that clock. So the study is the same on any number of real
workers, and resuming it is replaying it. Without steps, all jobs are equally long.
"""

import heapq
import math
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from operator import le

import numpy as np

from sweeps.engine.search.candidate import Candidate, Decision, Job, Reading
from sweeps.engine.search.freeze_thaw import FreezeThaw
from sweeps.engine.search.judge import Judge
from sweeps.engine.search.proposer import Proposer
from sweeps.planning.domain import Proposal
from sweeps.planning.search import Search
from sweeps.results.best import pareto_front
from sweeps.results.gaussian_process import one_thread

FIRST_WAVE = 16  # jobs at once before any result; the number then doubles with each wave


class Study:
    """Call `advance` for jobs, and `report` each job's readings until it has a verdict."""

    def __init__(
        self,
        search: Search,
        judge: Judge,
        proposer: Proposer,
        decisions: Sequence[Decision] = (),
        proposals: Mapping[int, Proposal] | None = None,
    ) -> None:
        """`decisions` and `proposals` are an earlier run's."""
        self.search, self.judge, self.proposer = search, judge, proposer
        self.most = search.candidates or math.inf
        self.script = deque(sorted(d for d in decisions if d.number < self.most))
        self.proposals = proposals or {}
        self.order = max((decision.order + 1 for decision in decisions), default=0)
        self.rule = FreezeThaw(search.max_steps, search.prune) if search.max_steps else None
        self.width = judge.repeats * judge.folds

        self.candidates: list[Candidate] = []
        self.unfinished: dict[int, Candidate] = {}  # the running and the stopped ones
        self.running: list[tuple[int, int, Job]] = []  # a heap, by the clock at their ends
        self.complete: list[Candidate] = []
        self.leader: Candidate | None = None  # the best complete one, by the first objective
        self.front: dict[Candidate, list[float]] = {}  # the losses of those that none beats
        self.clock = self.started = self.settled = 0
        self.spent = 0  # steps, with those that running jobs have reserved
        self.long_shots = 0  # that were due when the latest job started
        self.may_decide = True  # false from a decision to wait until the next result
        self.closed = False  # out of time: it only sees to it that there is a winner
        self.told_to_stop = False  # by an Optuna objective's `study.stop`
        self.changed: set[Candidate] = set()

    @property
    def finished(self) -> bool:
        return not self.running and not self.may_decide

    @property
    def untold(self) -> int:
        """How many candidates have no result yet."""
        return sum(not job.candidate.readings for *_, job in self.running)

    def advance(self) -> list[Job]:
        """Settle the jobs that have verdicts, in the clock's order. Returns the jobs that start."""
        jobs = []
        while True:
            while self.may_decide and (job := self._next_job()):
                jobs.append(job)
            self.may_decide = False
            if not self.running or not self.running[0][2].verdict:
                return jobs
            self.clock, _, job = heapq.heappop(self.running)
            self._settle(job)

    def report(self, job: Job, readings: list[Reading]) -> None:
        """Give the job a verdict, or else raise its `repeats`."""
        job.readings, job.verdict = readings, None
        job.verdict = self.judge.verdict(job)
        if not job.verdict:
            job.repeats = self.judge.next_repeats(job.repeats)

    def refuse(self, job: Job, reason: str) -> None:
        """The experiment will not run this setting."""
        job.verdict, job.candidate.error = "failed", reason

    def close(self, given_up: Collection[Job]) -> None:
        """Only see to it that there is a winner, without these jobs. A later run takes them up."""
        self.running = sorted(entry for entry in self.running if entry[2] not in given_up)
        for job in given_up:
            self.spent -= job.reserved
            job.candidate.state, job.candidate.reach = "stopped", job.candidate.steps
            self.changed.add(job.candidate)
        self.may_decide = self.may_decide or not self.finished or bool(given_up)
        self.closed = True

    def take_changed(self) -> set[Candidate]:
        changed, self.changed = self.changed, set()
        return changed

    def winners(self) -> list[Candidate]:
        """The best complete candidate, or the Pareto front; the earliest of any that tie."""
        complete = sorted(self.complete, key=lambda candidate: candidate.number)
        losses = [self.judge.losses_of(candidate) for candidate in complete]
        on_front = pareto_front(losses, ["minimize"] * len(self.judge.signs))
        return sorted((complete[at] for at in np.flatnonzero(on_front)), key=self.judge.losses_of)

    def _next_job(self) -> Job | None:
        """By the stored decisions while there are any, and then by new ones. None is to wait."""
        if len(self.running) >= self.search.parallel:
            return None
        if self.closed:
            with one_thread():
                return self._last_job()
        while self.script:
            decision = self.script[0]
            candidate = self.unfinished.get(decision.number)
            too_soon = self.settled < decision.after or (candidate and candidate.state == "running")
            if self.running and too_soon:
                return None
            self.script.popleft()
            if decision.number == len(self.candidates):
                proposal = self.proposer.adopt(decision.number, self.proposals[decision.number])
                return self._start(decision, self._add(proposal))
            if candidate and (decision.step or 0) > candidate.reach:  # unless a retry ended it
                return self._start(decision, candidate)
        if self.proposer.learns and len(self.running) >= max(FIRST_WAVE, self.settled):
            return None
        with one_thread():
            return self._decide()

    def _decide(self) -> Job | None:
        """Ask the proposer and, with steps, the rule."""
        number, unfinished = len(self.candidates), list(self.unfinished.values())
        outlook = self.proposer.outlook(self.order, unfinished, self.rule)
        may_add = number < self.most and outlook.has_new(number)
        if not self.rule:
            return self._decided(self._add(outlook.propose(number)), None) if may_add else None
        steps_left = ((self.search.total_steps or math.inf) - self.spent) / self.width
        if may_add and number < len(self.proposer.starts) and steps_left >= self.rule.max_steps:
            choice: tuple[Candidate | None, int] | None = None, self.rule.rungs[0]
        else:
            # Once the candidates have run out, only a budget of steps is there to be used up.
            frugal = number >= self.most or (not may_add and not self.search.total_steps)
            promise = outlook.promise_of_new(number) if may_add else None
            choice = self.rule.choose(
                outlook.prospects(),
                promise,
                steps_left,
                frugal and bool(self.leader),
                self._long_shots() > self.long_shots,
            )
        if choice is None:
            return None
        return self._decided(choice[0] or self._add(outlook.propose(number)), choice[1])

    def _last_job(self) -> Job | None:
        """Complete the most promising stopped candidate, if none is complete."""
        stopped = [candidate for candidate in self.unfinished.values() if candidate.readings]
        if self.running or self.leader or not stopped or not self.rule:
            return None
        prospects = self.proposer.outlook(self.order, stopped, self.rule).prospects()
        return self._decided(min(prospects, key=lambda p: p.loss).candidate, self.rule.max_steps)

    def _long_shots(self) -> int:
        return self.rule.long_shots(self.spent / self.width) if self.rule else 0

    def _add(self, proposal: Proposal) -> Candidate:
        candidate = Candidate(len(self.candidates), proposal, self.proposer.declared)
        self.candidates.append(candidate)
        self.unfinished[candidate.number] = candidate
        return candidate

    def _decided(self, candidate: Candidate, step: int | None) -> Job:
        self.order += 1
        return self._start(
            Decision(self.order - 1, self.settled, candidate.number, step), candidate
        )

    def _start(self, decision: Decision, candidate: Candidate) -> Job:
        length = FreezeThaw.cost(candidate, decision.step) if decision.step else 0
        trials = self.width - sum(reading.state != "paused" for reading in candidate.readings)
        repeats = self.judge.next_repeats(0)
        job = Job(decision, candidate, repeats, length * trials, self.leader, len(self.complete))
        job.front = list(self.front)
        candidate.state, candidate.reach = "running", decision.step or 0
        self.long_shots = max(self.long_shots, self._long_shots())
        self.spent += job.reserved
        self.started += 1
        heapq.heappush(self.running, (self.clock + length, self.started, job))
        self.changed.add(candidate)
        return job

    def _settle(self, job: Job) -> None:
        candidate, judge = job.candidate, self.judge
        assert job.verdict
        self.spent += _steps_run(candidate.readings, job.readings) - job.reserved
        candidate.state, candidate.readings = job.verdict, job.readings
        candidate.scores = judge.scores(job.readings)
        if candidate.state != "stopped":
            del self.unfinished[candidate.number]
        if candidate.state == "complete":
            self.complete.append(candidate)
            best = judge.losses_of(self.leader)[0] if self.leader else math.inf
            self.leader = candidate if judge.losses_of(candidate)[0] < best else self.leader
            if candidate.suggested:
                self._add_to_front(candidate)
        if any(reading.suggested and reading.suggested.get("stop") for reading in job.readings):
            self.most, self.told_to_stop = len(self.candidates), True
        progress = self.rule.progress(candidate.reach) if self.rule else 1.0
        self.proposer.tell(candidate, progress if candidate.state == "stopped" else 1.0, judge)
        self.settled += 1
        self.may_decide = True
        self.changed.add(candidate)

    def _add_to_front(self, candidate: Candidate) -> None:
        losses, front = self.judge.losses_of(candidate), self.front
        if not any(all(map(le, other, losses)) for other in front.values()):
            self.front = {c: other for c, other in front.items() if not all(map(le, losses, other))}
            self.front[candidate] = losses


def _steps_run(before: list[Reading], after: list[Reading]) -> int:
    """At least one, so that a budget of steps ends even if no trial logs any."""
    total = sum(reading.steps for reading in after)
    for earlier, later in zip(before, after, strict=False):
        if earlier.resumable or earlier.state != "paused":
            total -= min(earlier.steps, later.steps)
    return max(total, 1)
