"""Importances, against functions whose true shares are known."""

import numpy as np
import optuna
import pandas as pd
import pytest

import sweeps
from sweeps.results.importance import importances


def objective(trial):
    trial.suggest_float("a", 0, 1), trial.suggest_float("b", 0, 1)
    trial.suggest_int("c", 1, 8), trial.suggest_categorical("d", ["p", "q", "r"])
    rate = trial.suggest_float("rate", 1e-4, 1, log=True)
    optimiser = trial.suggest_categorical("optimiser", ["adam", "sgd"])
    return (np.log10(rate) + 2) ** 2 + 2 * (optimiser == "sgd")


@pytest.mark.parametrize("sampler", [optuna.samplers.TPESampler, sweeps.GPSampler])
def test_idle_parameters_rank_last_however_a_search_crowds_its_candidates(sampler):
    drawn = []
    for seed in range(8):
        study = optuna.create_study(sampler=sampler(seed=seed))
        study.optimize(objective, n_trials=30)
        parameters = pd.DataFrame([trial.params for trial in study.trials])
        scores = pd.Series([trial.value for trial in study.trials])
        drawn.append(importances(parameters, scores, "minimize", {"rate"}))
    drawn = [shares for shares in drawn if shares is not None]  # one may have hardly tried sgd
    assert len(drawn) >= 6
    for shares in drawn:
        assert set(shares.nlargest(2).index) == {"rate", "optimiser"}
        assert shares[["a", "b", "c", "d"]].sum() < 0.1


def test_shares_are_those_of_the_variance_and_failures_count():
    parameters = pd.DataFrame(np.random.default_rng(0).random((600, 3)), columns=list("xyz"))
    shares = importances(parameters, 2 * parameters["x"] + parameters["y"], "maximize")
    assert shares.tolist() == pytest.approx([0.8, 0.2, 0], abs=0.04)
    failing = parameters["x"].where(parameters["z"] < 0.6)
    assert importances(parameters, failing, "minimize")["z"] > 0.3


def test_nothing_is_said_of_few_candidates_or_of_noise():
    rng = np.random.default_rng(0)
    parameters = pd.DataFrame(rng.random((60, 3)), columns=list("xyz"))
    assert importances(parameters[:15], parameters["x"][:15], "minimize") is None
    assert importances(parameters, pd.Series(np.ones(60)), "minimize") is None
    for _ in range(5):
        assert importances(parameters, pd.Series(rng.random(60)), "minimize") is None
