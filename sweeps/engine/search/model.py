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
from sweeps.results.gaussian_process import Array, Kernel, Posterior, Term

MOST_USED = 250  # observations in a forecast, which bounds its cost
MOST_FITTED = 150  # and in fitting the kernel
REFIT_GROWTH = 1.15
P: dict = dict(  # noqa: C408
    shift=0.7,
    shift2=0,
    cen=1,
    first=8,
    gam=1,
    nov=1,
    shot=5,
    fw=2,
    length=0.35,
    tlen=1.5,
    own=0.05,
    trend=0.3,
    warp=2.0,
    tail=0,
    pend=1.0,
    cat=1.0,
    few=3,
    q=0.5,
    inc=0,
    sd=1,
    pf=-0.1,
)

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

    def latest_losses(self) -> dict[int, float]:
        """By candidate, of the first objective."""
        return {seen.number: seen.losses[0] for seen in self.observations}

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
        is_failure = target == self.data()[1].shape[1] - 1
        if is_failure:  # or when the first comes
            count = max(count, 1 + int(self.data()[1][:, target].argmax()))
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
            return x, _warped(values), P["shift2"] if (x[:, PROGRESS] < 1).any() else P["shift"]
        if target == targets.shape[1] - 1:  # a candidate has failed or has not, at whatever step
            latest = len(x) - 1 - np.unique(x[::-1, NUMBER], return_index=True)[1]
            x, values = x[latest], values[latest]
            x[:, PROGRESS] = 1
        values = _signed(values)
        return x, values, float(values.mean()) * P["cen"]

    def _prior(self, x: Array) -> Kernel:
        size = len(self.domain)
        progress, number, ours = size, size + 1, size + 2
        columns = list(range(size))
        lengths = [
            P["length"] * math.sqrt(size) * (1 + P["cat"] * u) for u in self.domain.unordered
        ]
        terms = []
        if not x[:, OURS].all():
            columns, lengths = [*columns, ours], [*lengths, 3.0]
        if (x[:, PROGRESS] < 1).any():
            columns, lengths = [*columns, progress], [*lengths, P["tlen"]]
            # What all curves share, and what one has of its own that its parameters do not explain.
            if P["trend"]:
                terms.append(Term([progress], [1.5], P["trend"]))
            if P["own"]:
                terms.append(Term([number, progress], [0.01, 1.0], P["own"]))
        unordered = np.append(self.domain.unordered, [False, True, False])
        return Kernel([Term(columns, lengths), *terms], unordered)


def _milestone(count: int) -> int:
    reached = 1
    while (following := max(int(reached * REFIT_GROWTH), reached + 1)) <= count:
        reached = following
    return reached


def _warped(losses: Array) -> Array:
    """Standardised on a scale that is linear near the best and logarithmic far from it.

    So a few huge losses do not hide the differences between the good ones.
    """
    gaps = losses / 8 - losses.min() / 8  # divided, so that nothing overflows
    if not gaps.any():
        return gaps
    typical = np.quantile(gaps[gaps > 0], P["q"])
    warped = np.log(gaps + P["warp"] * typical)
    if P["tail"]:
        mid = np.median(warped)
        width = max(mid - warped.min(), 1e-9) * P["tail"]
        warped = np.where(warped > mid, mid + width * np.arcsinh((warped - mid) / width), warped)
    return (warped - warped.mean()) / warped.std()


def _signed(excesses: Array) -> Array:
    """Of about unit size, with 0 where it was."""
    typical = max(np.median(abs(excesses)), abs(excesses).max() * 1e-6)
    return np.arcsinh(excesses / typical)
