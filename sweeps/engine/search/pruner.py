"""Two of Optuna's pruning rules, with the same verdicts, on plain numbers."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

THRESHOLD = 0.1
FEWEST_PAIRS = 4  # that Wilcoxon's test can tell apart at that threshold
EXHAUSTIVE = 13  # with ties in up to this many pairs, SciPy tries every sign in a slow Python loop
FEWEST_CURVES = 5  # before there is a median to prune by
MOST_CURVES, MOST_STEPS = 200, 2000  # which bounds the cost of the medians


def is_worse(losses: Sequence[float], best: Sequence[float]) -> bool:
    """`WilcoxonPruner`: whether these first repeats are worse than the best candidate's."""
    import scipy.stats  # slow to import, and needed only with many repeats

    pairs = len(losses)
    if sum(losses) / pairs < sum(best) / len(best):
        return False
    gaps = np.subtract(losses, best[:pairs])
    if pairs > EXHAUSTIVE:
        test = scipy.stats.wilcoxon(gaps, alternative="greater", zero_method="zsplit")
        return bool(test.pvalue < THRESHOLD)
    ranks = scipy.stats.rankdata(abs(gaps)) * (gaps != 0)
    return bool(np.mean(_subsets(pairs) @ ranks >= ranks[gaps > 0].sum()) < THRESHOLD)


def medians(curves: Sequence[Sequence[float]]) -> list[float]:
    """`MedianPruner`: by step, what a trial must have reached, given the complete ones' curves."""
    if len(curves) < FEWEST_CURVES:
        return []
    curves = [curve[:MOST_STEPS] for curve in curves[-MOST_CURVES:]]
    table = np.full((len(curves), max(map(len, curves))), math.nan)
    for row, curve in zip(table, curves, strict=True):
        row[: len(curve)] = curve
    return np.ma.median(np.ma.masked_invalid(table), axis=0).filled(math.nan).tolist()


@cache
def _subsets(size: int) -> NDArray[np.int_]:
    return np.arange(2**size)[:, None] >> np.arange(size) & 1
