"""The rule for learning curves: which candidate to train further, and how far.

Candidates pause at a few steps, the rungs. Whenever there is room, the one that promises most at
the last step goes on to its next rung, be it paused or new (after Swersky et al. 2014).
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from sweeps.engine.search.candidate import Candidate

RUNGS = (0.05, 0.15, 0.45, 1)  # as shares of the last step
LONG_SHOT_EVERY = 5  # full trials' worth of steps
WORTH_RESUMING = 0.1  # the least chance of a new best, once there are no more candidates to try


class Prospect(NamedTuple):
    """What is expected of an unfinished candidate at the last step."""

    candidate: Candidate
    loss: float  # only its order has a meaning
    promise: float  # the logarithm of the expected improvement
    chance: float  # of an improvement
    doubt: float  # the deviation of the forecast


class FreezeThaw:
    """The rungs of a study, and the choice of its next job."""

    def __init__(self, max_steps: int, pauses: bool = True) -> None:
        self.max_steps = max_steps
        self.rungs = sorted({math.ceil(max_steps * share) for share in RUNGS})
        if not pauses:
            self.rungs = [max_steps]

    def progress(self, step: int) -> float:
        """Where a step lies for the model: 0 at the first rung, and 1 at the last."""
        first = self.rungs[0]
        if step >= self.max_steps:
            return 1.0
        return math.log(step / first) / math.log(self.max_steps / first) if step > first else 0.0

    def next_rung(self, candidate: Candidate) -> int:
        """A trial that must start again skips a rung, so that less is done twice."""
        above = [rung for rung in self.rungs if rung > candidate.reach] or [self.max_steps]
        return above[0] if candidate.resumable else above[:2][-1]

    def long_shots(self, steps: float) -> int:
        """How many are due by then. A long shot completes the candidate that is least understood.

        Only so can the model learn that those which start slowly end well.
        """
        return int((steps / self.max_steps + 1) / LONG_SHOT_EVERY)

    @staticmethod
    def cost(candidate: Candidate, step: int) -> int:
        """The steps that each of its trials needs to get there, after any job that is running."""
        if step <= candidate.reach:
            return 0
        return step - candidate.reach if candidate.resumable else step

    def choose(
        self,
        prospects: Sequence[Prospect],
        promise_of_new: float | None,
        steps_left: float,
        frugal: bool,
        long_shot: bool,
    ) -> tuple[Candidate | None, int] | None:
        """A candidate (None for a new one) and the step to train it to; or None, to wait.

        promise_of_new: of the best new candidate; None if there can be none.
        steps_left: for each trial of a candidate. Enough is kept back to complete the favourite.
        frugal: whether to resume only those with a fair chance.
        long_shot: whether one is due; see `long_shots`.
        """
        last = self.max_steps
        affordable = [p for p in prospects if self.cost(p.candidate, last) <= steps_left]
        if frugal:
            affordable = [p for p in affordable if p.chance >= WORTH_RESUMING]
        favourite = min(affordable, key=lambda p: p.loss).candidate if affordable else None
        spare = steps_left - (self._reserve(favourite) if favourite else 0)

        paused = [p for p in prospects if p.candidate.state == "stopped" and p.doubt]
        if long_shot and paused:
            least_known = max(paused, key=lambda p: p.doubt).candidate
            if self.cost(least_known, last) <= spare:
                return least_known, last

        options: list[tuple[float, Candidate | None, int]] = []
        for candidate, _, promise, *_ in affordable:
            step = self.next_rung(candidate)
            cost = self.cost(candidate, step)
            if not candidate.resumable and step < last and cost + last > steps_left:
                step, cost = last, last  # there would not be enough to start it a third time
            if candidate.state == "stopped" and (cost <= spare or candidate is favourite):
                options.append((promise, candidate, step))
        if promise_of_new is not None and steps_left >= last:
            first = self.rungs[0] if steps_left >= last + self.rungs[0] else last
            if first <= spare:
                options.append((promise_of_new, None, first))
        return max(options, key=lambda option: option[0])[1:] if options else None

    def _reserve(self, favourite: Candidate) -> int:
        """Before its first pause, it is not known whether it will have to start again."""
        if favourite.readings or favourite.reach == self.max_steps:
            return self.cost(favourite, self.max_steps)
        return self.max_steps
