"""The default sampler, for use in any Optuna study."""

import math
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, RandomSampler
from optuna.trial import FrozenTrial, TrialState

from sweeps.engine.search.branches import Branches
from sweeps.engine.search.forecast import Forecast
from sweeps.engine.search.model import Model, Observation
from sweeps.planning.domain import Domain, key
from sweeps.results.best import sign
from sweeps.results.gaussian_process import one_thread


class GPSampler(BaseSampler):
    """Proposes by expected improvement under a Gaussian process, on NumPy and SciPy alone.

    It learns an objective's branches, takes running trials into account, and stays away from
    where trials have failed. Use one for each study.
    """

    def __init__(self, seed: int | None = None) -> None:
        self.rng, self.random = np.random.default_rng(seed), RandomSampler(seed)
        self.branches, self.model = Branches(Domain([])), Model(Domain([]))
        self.design = int(self.rng.integers(2**32))  # the seed of the first proposals
        self.told: set[int] = set()

    def reseed_rng(self) -> None:
        self.rng, self.random = np.random.default_rng(), RandomSampler()

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        signs = [sign(direction.name.lower()) for direction in study.directions]
        for other in study.get_trials(deepcopy=False):
            if other.state.is_finished() and other.number not in self.told:
                self._tell(other, signs)
        return self.model.domain.distributions(self.model.domain.by_name)

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        domain, trials = self.model.domain, study.get_trials(deepcopy=False)
        running = [t for t in trials if t.state == TrialState.RUNNING and t.params]
        points = np.reshape([domain.point(t.params) for t in running], (len(running), len(domain)))
        pending = self.model.inputs(points, [t.number for t in running])
        with one_thread():
            forecast = Forecast.of(self.model, pending, self.rng)
            best = forecast and forecast.best_new({key(t.params) for t in trials})
        return best[0] if best else domain.spread(trial.number, self.design)

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        return self.random.sample_independent(study, trial, param_name, param_distribution)

    def _tell(self, trial: FrozenTrial, signs: list[int]) -> None:
        self.told.add(trial.number)
        if self.branches.add(trial.params, trial.distributions):
            self.model.use(self.branches.domain())
        values = trial.values or [math.nan] * len(signs)  # a pruned trial has its last one
        losses = [sign * value for sign, value in zip(signs, values, strict=True)]
        if not all(map(math.isfinite, losses)):
            losses = [math.nan] * len(signs)
        self.model.observations.append(Observation(trial.params, trial.number, 1.0, losses))
