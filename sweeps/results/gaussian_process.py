"""Gaussian-process regression with Matérn 5/2 kernels (Rasmussen and Williams 2006, ch. 2, 4, 5).

A search proposes candidates with it, and a report weighs the parameters with it.
"""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import blas, lapack
from scipy.optimize import minimize
from threadpoolctl import ThreadpoolController

Array = NDArray[np.float64]

OFFSET_VARIANCE = 0.01  # of the unknown constant mean
LEAST_NOISE = 1e-6
NOISE, NOISE_SPREAD = 1e-3, 3.0
VARIANCE_SPREAD = 1.0
MOST_SPREADS = 3  # how far a size may move from its prior


class Term(NamedTuple):
    """One kernel of a sum: the columns that it sees, and the sizes that are likely beforehand."""

    columns: Sequence[int]
    lengths: Sequence[float]
    variance: float = 1.0


class Kernel(NamedTuple):
    """A covariance function, for values that have been standardised."""

    terms: Sequence[Term]
    unordered: NDArray[np.bool_]  # by column: whether its values can only be equal or not
    noise: float = NOISE

    def __call__(self, a: Array, b: Array) -> Array:
        total = np.full((len(a), len(b)), OFFSET_VARIANCE)
        for term in self.terms:
            total += term.variance * _matern(self.distances(term, a, b))[0]
        return total

    def variance(self) -> float:
        return OFFSET_VARIANCE + sum(term.variance for term in self.terms)

    def fitted(
        self, x: Array, y: Array, evaluations: int = 20, length_spread: float = 0.7
    ) -> "Kernel":
        """The most probable kernel given the data, with log-normal priors around this one.

        evaluations: of the likelihood, at most.
        """
        centre = np.log([*(v for t in self.terms for v in (t.variance, *t.lengths)), self.noise])
        spreads = [[VARIANCE_SPREAD, *[length_spread] * len(t.lengths)] for t in self.terms]
        spread = np.concatenate([*spreads, [NOISE_SPREAD]])

        def loss(scaled: Array) -> tuple[float, Array]:
            value, gradient = self._with(centre + spread * scaled).surprise(x, y)
            return value + float(scaled @ scaled) / 2, gradient * spread + scaled

        options = {"maxfun": evaluations, "ftol": 0.02 / evaluations}
        bounds = [(-MOST_SPREADS, MOST_SPREADS)] * len(centre)
        found = minimize(
            loss, 0 * centre, method="L-BFGS-B", jac=True, bounds=bounds, options=options
        )
        return self._with(centre + spread * found.x)

    def surprise(self, x: Array, y: Array) -> tuple[float, Array]:
        """Minus the log likelihood (5.8), and its gradient in the logarithms of the sizes (5.9)."""
        shapes = [_matern(self.distances(term, x, x)) for term in self.terms]
        parts = [term.variance * shape for term, (shape, _) in zip(self.terms, shapes, strict=True)]
        lower = _cholesky(OFFSET_VARIANCE + np.sum(parts, axis=0), self.noise)
        weights = lapack.dpotrs(lower, y, lower=True)[0]
        half = lapack.dpotri(lower, lower=True)[0]
        inverse = half + half.T
        inverse.flat[:: len(x) + 1] /= 2
        residual = (inverse - np.outer(weights, weights)) / 2

        gradient = []
        for term, part, (_, slope) in zip(self.terms, parts, shapes, strict=True):
            weighted = residual * slope
            columns = x[:, term.columns]
            sums = 2 * (weighted.sum(0) @ columns**2 - (weighted @ columns * columns).sum(0))
            for at in np.flatnonzero(self.unordered[term.columns]):
                sums[at] = np.vdot(weighted, columns[:, at, None] != columns[:, at])
            gradient += [np.vdot(residual, part), *(term.variance * sums / np.square(term.lengths))]
        gradient.append(self.noise * residual.trace())
        return y @ weights / 2 + np.log(lower.diagonal()).sum(), np.array(gradient)

    def _with(self, logarithms: Array) -> "Kernel":
        sizes, terms = iter(np.exp(logarithms).tolist()), []
        for term in self.terms:
            variance = next(sizes)
            terms.append(Term(term.columns, [next(sizes) for _ in term.columns], variance))
        return Kernel(terms, self.unordered, next(sizes))

    def distances(self, term: Term, a: Array, b: Array) -> Array:
        """In units of the term's lengths."""
        unordered = self.unordered[term.columns]
        scales = np.where(unordered, 0, 1 / np.array(term.lengths))
        left, right = a[:, term.columns] * scales, b[:, term.columns] * scales
        squares = left @ (-2 * right.T)
        squares += (left**2).sum(1)[:, None]
        squares += (right**2).sum(1)
        for at in np.flatnonzero(unordered).tolist():
            column = term.columns[at]
            squares += (a[:, column, None] != b[:, column]) / term.lengths[at] ** 2
        return np.sqrt(np.maximum(squares, 0, out=squares), out=squares)


class Posterior:
    """What the values `y` at `x` say about other points.

    Results that are awaited at `pending` change no mean, but leave less to be learnt near them.
    """

    def __init__(
        self, kernel: Kernel, x: Array, y: Array, pending: Array | None = None, prior: float = 0.0
    ) -> None:
        """`prior` is the mean far from all data."""
        self.kernel, self.known, self.prior = kernel, len(x), prior
        self.x = x if pending is None else np.vstack([x, pending])
        lower = _cholesky(kernel(self.x, self.x), kernel.noise)
        self.weights = lapack.dpotrs(lower[: len(x), : len(x)], y - prior, lower=True)[0]
        self.whitening = lapack.dtrtri(lower, lower=True)[0]

    def mean(self, x: Array) -> Array:
        return self.kernel(x, self.x[: self.known]) @ self.weights + self.prior

    def predict(self, x: Array) -> tuple[Array, Array]:
        """Means and standard deviations, without the noise (2.25, 2.26)."""
        covariance = self.kernel(x, self.x)
        whitened = blas.dtrmm(1.0, self.whitening, covariance.T, lower=True)
        variance = self.kernel.variance() - np.einsum("ij,ij->j", whitened, whitened)
        mean = covariance[:, : self.known] @ self.weights + self.prior
        return mean, np.sqrt(np.maximum(variance, 1e-12))

    def left_out_errors(self) -> Array:
        """Of predicting each value from the others (5.12)."""
        return self.weights / (self.whitening[: self.known, : self.known] ** 2).sum(axis=0)


def warped(losses: Array, linear: float = 0.5) -> Array:
    """Standardised on a scale that is linear near the best and logarithmic far from it.

    So a few huge losses do not hide the differences between the good ones. `linear` is the share
    of the losses that stay on the linear part.
    """
    gaps = losses / 8 - losses.min() / 8  # divided, so that nothing overflows
    if not gaps.any():
        return gaps
    logarithms = np.log(gaps + 2 * np.quantile(gaps[gaps > 0], linear))
    return (logarithms - logarithms.mean()) / logarithms.std()


def one_thread() -> AbstractContextManager[Any]:
    """Threads slow such small matrices down, and their number would change the rounding."""
    return _libraries().limit(limits=1, user_api="blas")


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()


def _matern(distances: Array) -> tuple[Array, Array]:
    """The correlation (4.17), and minus twice its derivative in the squared distance."""
    scaled = math.sqrt(5) * distances
    decay = np.exp(-np.minimum(scaled, 50))  # any less would be slow subnormal numbers
    linear = (1 + scaled) * decay
    return linear + scaled * scaled * decay / 3, 5 / 3 * linear


def _cholesky(covariance: Array, noise: float) -> Array:
    covariance.flat[:: len(covariance) + 1] += noise + LEAST_NOISE
    return lapack.dpotrf(covariance.T, lower=True, overwrite_a=True)[0]
