"""Optuna's Wilcoxon pruner, with the same verdicts and without its slow case."""

from functools import cache

import numpy as np
import optuna
import scipy.stats
from numpy.typing import NDArray

THRESHOLD = 0.1
EXHAUSTIVE = 13  # with ties in up to this many pairs, SciPy tries every sign in a Python loop


class PairedPruner(optuna.pruners.WilcoxonPruner):
    """That loop takes 35 ms for 8 pairs, which is longer than most `latching` candidates do."""

    def __init__(self) -> None:
        super().__init__(p_threshold=THRESHOLD)

    def prune(self, study: optuna.Study, trial: optuna.trial.FrozenTrial) -> bool:
        if (pairs := len(trial.intermediate_values)) > EXHAUSTIVE:
            return super().prune(study, trial)
        sign = -1 if study.direction == optuna.study.StudyDirection.MAXIMIZE else 1
        ours, best = (
            [sign * v for v in t.intermediate_values.values()] for t in (trial, study.best_trial)
        )
        if sum(ours) / pairs < sum(best) / len(best):
            return False
        gaps = np.subtract(ours, best[:pairs])
        ranks = scipy.stats.rankdata(abs(gaps)) * (gaps != 0)
        return bool(np.mean(_subsets(pairs) @ ranks >= ranks[gaps > 0].sum()) < THRESHOLD)


@cache
def _subsets(size: int) -> NDArray[np.int_]:
    return np.arange(2**size)[:, None] >> np.arange(size) & 1
