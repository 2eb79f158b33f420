"""Objectives in the styles of Optuna's own tutorial, which must run unchanged."""

import math

import optuna
import pandas as pd
import pytest
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend

import sweeps

SOURCE = """
import functools, math, random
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

def constrained(trial):
    x = trial.suggest_float("x", -5, 5)
    trial.set_constraint("least", 2 - x)
    return x * x

def stopping(trial):
    x = trial.suggest_float("x", -5, 5)
    trial.set_user_attr("to_beat", trial.study.best_value if trial.number else 99.0)
    if abs(x) < 0.1:
        trial.study.stop()
    return x * x

def dependent(trial, top=20):
    low = trial.suggest_int("low", 1, top - 1)
    high = trial.suggest_int("high", low + 1, top)
    return (low - 14) ** 2 + (high - 12) ** 2

def changing(trial):
    return trial.suggest_categorical("n", [trial.number, -1]) + trial.suggest_float("x", 0, 1)

class Shifted:
    def __init__(self, by):
        self.by = by
    def __call__(self, trial):
        return trial.suggest_int("n", 1, 1) + self.by

def annotated(t: optuna.Trial, /, by):
    return Shifted(by)(t)

instance, bound = Shifted(2), functools.partial(annotated, by=2)
"""


@pytest.fixture(autouse=True)
def source(project):
    project.write("o.py", SOURCE)


def search(function, out="out", workers=2, reuse=False, **keys):
    spec = {"experiment": f"o.py:{function}", "reuse": reuse, "search": keys}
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


def test_a_setting_that_breaks_a_constraint_cannot_win_and_is_avoided():
    trials = search("constrained", reuse=True, minimize="value", candidates=22)
    assert 2 <= sweeps.best("out")["x"].item() < 2.1
    assert (trials["constraint_least"] == 2 - trials["x"]).all()
    candidates = sweeps.load("out", "candidates").sort_values("number")
    assert ((candidates["state"] == "infeasible") == (candidates["x"] < 2)).all()
    assert candidates["x"].tail(10).between(1.8, 2.2).all()


def test_the_best_value_and_stopping_do_not_depend_on_workers_or_interruptions():
    keys = {"minimize": "value", "parallel": 3, "reuse": True}
    whole = search("stopping", "whole", workers=1, candidates=60, **keys)
    search("stopping", candidates=5, **keys)
    pd.testing.assert_frame_equal(search("stopping", candidates=60, **keys), whole)
    pd.testing.assert_frame_equal(search("stopping", candidates=90, **keys), whole)

    trials = whole.query("phase == 'search'").sort_values("candidate")
    assert len(trials) == trials["candidate"][trials["x"].abs() < 0.1].min() + 3
    expected = [99, math.inf, math.inf, *trials["value"].cummin()[:-3]]
    assert trials["to_beat"].tolist() == expected
    for row in whole.groupby("phase").tail(1).itertuples():
        assert sweeps.replay("out", row.trial).metrics["to_beat"] == row.to_beat


@pytest.mark.parametrize("sampler", ["gp", "nsga2"])
def test_a_dependent_range_repeats_no_setting(sampler):
    keys = {"minimize": "value", "sampler": sampler, "reuse": True}
    whole = search("dependent", "whole", candidates=40, **keys)
    assert len(whole[["low", "high"]].drop_duplicates()) == 40
    search("dependent", candidates=15, **keys)
    pd.testing.assert_frame_equal(search("dependent", candidates=40, **keys), whole)


def test_a_small_space_of_dependent_ranges_ends_when_all_is_tried():
    keys = {"minimize": "value", "candidates": 99, "confirm": 0}
    spec = {"experiment": "o.py:dependent", "reuse": True, "params": {"top": 7}, "search": keys}
    trials = sweeps.run(spec, "out")
    assert len(trials) == len(trials[["low", "high"]].drop_duplicates()) == 21


@pytest.mark.parametrize(
    "name, params",
    [("instance", {}), ("bound", {}), ("Shifted", {"by": 2}), ("annotated", {"by": 2})],
)
def test_any_callable_is_an_objective(name, params):
    keys = {"minimize": "value", "candidates": 1, "confirm": 0}
    spec = {"experiment": f"o.py:{name}", "params": params, "search": keys}
    assert sweeps.run(spec, "out", workers=1)["value"].tolist() == [3]


def test_optunas_samplers_refuse_choices_that_change():
    with pytest.raises(sweeps.SpecError, match="cannot propose 'n'.*sampler: gp"):
        search("changing", reuse=True, minimize="value", candidates=9, parallel=1, sampler="tpe")
