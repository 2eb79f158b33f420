"""What a job's readings make of its candidate."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from sweeps.engine.search.candidate import Candidate, Job, Reading, column_means
from sweeps.engine.search.pruner import FEWEST_PAIRS, is_worse
from sweeps.planning.search import Requirement, Search
from sweeps.results.best import sign

CONSTRAINT = Requirement("", "<=", 0)  # what Optuna's `set_constraint` asks of its value


class Judge:
    """Scores a candidate by its mean over repeats and folds, and prunes needless repeats."""

    def __init__(self, search: Search, repeats: int, folds: int) -> None:
        self.repeats, self.folds = repeats, folds
        self.signs = [sign(direction) for direction in search.objectives.values()]
        self.requirements = search.requirements
        self.in_stages = search.prune and not search.max_steps

    def next_repeats(self, done: int) -> int:
        """How many repeats a candidate should have when it is next judged."""
        return min(max(FEWEST_PAIRS, 2 * done), self.repeats) if self.in_stages else self.repeats

    def verdict(self, job: Job) -> str | None:
        """The candidate's new state, or None if the job needs more repeats."""
        if any(map(self._has_failed, job.readings)):
            return "failed"
        states, scores = {reading.state for reading in job.readings}, self.scores(job.readings)
        if "pruned" in states:
            return "pruned"
        if "paused" in states:
            return "stopped"
        if len(scores) == self.repeats:
            met = all(excess < 0 for excess in self.excesses(column_means(scores)))
            met = met and self.constraint_excess(job.readings) < 0
            return "complete" if met else "infeasible"
        if job.rival and len(self.signs) == 1:
            ours, best = ([self.losses(s)[0] for s in each] for each in (scores, job.rival.scores))
            return "pruned" if is_worse(ours, best) else None
        return None

    def scores(self, readings: list[Reading]) -> list[list[float]]:
        """[repeat][metric], over the folds."""
        values = [reading.values for reading in readings]
        starts = range(0, len(values), self.folds)
        return [column_means(values[start : start + self.folds]) for start in starts]

    def losses(self, means: list[float]) -> list[float]:
        """The objectives, of which less is then better."""
        return [sign * mean for sign, mean in zip(self.signs, means, strict=False)]

    def excesses(self, means: list[float]) -> list[float]:
        values = means[len(self.signs) :]
        return [rule.excess(value) for rule, value in zip(self.requirements, values, strict=True)]

    def constraint_excess(self, readings: list[Reading]) -> float:
        constraints = [(reading.suggested or {}).get("constraints", {}) for reading in readings]
        ended = bool(readings) and all(reading.state == "ended" for reading in readings)
        return constraint_excess(constraints, ended)

    def losses_of(self, candidate: Candidate) -> list[float]:
        """NaN if it has no score."""
        if candidate.state == "failed" or not candidate.scores:
            return [math.nan] * len(self.signs)
        return self.losses(candidate.means())

    def _has_failed(self, reading: Reading) -> bool:
        """Only the objectives must be finite, and only at the end must they all be there."""
        finite = all(map(math.isfinite, reading.values[: len(self.signs)]))
        return reading.state == "failed" or (reading.state == "ended" and not finite)


def constraint_excess(trials: Sequence[Mapping[str, float]], ended: bool) -> float:
    """Above 0 if the mean of any constraint that these trials of an Optuna objective set is.

    Trials that have ended without setting one are feasible. Of others nothing is known: NaN.
    """
    by_name = defaultdict(list)
    for constraints in trials:
        for name, value in constraints.items():
            by_name[name].append(value)
    if not by_name:
        return -1.0 if ended else math.nan
    means = [sum(values) / len(values) for values in by_name.values()]
    return max(1.0 if math.isnan(mean) else CONSTRAINT.excess(mean) for mean in means)
