"""Another tool's YAML file is named as such."""

from pathlib import Path

import pytest

from sweeps import SpecError
from sweeps.planning.foreign import PAGE
from sweeps.planning.spec import read


@pytest.mark.parametrize(
    "tool, text",
    [
        ("W&B", "program: train.py\nmethod: bayes\nparameters: {rate: {min: 0, max: 1}}"),
        ("W&B", "command: [python, a.py]\nmethod: grid\nparameters: {rate: {values: [1]}}"),
        ("Hydra", "defaults: [_self_, {model: small}]\nseed: 1"),
        ("Hydra", "hydra: {sweeper: {n_trials: 20, params: {x: 'range(1, 4)'}}}"),
        ("Ray Tune", "cartpole: {run: PPO, config: {lr: {grid_search: [1, 2]}}}"),
        ("Ray Tune", "param_space: {}\ntune_config: {num_samples: 4}"),
        ("Optuna", "study_name: mine\nn_trials: 20"),
    ],
)
def test_the_error_names_the_tool_and_the_page(project, tool, text):
    project.write("theirs.yaml", text)
    with pytest.raises(SpecError, match=f"theirs.yaml looks like an? {tool}.*{PAGE}"):
        read("theirs.yaml")
    assert (Path(__file__).parents[2] / PAGE).exists()


def test_a_spec_may_have_parameters_of_those_names(project):
    project.write("ours.yaml", "command: run {program}\nparams: {program: a, n_trials: 3}")
    assert read("ours.yaml")[0].params["program"] == "a"


def test_a_spec_with_one_stray_key_is_told_of_that_key(project):
    project.write("ours.yaml", "experiment: a.py:f\nn_trials: 3")
    with pytest.raises(SpecError, match="n_trials = 3: unknown key"):
        read("ours.yaml")
