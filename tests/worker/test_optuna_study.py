"""Each public part of Optuna's `Trial` and `Study` answers as Optuna's does, or is refused."""

import inspect
import json

import optuna
import pytest

import sweeps

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

# Each part that works, and what follows its name in an expression that uses it.
WORKING = {
    "trial.number": "",
    "trial.suggest_float": "('a', 1, 1)",
    "trial.suggest_uniform": "('b', 2, 2)",
    "trial.suggest_loguniform": "('c', 3, 3)",
    "trial.suggest_discrete_uniform": "('d', 4, 4, 1)",
    "trial.suggest_int": "('e', low=5, high=5)",
    "trial.suggest_categorical": "('f', ['only'])",
    "trial.set_user_attr": "('note', trial.number)",
    "trial.set_constraint": "('limit', -1)",
    "trial.report": "(0.5, 0)",
    "trial.should_prune": "()",
    "trial.params": "",
    "trial.distributions": "",
    "trial.user_attrs": "",
    "trial.constraints": "",
    "trial.datetime_start": ".__class__",
    "trial.study": ".direction",
    "trial.study.study_name": ".__class__",
    "trial.study.direction": "",
    "trial.study.directions": "",
    "trial.study.metric_names": "",
    "trial.study.best_value": "",
    "trial.study.best_params": "['e']",
    "trial.study.best_trials": "[0].number",
    "trial.study.best_trial": ".number",
    "trial.study.best_trial.number": "",
    "trial.study.best_trial.state": "",
    "trial.study.best_trial.value": "",
    "trial.study.best_trial.values": "",
    "trial.study.best_trial.params": "['e']",
    "trial.study.best_trial.distributions": "",
    "trial.study.best_trial.user_attrs": "['note']",
    "trial.study.best_trial.constraints": "",
}
AT_THE_END = "trial.study.stop"


def walk(trial, expressions):
    answers = {}
    for expression in json.loads(expressions):
        try:
            answers[expression] = repr(eval(expression))
        except (NotImplementedError, ValueError, IndexError) as error:
            answers[expression] = str(error)
    trial.set_user_attr("answers", json.dumps(answers))
    if trial.number == 2:
        trial.study.stop()
    return [1.0, 3.0, 2.0][trial.number] + 0 * trial.suggest_float("x", 0, 1)


def public(prefix, thing):
    return {f"{prefix}.{name}" for name in dir(thing) if not name.startswith("_")}


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
def test_each_part_works_or_is_refused_by_name(project):
    study = optuna.create_study(direction="maximize")
    study.set_metric_names(["value"])
    sample = optuna.create_study().ask()
    names = public("trial", sample) | public("trial.study", study)
    names |= public("trial.study.best_trial", sample.study.trials[0])
    refused = sorted(names - WORKING.keys() - {AT_THE_END})
    working = [name + rest for name, rest in WORKING.items()]
    study.optimize(lambda trial: walk(trial, json.dumps(working)), n_trials=9)
    expected = json.loads(study.trials[-1].user_attrs["answers"])

    project.write("walk.py", f"import json\n{inspect.getsource(walk)}")
    search = {"maximize": "value", "candidates": 9, "parallel": 1, "confirm": 0}
    params = {"expressions": json.dumps(working + refused)}
    trials = sweeps.run({"experiment": "walk.py:walk", "params": params, "search": search}, "out")
    assert len(trials) == len(study.trials) == 3
    answers = json.loads(trials.query("candidate == 2")["answers"].item())
    assert {expression: answers[expression] for expression in working} == expected
    assert [name for name in refused if f"{name} is not available" not in answers[name]] == []


def test_directions_and_values_are_in_the_order_that_is_returned(project):
    source = """
        def two(trial):
            x = trial.suggest_float("x", 0, 1)
            trial.set_user_attr("directions", " ".join(d.name for d in trial.study.directions))
            for best in trial.study.best_trials:
                assert best.values == [best.params["x"], 2 * best.params["x"]]
            trial.set_user_attr("front", len(trial.study.best_trials))
            return x, 2 * x
    """
    project.write("o.py", source)
    search = {"minimize": "value_0", "maximize": "value_1", "candidates": 3, "parallel": 1}
    trials = sweeps.run({"experiment": "o.py:two", "search": search | {"confirm": 0}}, "out")
    assert set(trials["directions"]) == {"MINIMIZE MAXIMIZE"}
    assert sorted(trials["front"]) == [0, 1, 2]
