"""`sweeps.GPSampler` in Optuna's own studies, and under the tests that Optuna has for samplers."""

import pickle

import numpy as np
import optuna
import pytest
from optuna.testing import pytest_samplers

import sweeps

pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")


class TestOptunasContract(
    pytest_samplers.BasicSamplerTestCase,
    pytest_samplers.RelativeSamplerTestCase,
    pytest_samplers.MultiObjectiveSamplerTestCase,
):
    @pytest.fixture
    def sampler(self):
        return lambda: sweeps.GPSampler(seed=0)


def valley(trial):
    x, y = trial.suggest_float("x", -2, 2), trial.suggest_float("y", -2, 2)
    return (x - y) ** 2 + y**2


def test_it_finds_the_best_value_beside_one_that_is_fixed():
    study = optuna.create_study(sampler=sweeps.GPSampler(seed=0))
    study.optimize(valley, n_trials=15)
    study.sampler = optuna.samplers.PartialFixedSampler({"y": 1.5}, study.sampler)
    study.optimize(valley, n_trials=15)
    later = study.trials[15:]
    assert {trial.params["y"] for trial in later} == {1.5}
    assert min(later, key=lambda trial: trial.value).params["x"] == pytest.approx(1.5, abs=0.2)


def test_it_learns_a_constraint():
    def objective(trial):
        x = trial.suggest_float("x", -5, 5)
        trial.set_constraint("least", 2 - x)
        return x * x

    study = optuna.create_study(sampler=sweeps.GPSampler(seed=0))
    study.optimize(objective, n_trials=30)
    assert 2 <= study.best_params["x"] < 2.1
    assert np.median([trial.params["x"] for trial in study.trials[15:]]) > 1.8


def test_a_pickled_study_goes_on_as_it_would_have():
    study = optuna.create_study(sampler=sweeps.GPSampler(seed=0))
    study.optimize(valley, n_trials=8)
    copy = pickle.loads(pickle.dumps(study))
    for each in (study, copy):
        each.optimize(valley, n_trials=3)
    assert copy.trials[-1].params == study.trials[-1].params
