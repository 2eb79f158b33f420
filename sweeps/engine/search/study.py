"""One Optuna study, as a pure function of its trials' results.

Candidate k is proposed, and pruned, from exactly the candidates up to k - `parallel`. So the study
is the same for any number of workers, and resuming it is replaying it over the stored trials.
"""

import json
import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import optuna
from optuna.samplers import BaseSampler, QMCSampler, RandomSampler, TPESampler
from optuna.trial import TrialState, create_trial

from sweeps.engine.search.naming import study_name
from sweeps.planning.parameters import Setting
from sweeps.planning.plan import Plan

FIRST_RUNG = 4  # the fewest pairs that Wilcoxon's test can tell apart at p = 0.1

Scores = tuple[float, ...]  # one for each objective


@dataclass(eq=False)
class Candidate:
    number: int
    proposal: dict[str, Any]  # in Optuna's terms
    setting: Setting
    rival: optuna.Study | None  # holds the best candidate at the time, to be pruned against
    state: str = "running"  # then complete, pruned or failed
    trials: list[str] = field(default_factory=list)  # asked for, by repeat
    scores: list[Scores] = field(default_factory=list)  # of those, once they are all in
    awaited: int = 0
    refusal: str | None = None  # why the experiment would not run it
    shards: int = 1

    def means(self) -> list[float]:
        return [math.fsum(column) / len(column) for column in zip(*self.scores, strict=True)]


class Study:
    def __init__(self, plan: Plan, base: Setting) -> None:
        assert plan.spec.search and plan.space
        self.plan, self.space, self.base, self.search = plan, plan.space, base, plan.spec.search
        self.directions: list[Any] = list(self.search.objectives.values())
        self.signs = [-1 if direction == "maximize" else 1 for direction in self.directions]
        self.worst = tuple(sign * math.inf for sign in self.signs)
        self.name = study_name(plan, base, self.search.sampler)
        self.label = plan.parameters.describe(base)

        self.memory = optuna.create_study(directions=self.directions, sampler=self._sampler(0))
        self.recorded: Mapping[int, str] = {}  # proposals that an earlier run stored, as JSON
        self.settled: list[Candidate] = []
        self.open: deque[Candidate] = deque()
        self.pruner = None
        if self.search.prune and len(self.signs) == 1 and plan.spec.repeats > FIRST_RUNG:
            from sweeps.engine.search.pruner import PairedPruner

            self.pruner = PairedPruner()
        self.leader: Candidate | None = None
        self.rival: optuna.Study | None = None

    @property
    def finished(self) -> bool:
        return len(self.settled) == self.search.candidates

    def advance(self) -> list[Candidate]:
        """Settle finished candidates in order, and propose one more for each. Returns the new."""
        new = []
        while True:
            while len(self.open) < self.search.parallel and self._next() < self.search.candidates:
                self.open.append(self._propose())
                new.append(self.open[-1])
            if not self.open or self.open[0].state == "running":
                return new
            self._settle(self.open.popleft())

    def next_rung(self, candidate: Candidate) -> int:
        """How many repeats it should have when it is next judged."""
        repeats = self.plan.spec.repeats
        if not self.search.prune:
            return repeats
        return min(max(FIRST_RUNG, 2 * len(candidate.scores)), repeats)

    def judge(self, candidate: Candidate) -> None:
        if self.worst in candidate.scores:
            candidate.state = "failed"
        elif len(candidate.scores) == self.plan.spec.repeats:
            candidate.state = "complete"
        elif candidate.rival and candidate.rival.pruner.prune(
            candidate.rival, _by_repeat(candidate)
        ):
            candidate.state = "pruned"

    def winners(self) -> list[Candidate]:
        """The best complete candidate, or the Pareto front; the earliest of any that tie."""
        complete = [c for c in self.settled if c.state == "complete"]
        losses = np.array([c.means() for c in complete]).reshape(-1, len(self.signs)) * self.signs
        front: list[int] = []
        for at in np.lexsort(losses.T[::-1]):  # stable; nothing later dominates anything earlier
            if not (losses[front] <= losses[at]).all(axis=1).any():
                front.append(at)
        return [complete[at] for at in front]

    def _next(self) -> int:
        return len(self.settled) + len(self.open)

    def _propose(self) -> Candidate:
        number = self._next()
        if self.search.sampler == "tpe":
            # TPE's arithmetic may differ between machines and releases, so stored proposals stand.
            self.memory.sampler = self._sampler(number)
            if number in self.recorded:
                self.memory.enqueue_trial(json.loads(self.recorded[number]))
        proposal = self.memory.ask(dict(sorted(self.space.distributions.items()))).params
        return Candidate(number, proposal, self.base | self.space.setting(proposal), self.rival)

    def _settle(self, candidate: Candidate) -> None:
        # The sampler is told a score even for a failure: TPE ignores FAIL, and would go back there.
        means = list(self.worst) if candidate.state == "failed" else candidate.means()
        self.memory.tell(candidate.number, means)
        self.settled.append(candidate)
        candidate.rival = None
        if not self.pruner or candidate.state != "complete":
            return
        if self.leader is None or self.signs[0] * (means[0] - self.leader.means()[0]) < 0:
            self.leader = candidate
            self.rival = optuna.create_study(
                directions=self.directions, pruner=self.pruner, sampler=RandomSampler()
            )
            self.rival.add_trial(_by_repeat(candidate))

    def _sampler(self, number: int) -> BaseSampler:
        seed = int(np.random.SeedSequence([self.plan.spec.seed, number]).generate_state(1)[0])
        if self.search.sampler == "qmc":
            return QMCSampler(seed=seed, scramble=True, warn_independent_sampling=False)
        return TPESampler(seed=seed) if self.search.sampler == "tpe" else RandomSampler(seed)


def _by_repeat(candidate: Candidate) -> optuna.trial.FrozenTrial:
    values = dict(enumerate(score[0] for score in candidate.scores))
    return create_trial(value=candidate.means()[0], intermediate_values=values)


def journal_entry(study: Study, candidate: Candidate) -> optuna.trial.FrozenTrial:
    states = {
        "complete": TrialState.COMPLETE,
        "pruned": TrialState.PRUNED,
        "failed": TrialState.FAIL,
    }
    means: Sequence[float] | None = None if candidate.state == "failed" else candidate.means()
    return create_trial(
        state=states[candidate.state],
        values=means,
        params=candidate.proposal,
        distributions=study.space.distributions,
        user_attrs={"repeats": len(candidate.scores)},
    )
