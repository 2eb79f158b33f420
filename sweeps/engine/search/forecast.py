"""How promising settings are, by their expected improvement under the model."""

import math
from collections.abc import Collection
from typing import Self

import numpy as np
from scipy.special import erfcx, log_ndtr, ndtr

from sweeps.engine.search.model import NUMBER, OURS, PROGRESS, Model, Rows
from sweeps.planning.domain import HYPERCUBE, Domain, Proposal, key
from sweeps.results.gaussian_process import Array

FEWEST = 3  # scores, before the model is consulted
MOST_PENDING = 100
CAUTION = 2  # the power of the chance of being feasible, which a regression overrates
RANDOM_POINTS, LOCAL_POINTS, LOCAL_STEPS = 300, 150, (0.3, 0.15, 0.05, 0.015)
TWIN_DISTANCE, TWIN_PENALTY = 0.2, 1e9  # in the kernel's lengths; in the logarithm of the promise
NEW = 2**40  # stands for the number of a candidate that has none yet


class Forecast:
    """The model at one moment of a study."""

    @classmethod
    def of(cls, model: Model, pending: Array, rng: np.random.Generator) -> Self | None:
        """None while too little is known. `pending` are the inputs of the running candidates."""
        begun, size = len(model.observations) + len(pending), len(model.domain)
        if not model.observations or not size or begun < min(2 * size + 1, HYPERCUBE):
            return None
        used = model.subset(np.arange(len(model.observations)))
        losses = model.data()[1][used, : model.objectives]
        losses = losses[~np.isnan(losses[:, 0])]
        if len(losses) < FEWEST or (losses == losses[0]).all():
            return None
        return cls(model, used, pending[-MOST_PENDING:], rng)

    def __init__(self, model: Model, used: Rows, pending: Array, rng: np.random.Generator) -> None:
        self.model, self.rng = model, rng
        x, targets = (array[used] for array in model.data())
        count, failed = model.objectives, np.isnan(targets[:, 0])
        # A failure says nothing of the score, but there is no more to be learnt where it was.
        explored = np.vstack([pending, x[failed]])
        self.objectives = [model.posterior(at, used, explored) for at in range(count)]
        broken = targets[:, count:] > 0
        ever_broken = np.flatnonzero(broken.any(axis=0)).tolist()
        self.limits = [model.posterior(count + at, used) for at in ever_broken]

        allowed = ~broken.any(axis=1)
        tried = x[allowed if allowed.any() else ~failed]
        final = model.inputs(tried[:, :PROGRESS], np.where(tried[:, OURS], tried[:, NUMBER], NEW))
        means = self._losses(final)
        self.weights = rng.dirichlet(np.ones(count))
        self.ideal = means.min(axis=0)
        self.starts = final[np.argsort(self._shortfall(means), kind="stable")[:5], :PROGRESS]

        # The mark to beat is the best that is expected of our candidates, running ones included.
        ours = tried[:, OURS] == 1
        ending = pending[pending[:, PROGRESS] == 1]
        sound = ending[self._feasibility(ending) > math.log(0.9)]
        rivals = np.vstack([means[ours] if ours.any() else means, self._losses(sound)])
        # With several objectives, the point of the front that lies in a random direction.
        self.goal = self.ideal + self._shortfall(rivals).min() * self.weights

    def prospects(self, inputs: Array) -> list[tuple[float, ...]]:
        """For each: the loss to expect, the promise, the chance of an improvement, the doubt."""
        feasibility = self._feasibility(inputs)
        chances = np.exp(feasibility)
        for objective, goal in zip(self.objectives, self.goal, strict=True):
            mean, deviation = objective.predict(inputs)
            chances *= ndtr((goal - mean) / deviation)
        losses = self._shortfall(self._losses(inputs)) - feasibility
        doubts = self.objectives[0].predict(inputs)[1] * np.exp(feasibility)
        return list(zip(losses, self.promise(inputs), chances, doubts, strict=True))

    def promise(self, inputs: Array) -> Array:
        """The logarithm of the expected improvement, times the chance that it will count."""
        total = self._feasibility(inputs)
        for objective, goal in zip(self.objectives, self.goal, strict=True):
            mean, deviation = objective.predict(inputs)
            total += np.log(deviation) + _log_improvement((goal - mean) / deviation)
        return total

    def best_new(
        self, tried: Collection[str], unfinished: Array | None = None, fixed: Proposal | None = None
    ) -> tuple[Proposal, float] | None:
        """The most promising proposal that is not in `tried`, and its promise.

        unfinished: the inputs of candidates that can be trained further, which would tell more
            than beginning again with nearly the same setting.
        fixed: values that are not ours to choose.
        """
        domain, rng, fixed = self.model.domain, self.rng, fixed or {}
        is_fixed = np.array([name in fixed for name in domain.by_name])

        def snap(points: Array) -> Array:
            return domain.snap(np.where(is_fixed, domain.point(fixed), points))

        def promise(points: Array) -> Array:
            inputs = self.model.inputs(points, NEW)
            promises = self.promise(inputs)
            if unfinished is not None and len(unfinished):
                kernel = self.objectives[0].kernel
                nearest = kernel.distances(kernel.terms[0], inputs, unfinished).min(axis=1)
                promises[nearest < TWIN_DISTANCE] -= TWIN_PENALTY
            return promises

        points = snap(rng.random((RANDOM_POINTS, len(domain))))
        promises, starts = promise(points), self.starts
        for step in LOCAL_STEPS:
            starts = np.vstack([starts, points[np.argsort(-promises, kind="stable")[:3]]])
            near = snap(_moved(starts, step, domain, rng))
            points, promises = np.vstack([points, near]), np.append(promises, promise(near))
            starts = starts[:1]
        for at in np.argsort(-promises, kind="stable"):
            if key(proposal := domain.proposal(points[at])) not in tried:
                return proposal, promises[at]
        return None

    def _losses(self, inputs: Array) -> Array:
        """[input][objective]: the expected losses, on the model's own scale."""
        return np.column_stack([objective.mean(inputs) for objective in self.objectives])

    def _shortfall(self, losses: Array) -> Array:
        """One number for each row of `losses`, of which less is better."""
        return ((losses - self.ideal) / self.weights).max(axis=1)

    def _feasibility(self, inputs: Array) -> Array:
        """The logarithm of the probability of neither failing nor breaking a requirement."""
        total = np.zeros(len(inputs))
        for limit in self.limits:
            mean, deviation = limit.predict(inputs)
            total += CAUTION * log_ndtr(-mean / np.hypot(deviation, math.sqrt(limit.kernel.noise)))
        return total


def _moved(starts: Array, step: float, domain: Domain, rng: np.random.Generator) -> Array:
    """Random neighbours, each of which differs from its start in a few dimensions."""
    points = starts[np.arange(LOCAL_POINTS) % len(starts)]
    share = rng.uniform(1 / len(domain), 1, (LOCAL_POINTS, 1))
    chosen = rng.random(points.shape) < share
    steps = np.array([max(step, 0.7 / (d.count or math.inf)) for d in domain.dimensions])
    moved = points + chosen * steps * rng.normal(size=points.shape)
    redrawn = domain.unordered & (rng.random(points.shape) < 1 / (1 + len(domain)))
    moved = np.where(domain.unordered, points, moved)
    return np.where(redrawn, rng.random(points.shape), moved).clip(0, 1)


def _log_improvement(z: Array) -> Array:
    """log E[max(z - N(0, 1), 0)], which stays accurate where the expectation underflows."""
    peak = 1 / math.sqrt(2 * math.pi)
    below, above = np.clip(z, -1e4, 0), np.maximum(z, 0)
    tail = -(below**2) / 2 + np.log(peak + below / 2 * erfcx(-below / math.sqrt(2)))
    return np.where(z < 0, tail, np.log(above * ndtr(above) + peak * np.exp(-(above**2) / 2)))
