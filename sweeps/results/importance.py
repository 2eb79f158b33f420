"""Which parameters matter: total Sobol indices of a Gaussian process that is fitted to the scores.

A search crowds its candidates together, so that even an idle parameter has a favourite value.
A fitted function, weighed evenly over the space, is not misled by that.
"""

import math
from collections.abc import Collection

import numpy as np
import pandas as pd

from sweeps.results.best import sign
from sweeps.results.gaussian_process import Array, Kernel, Posterior, Term, one_thread, warped

METHOD = "share of the score's variance over the space, from a Gaussian process fitted to it"
FEWEST = 20  # scored candidates
FEWEST_EACH = 3  # for each parameter
MOST_FITTED = 250
LEAST_EXPLAINED = 0.25  # of the variance, in predicting each candidate from the others
SAMPLES = 1000


def importances(
    parameters: pd.DataFrame,
    scores: pd.Series,
    direction: str,
    logs: Collection[str] = (),
    steps: pd.Series | None = None,
) -> pd.Series | None:
    """Each column's share, or None if the candidates are too few or too noisy to tell.

    scores: NaN for a failure, which counts as the worst score.
    logs: the columns that were searched on a logarithmic scale.
    steps: at which each score was taken, if some candidates were stopped early.
    """
    losses = scores.to_numpy(float, na_value=np.nan) * sign(direction)
    scored, size = np.isfinite(losses), parameters.shape[1]
    if not size or scored.sum() < max(FEWEST, FEWEST_EACH * size) or not np.ptp(losses[scored]):
        return None
    axes = [_places(parameters[name], name in logs) for name in parameters]
    x = np.column_stack([*(places for places, _ in axes), _progress(steps, scored)])
    y = warped(np.where(scored, losses, losses[scored].max()), linear=0.9)
    kinds = [count for _, count in axes]
    # The earliest candidates are spread the widest.
    rows = np.unique(np.geomspace(1, len(y), MOST_FITTED).astype(int) - 1)
    rows = np.arange(len(y)) if len(y) <= MOST_FITTED else rows

    lengths = [0.5 * math.sqrt(size) * (2 if count else 1) for count in kinds]
    prior = Kernel(
        [Term(list(range(size + 1)), [*lengths, 1.5])], np.array([*kinds, 0]) > 0, noise=0.01
    )
    with one_thread():
        kernel = prior.fitted(x[rows], y[rows], evaluations=60, length_spread=1.5)
        posterior = Posterior(kernel, x[rows], y[rows])
        explained = 1 - np.mean(posterior.left_out_errors() ** 2) / y[rows].var()
        if explained < LEAST_EXPLAINED + 2 * size / len(rows):  # fitting the lengths flatters
            return None
        effects = _total_effects(posterior, kinds)
    return pd.Series(effects / effects.sum(), parameters.columns) if effects.any() else None


def _places(column: pd.Series, log: bool) -> tuple[Array, int]:
    """From 0 to 1, and 0; or for values without an order, their codes, and how many there are."""
    if not pd.api.types.is_numeric_dtype(column) or pd.api.types.is_bool_dtype(column):
        codes, names = pd.factorize(column.map(repr))
        return codes.astype(float), len(names)
    values = column.to_numpy(float, na_value=np.nan)
    values = np.where(np.isfinite(values), values, np.nan)
    if np.isnan(values).all():
        return np.zeros(len(values)), 1
    low, high = np.nanmin(values), np.nanmax(values)
    if low > 0 and (log or np.nanmedian(np.unique(values)) < high / 20):
        values, low, high = np.log(values), math.log(low), math.log(high)
    return np.nan_to_num((values - low) / (high - low or 1), nan=0.5), 0


def _progress(steps: pd.Series | None, scored: Array) -> Array:
    """1 at the last step, and 0 at the earliest."""
    taken = np.ones(len(scored)) if steps is None else steps.to_numpy(float, na_value=1)
    logarithms = np.log(np.where(scored, taken, taken.max()).clip(1))
    return 1 - (logarithms.max() - logarithms) / (np.ptp(logarithms) or 1)


def _total_effects(posterior: Posterior, kinds: list[int]) -> Array:
    """Jansen's estimator: how much the function changes when one parameter alone is drawn anew."""
    draws = np.random.default_rng(0).random((2, SAMPLES, len(kinds) + 1))
    counts = np.array([*kinds, 0])
    first, second = np.where(counts > 0, np.floor(draws * counts), draws)
    first[:, -1] = 1
    values, effects = posterior.mean(first), []
    for column in range(len(kinds)):
        mixed = first.copy()
        mixed[:, column] = second[:, column]
        effects.append(np.mean((posterior.mean(mixed) - values) ** 2))
    return np.array(effects)
