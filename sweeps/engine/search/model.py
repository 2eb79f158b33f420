"""The model of a study: what a setting will score at the last step, from all results so far.

It is one Gaussian process over the parameters and the logarithm of the step, for each objective
and for each requirement. What it says depends on its observations alone, not on earlier calls.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sweeps.planning.domain import Domain, Proposal
from sweeps.results.gaussian_process import Array, Kernel, Posterior, Term, warped

MOST_USED = 250  # observations in a forecast, which bounds its cost
MOST_FITTED = 150  # and in fitting the kernel
REFIT_GROWTH = 1.15

# Where each candidate costs a whole trial, it pays to stay near the best ones: short lengths, and a
# poor score expected far from the data. Where a first look is cheap, it pays to roam.
LENGTH, LENGTH_WITH_STEPS = 0.2, 0.35  # times the root of the number of dimensions
PESSIMISM = 2.5  # in standard deviations of the losses; none with steps

# The columns of the processes' inputs that follow a point's.
PROGRESS, NUMBER, OURS = -3, -2, -1

Rows = NDArray[np.intp]


class Observation(NamedTuple):
    """What a candidate gave at one step."""

    proposal: Proposal
    number: int  # negative for a result of an earlier sweep
    progress: float  # the logarithm of the step, scaled so that the last is 1
    losses: Sequence[float]  # for each objective; NaN after a failure
    excesses: Sequence[float] = ()  # for each requirement: above 0 if broken, NaN if not known


class Model:
    """Collects observations, and fits processes to them."""

    def __init__(self, domain: Domain) -> None:
        self.observations: list[Observation] = []
        self.use(domain)

    def use(self, domain: Domain) -> None:
        """An Optuna objective's domain grows as its branches are found."""
        self.domain = domain
        self._rows = np.empty((0, 0))
        self._kernels: dict[int, tuple[int, Kernel]] = {}

    @property
    def objectives(self) -> int:
        return len(self.observations[0].losses)

    def inputs(self, points: Array, numbers: ArrayLike, progress: ArrayLike = 1.0) -> Array:
        """The processes' inputs: a point, the progress, the candidate, and whether it is ours."""
        inputs = np.empty((len(points), len(self.domain) + 3))
        inputs[:, :PROGRESS], inputs[:, PROGRESS], inputs[:, NUMBER] = points, progress, numbers
        inputs[:, OURS] = inputs[:, NUMBER] >= 0
        return inputs

    def data(self) -> tuple[Array, Array]:
        """Inputs and targets. The targets are the losses, the excesses, and 1 for a failure."""
        rows = [
            [
                *self.inputs(self.domain.point(seen.proposal)[None], seen.number, seen.progress)[0],
                *seen.losses,
                *seen.excesses,
                1 if math.isnan(seen.losses[0]) else -1,
            ]
            for seen in self.observations[len(self._rows) :]
        ]
        if rows:
            self._rows = np.vstack([self._rows, rows]) if len(self._rows) else np.array(rows)
        return self._rows[:, : len(self.domain) + 3], self._rows[:, len(self.domain) + 3 :]

    def subset(self, rows: Rows, most: int = MOST_USED) -> Rows:
        """At most so many of the rows: the best, the latest, and an even sample of the rest."""
        if len(rows) <= most:
            return rows
        losses = self.data()[1][rows, : self.objectives]
        leading = np.argsort(losses, axis=0, kind="stable").ravel()[: most // 3]
        kept = np.zeros(len(rows), bool)
        kept[leading] = kept[-most // 4 :] = True
        others = np.flatnonzero(~kept)
        kept[others[np.linspace(0, len(others) - 1, most - kept.sum()).astype(int)]] = True
        return rows[kept]

    def posterior(self, target: int, used: Rows, pending: Array | None = None) -> Posterior:
        """The process of one column of the targets, given the rows in `used`."""
        known = np.flatnonzero(~np.isnan(self.data()[1][:, target]))
        # Fitting is the dear part, so it is done only when the data has grown by some share.
        count = _milestone(len(known))
        if target >= self.objectives:  # and when the first failure or broken rule comes
            count = max(count, 1 + int((self.data()[1][known, target] > 0).argmax()))
        if target not in self._kernels or self._kernels[target][0] != count:
            x, y, prior = self._scaled(target, self.subset(known[:count], MOST_FITTED))
            self._kernels[target] = count, self._prior(x).fitted(x, y - prior)
        x, y, prior = self._scaled(target, np.intersect1d(used, known))
        return Posterior(self._kernels[target][1], x, y, pending, prior)

    def _scaled(self, target: int, rows: Rows) -> tuple[Array, Array, float]:
        """Inputs, values of about unit size, and the value to expect far from them."""
        x, targets = (array[rows] for array in self.data())
        values = targets[:, target]
        if target < self.objectives:
            return x, warped(values), 0.0 if _has_steps(x) else PESSIMISM
        if target == targets.shape[1] - 1:  # a candidate has failed or has not, at whatever step
            latest = len(x) - 1 - np.unique(x[::-1, NUMBER], return_index=True)[1]
            x, values = x[latest], values[latest]
            x[:, PROGRESS] = 1
        values = _signed(values)
        return x, values, float(values.mean())

    def _prior(self, x: Array) -> Kernel:
        size = len(self.domain)
        progress, number, ours = size, size + 1, size + 2
        columns = list(range(size))
        length = (LENGTH_WITH_STEPS if _has_steps(x) else LENGTH) * math.sqrt(size)
        lengths = [length * (2 if unordered else 1) for unordered in self.domain.unordered]
        terms = []
        if not x[:, OURS].all():  # an earlier sweep's results are like ours, but may differ
            columns, lengths = [*columns, ours], [*lengths, 3.0]
        if _has_steps(x):
            columns, lengths = [*columns, progress], [*lengths, 1.5]
            # What all curves share, and what one has of its own that its parameters do not explain.
            terms = [Term([progress], [1.5], 0.3), Term([number, progress], [0.01, 1.0], 0.05)]
        unordered = np.append(self.domain.unordered, [False, True, False])
        return Kernel([Term(columns, lengths), *terms], unordered)


def _milestone(count: int) -> int:
    reached = 1
    while (following := max(int(reached * REFIT_GROWTH), reached + 1)) <= count:
        reached = following
    return reached


def _has_steps(x: Array) -> bool:
    return bool((x[:, PROGRESS] < 1).any())


def _signed(excesses: Array) -> Array:
    """Of about unit size, with 0 where it was."""
    typical = max(np.median(abs(excesses)), abs(excesses).max() * 1e-6)
    return np.arcsinh(excesses / typical)
