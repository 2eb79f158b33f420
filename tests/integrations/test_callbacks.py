"""Each framework's trials are paused by a real search, and compared with runs by hand."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import sweeps
from conftest import Project

OBJECTIVES = {"lightning": "val_loss", "transformers": "eval_loss"}
# Cases of `lightning_job.py` and `transformers_job.py`.
RESUMED = {
    "lightning": [
        "epochs",
        "own_generator",
        "early_stopping",
        "max_steps",
        "every_two_epochs",
        "within_epochs",
    ],
    "transformers": ["epochs", "early_stopping", "plateau", "within_epochs", "accumulated"],
}
OTHERS = {
    "lightning": ["across_epochs", "reloaded", "hidden_state"],
    "transformers": ["random_batches"],
}

TRIAL = """
    import job
    def train(case, x):
        starts = []
        result = job.train(case, lambda kind, value: kind == "start" and starts.append(value))
        return result | {"began": starts[0]}
"""
BY_HAND = """
    import json, os, random, sys
    import numpy, torch, job
    torch.set_num_threads(1)
    home, runs = os.getcwd(), {}
    for case, seed in json.loads(sys.argv[1]).items():
        os.mkdir(f"{home}/{case}"), os.chdir(f"{home}/{case}")
        random.seed(seed), numpy.random.seed(seed), torch.manual_seed(seed)
        notes = []
        result = job.train(case, lambda *note: notes.append(note))
        runs[case] = result, [value for kind, value in notes if kind == "evaluation"]
    with open(f"{home}/by_hand.json", "w") as file:
        json.dump(runs, file)
"""


def search(framework, folder):
    """A study for each case, in which `x` changes nothing. And each case without the callback."""
    pytest.importorskip(framework)
    project, cases = Project(folder), RESUMED[framework] + OTHERS[framework]
    shutil.copy(Path(__file__).with_name(f"{framework}_job.py"), folder / "job.py")
    study = {"space": {"x": [1]}, "minimize": OBJECTIVES[framework], "confirm": 0}
    study |= {"max_steps": 40, "total_steps": 120}  # so trials pause at steps 2 and 6
    spec = {"experiment": "paused.py:train", "grid": {"case": cases}, "search": study}
    project.write("paused.py", TRIAL)
    project.write("by_hand.py", BY_HAND)
    project.write("spec.yaml", json.dumps(spec))
    project.sweeps("run", "spec.yaml", "--out", "out", "--workers", 2, HF_HUB_OFFLINE="1")
    trials = sweeps.load(folder / "out")
    assert trials.error.isna().all(), trials.error.dropna().iloc[0]
    trials = trials.query("status == 'ok'").groupby("case").head(1).set_index("case")
    command = [sys.executable, "by_hand.py", trials.seed.to_json()]
    environment = os.environ | {"WITHOUT_CALLBACK": "1", "HF_HUB_OFFLINE": "1"}
    subprocess.run(command, cwd=folder, env=environment, check=True)
    by_hand = json.loads((folder / "by_hand.json").read_text())
    steps = sweeps.load(folder / "out", "progress")
    return SimpleNamespace(project=project, trials=trials, steps=steps, by_hand=by_hand)


@pytest.fixture(scope="module")
def lightning(tmp_path_factory):
    return search("lightning", tmp_path_factory.mktemp("lightning"))


@pytest.fixture(scope="module")
def transformers(tmp_path_factory):
    return search("transformers", tmp_path_factory.mktemp("transformers"))


def pairs(cases):
    return [(framework, case) for framework in cases for case in cases[framework]]


EXACT = [pair for pair in pairs(RESUMED) + pairs(OTHERS) if pair[1] != "hidden_state"]


@pytest.mark.extras
@pytest.mark.parametrize(("framework", "case"), EXACT)
def test_a_paused_trial_equals_a_run_by_hand(request, framework, case):
    run = request.getfixturevalue(framework)
    expected = run.by_hand[case][0]
    assert run.trials.loc[case, list(expected)].to_dict() == expected


@pytest.mark.extras
@pytest.mark.parametrize(("framework", "case"), EXACT)
def test_each_evaluation_is_logged_once(request, framework, case):
    run = request.getfixturevalue(framework)
    steps = run.steps[run.steps.trial == run.trials.trial[case]]
    assert steps[OBJECTIVES[framework]].dropna().tolist() == run.by_hand[case][1]


@pytest.mark.extras
@pytest.mark.parametrize(("framework", "case"), pairs(RESUMED))
def test_a_paused_trial_goes_on_from_a_checkpoint(request, framework, case):
    assert request.getfixturevalue(framework).trials.began[case] > 0


@pytest.mark.extras
def test_a_trial_that_cannot_resume_exactly_starts_again_and_says_why(lightning):
    assert lightning.trials.began["reloaded"] == 0
    printed = lightning.project.sweeps("trial", "out", lightning.trials.trial["reloaded"])
    assert "no checkpoint, since the loaders are made anew" in printed


@pytest.mark.extras
def test_replay_finds_state_that_the_checkpoint_lacks(lightning):
    printed = lightning.project.sweeps("replay", "out", lightning.trials.trial["hidden_state"])
    assert "The replayed weights differs from the stored one" in printed


def test_importing_sweeps_imports_no_framework():
    names = "{'torch', 'lightning', 'transformers'}"
    check = (
        f"import sys, sweeps.integrations; sweeps.log({{}}); assert not {names} & {{*sys.modules}}"
    )
    subprocess.run([sys.executable, "-c", check], check=True)
