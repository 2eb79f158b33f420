"""Objectives in the styles of Optuna's own tutorial, which must run unchanged."""

import optuna
import pandas as pd
import pytest
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend

import sweeps

SOURCE = """
import math, random
import optuna

def branches(trial):
    name = trial.suggest_categorical("classifier", ["svc", "forest"])
    if name == "svc":
        error = (math.log10(trial.suggest_float("c", 1e-3, 1e3, log=True)) - 1) ** 2
    else:
        layers = trial.suggest_int("layers", 1, 3)
        error = 1 + sum(trial.suggest_int(f"units_{i}", 4, 64, step=4) for i in range(layers)) / 64
    trial.set_user_attr("number", trial.number)
    return 1 - error + random.random() / 1000

def pruning(trial):
    alpha = trial.suggest_float("alpha", 0, 1)
    for step in range(10):
        trial.report(alpha + 1 / (1 + step), step)
        if trial.should_prune():
            raise optuna.TrialPruned()
    return alpha + 0.1

def two(trial: optuna.Trial, scale=4):
    x = trial.suggest_float("x", 0, 5)
    y = trial.suggest_float("y", 0, x)
    return scale * (x * x + y * y), (x - 5) ** 2 + (y - 5) ** 2

def odd(trial):
    shape = trial.suggest_categorical("shape", [(1, 2), (3,), None])
    kind = trial.suggest_categorical("seed", [int, float])
    return len(shape or "four") + (kind is int) + trial.suggest_int("n", 0, 1)
"""


@pytest.fixture(autouse=True)
def source(project):
    project.write("o.py", SOURCE)


def search(function, out="out", workers=2, **keys):
    spec = {"experiment": f"o.py:{function}", "search": keys}
    return sweeps.run(spec, out, workers=workers).drop(columns=["seconds", "host"])


def journal():
    storage = JournalStorage(JournalFileBackend("out/study.journal"))
    return optuna.load_study(study_name=None, storage=storage)


def test_branches_become_columns_and_the_study_resumes_and_replays():
    whole = search("branches", "whole", workers=1, maximize="value", candidates=30)
    search("branches", maximize="value", candidates=11)
    trials = search("branches", maximize="value", candidates=30)
    pd.testing.assert_frame_equal(trials, whole)
    assert (trials["c"].notna() == (trials["classifier"] == "svc")).all()
    assert (trials["units_1"].notna() == (trials["layers"] > 1)).all()
    assert (trials["number"] == trials["candidate"]).all()
    (best,) = sweeps.best("out").itertuples()
    assert 7 < best.c < 14 and journal().best_params == {"classifier": "svc", "c": best.c}
    assert journal().best_trial.user_attrs["number"] == best.candidate
    for row in trials.groupby("classifier").head(1).itertuples():
        assert sweeps.replay("out", row.trial).metrics == {"number": row.number, "value": row.value}


def test_should_prune_gives_the_verdicts_of_optunas_median_pruner():
    trials = search("pruning", minimize="value", candidates=16, parallel=1, sampler="random")
    trials = trials.query("phase == 'search'").sort_values("candidate")
    namespace, study = {}, optuna.create_study()
    exec(SOURCE, namespace)
    for alpha in trials["alpha"]:
        study.enqueue_trial({"alpha": alpha})
    study.optimize(namespace["pruning"], n_trials=16)
    expected = [(t.state, [*t.intermediate_values.values()]) for t in study.trials]
    assert [(t.state, [*t.intermediate_values.values()]) for t in journal().trials] == expected
    assert (trials["status"] == "stopped").tolist() == [s.name == "PRUNED" for s, _ in expected]
    assert (trials["status"] == "stopped").any()


def test_with_max_steps_the_model_stops_it():
    trials = search("pruning", minimize="value", max_steps=10, total_steps=80)
    assert (trials["status"] == "stopped").sum() > 5 and trials["alpha"].notna().all()
    assert sweeps.best("out")["alpha"].item() < 0.1


def test_several_values_and_a_range_that_depends_on_another():
    keys = {"minimize": ["value_0", "value_1"], "start": [{"x": 2, "y": 1}], "sampler": "nsga2"}
    trials = search("two", candidates=25, **keys)
    assert (trials["y"] <= trials["x"]).all() and len(sweeps.best("out")) > 2
    assert trials.query("candidate == 0")["value_0"].tolist()[0] == 20


@pytest.mark.filterwarnings("ignore:Choices for a categorical")
def test_choices_of_any_type_and_a_small_space():
    trials = search("odd", minimize="value", candidates=50).query("phase == 'search'")
    assert len(trials) == len(trials[["shape", "parameter_seed", "n"]].drop_duplicates()) == 12
    for row in trials.groupby("shape", dropna=False).head(1).itertuples():
        assert sweeps.replay("out", row.trial).metrics == {"value": row.value}
