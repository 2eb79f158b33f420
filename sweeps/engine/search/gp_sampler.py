"""The default sampler, for use in any Optuna study."""

import math
import threading
from collections.abc import Collection
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, RandomSampler
from optuna.trial import FrozenTrial, TrialState

from sweeps.engine.search.branches import Branches
from sweeps.engine.search.forecast import Forecast
from sweeps.engine.search.judge import constraint_excess
from sweeps.engine.search.model import Model, Observation
from sweeps.planning.domain import Domain, Proposal, key
from sweeps.results.best import sign
from sweeps.results.gaussian_process import one_thread

_LOCK = threading.Lock()  # with `n_jobs`, Optuna's threads share one sampler


class GPSampler(BaseSampler):
    """Proposes by expected improvement under a Gaussian process, on NumPy and SciPy alone.

    It learns an objective's branches, takes running trials into account, and stays away from
    where trials have failed or broken a constraint. Use one for each study.
    """

    def __init__(self, seed: int | None = None) -> None:
        self.rng, self.random = np.random.default_rng(seed), RandomSampler(seed)
        self.design = int(self.rng.integers(2**32))  # the seed of the first proposals
        self._forget()

    def __getstate__(self) -> dict[str, Any]:
        """The model is left out, and is learnt again from the study."""
        return {"rng": self.rng, "random": self.random, "design": self.design}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._forget()

    def reseed_rng(self) -> None:
        self.rng, self.random = np.random.default_rng(), RandomSampler()

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        with _LOCK:
            self._learn(study)
            return self.model.domain.distributions(self.model.domain.by_name)

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        with _LOCK, one_thread():
            self._learn(study)
            proposal = self._propose(study, trial, search_space) if search_space else {}
        return {name: value for name, value in proposal.items() if name in search_space}

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        return self.random.sample_independent(study, trial, param_name, param_distribution)

    def _propose(self, study: Study, trial: FrozenTrial, free: Collection[str]) -> Proposal:
        domain, trials = self.model.domain, study.get_trials(deepcopy=False)
        running = [t for t in trials if t.state == TrialState.RUNNING and t.params]
        running = [t for t in running if t.number != trial.number]
        points = np.reshape([domain.point(t.params) for t in running], (len(running), len(domain)))
        pending = self.model.inputs(points, [t.number for t in running])
        # `PartialFixedSampler` withholds the names that it fixes; earlier trials show their values.
        withheld = domain.by_name.keys() - free
        fixed = {name: t.params[name] for t in trials for name in withheld if name in t.params}
        forecast = Forecast.of(self.model, pending, self.rng)
        tried = {key(t.params) for t in trials}
        best = forecast and forecast.best_new(tried, fixed=fixed | trial.params)
        return best[0] if best else domain.spread(trial.number, self.design)

    def _forget(self) -> None:
        self.branches, self.model = Branches(Domain([])), Model(Domain([]))
        self.told: set[int] = set()

    def _learn(self, study: Study) -> None:
        signs = [sign(direction.name.lower()) for direction in study.directions]
        for trial in study.get_trials(deepcopy=False):
            if trial.state.is_finished() and trial.number not in self.told:
                self._tell(trial, signs)

    def _tell(self, trial: FrozenTrial, signs: list[int]) -> None:
        self.told.add(trial.number)
        if self.branches.add(trial.params, trial.distributions):
            self.model.use(self.branches.domain())
        values = trial.values or [math.nan] * len(signs)  # a pruned trial has its last one
        losses = [sign * value for sign, value in zip(signs, values, strict=True)]
        if not all(map(math.isfinite, losses)):
            losses = [math.nan] * len(signs)
        excess = constraint_excess([trial.constraints], trial.state == TrialState.COMPLETE)
        self.model.observations.append(
            Observation(trial.params, trial.number, 1.0, losses, [excess])
        )
