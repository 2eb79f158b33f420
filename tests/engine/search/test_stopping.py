"""Searches with `max_steps`, through `sweeps.run` and the command line."""

import math
import signal
import time

import optuna
import pandas as pd
import pytest
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend

import sweeps

SOURCE = """
import math, os, random, sys, time
import sweeps

def loss(rate, step):
    return math.exp(-rate * step) + 0.35 * math.sqrt(rate)

def train(rate: float, seed: int):
    state = sweeps.restore() or {"step": 0}
    while True:  # until it is cut off
        state["step"] += 1
        print("step", state["step"])
        time.sleep(float(os.environ.get("SWEEPS_NAP", 0)))
        noise = random.random() / 1000
        sweeps.log({"loss": loss(rate, state["step"]) + noise}, checkpoint=state)

def plain(rate: float, every: int = 1):
    for step in range(1, 21):
        sweeps.log({"step_size": rate} | ({} if step % every else {"loss": loss(rate, step)}))
    return {"test": 1.0}

def silent(rate: float):
    return {"loss": rate}
"""
SEARCH = {
    "space": {"rate": {"low": 0.01, "high": 3, "log": True}},
    "minimize": "loss",
    "max_steps": 20,
    "cut_off": True,
    "total_steps": 160,
}


@pytest.fixture(autouse=True)
def source(project):
    project.write("t.py", SOURCE)


def search(out, function="train", workers=2, top=(), **keys):
    spec = {"experiment": f"t.py:{function}", "search": SEARCH | keys, **dict(top)}
    return sweeps.run(spec, out, workers=workers).drop(columns=["seconds", "host"])


def steps(out, phase="search"):
    progress, trials = sweeps.load(out, "progress"), sweeps.load(out)
    return progress[progress["trial"].isin(trials["trial"][trials["phase"] == phase])]


def assert_same(one, other):
    for table in ("trials", "candidates", "progress"):
        frames = (sweeps.load(out, table) for out in (one, other))
        ours, theirs = (f.drop(columns=["seconds", "host"], errors="ignore") for f in frames)
        pd.testing.assert_frame_equal(ours, theirs)


def test_trials_pause_and_resume_within_the_budget_which_can_be_raised():
    trials = search("out", top={"repeats": 2}, total_steps=240)
    candidates, first = sweeps.load("out", "candidates"), steps("out")
    assert 200 < len(first) <= 240 and len(candidates) > 12 and candidates["steps"].nunique() >= 3
    lengths = first.groupby("trial").size()
    status = trials.set_index("trial")["status"][lengths.index]
    assert ((status == "stopped") == (lengths < 20)).all()
    printed = sweeps.load("out", "printed").set_index("trial")["text"][lengths.index]
    assert (printed.str.count("step") - lengths).between(0, 1).all()  # no step ran twice

    (best,) = sweeps.best("out").itertuples()
    assert len(steps("out", "confirm")) == 40 and not best.provisional
    assert 0.12 < best.rate < 0.4  # the best at the end, though a rate of 2 leads at first
    assert (
        sweeps.replay("out", best.trial).metrics["loss"]
        == trials["loss"][trials["trial"] == best.trial].item()
    )

    search("out", top={"repeats": 2}, total_steps=360)
    assert 320 < len(steps("out")) <= 360 and len(first.merge(steps("out"))) == len(first)
    storage = JournalStorage(JournalFileBackend("out/study.journal"))
    study = optuna.load_study(study_name=None, storage=storage)
    curves = steps("out").merge(sweeps.load("out")[["trial", "candidate"]])
    for trial in study.trials:
        means = curves[curves["candidate"] == trial.number].groupby("step")["loss"].mean()
        assert trial.intermediate_values == pytest.approx(means.to_dict())
        assert trial.state.name == ("COMPLETE" if len(means) == 20 else "PRUNED")
    assert study.best_trial.number == sweeps.best("out")["candidate"].item()


def test_a_study_is_the_same_on_any_workers_after_a_kill_and_after_a_drop(project):
    search("whole", workers=1)
    project.write("t.yaml", f"{{experiment: 't.py:train', search: {SEARCH}}}")
    process = project.start("run", "t.yaml", "--out", "broken", SWEEPS_NAP="0.06")
    try:
        while process.poll() is None:
            time.sleep(0.2)
            if (project.path / "broken/progress.parquet").exists() and len(steps("broken")) > 30:
                break
        process.send_signal(signal.SIGKILL)
    finally:
        process.kill()
        process.communicate()
    assert sweeps.best("broken")["provisional"].tolist() == [True]
    search("broken")
    assert_same("broken", "whole")

    winner = sweeps.best("whole")["candidate"].item()
    sweeps.drop("broken", f"candidate in (1, {winner})")
    assert winner not in sweeps.best("broken")["candidate"].tolist()
    search("broken")
    assert_same("broken", "whole")


def test_code_without_checkpoints_starts_again_and_may_log_its_objective_seldom():
    trials = search("out", "plain", top={"params": {"every": 4}}, total_steps=300)
    assert (trials["status"] == "stopped").sum() > 5
    (best,) = sweeps.best("out").itertuples()
    assert best.test_mean == 1
    assert best.loss_mean == math.exp(-20 * best.rate) + 0.35 * math.sqrt(best.rate)


def test_a_command_is_stopped(project):
    project.write("t.sh", """for i in $(seq 30); do echo "loss: $(($1 * 100 - i))"; done""")
    keys = SEARCH | {"space": {"n": list(range(1, 9))}, "total_steps": 70}
    trials = sweeps.run(
        {"command": "sh t.sh {n}", "metrics": {"loss": r"loss: (\S+)"}, "search": keys}, "out"
    )
    assert (trials["status"] == "stopped").sum() >= 5
    assert sweeps.best("out")[["n", "loss_mean"]].to_numpy().tolist() == [[1, 80]]


def test_out_of_time_it_completes_and_confirms_its_best():
    top = {"time_limit": 2, "runtime_env": {"env_vars": {"SWEEPS_NAP": "0.04"}}}
    search("out", top=top, total_steps=None, confirm=1)
    (best,) = sweeps.best("out").itertuples()
    assert not best.provisional and len(steps("out", "confirm")) == 20
    assert "running" not in set(sweeps.load("out", "candidates")["state"])


@pytest.mark.parametrize(
    "function, keys, message",
    [
        ("train", {"minimize": "accuracy"}, "must be logged.*'accuracy'.*choose from: loss"),
        ("plain", {"minimize": "test"}, "must be logged.*'test'"),
        ("silent", {}, "log no steps"),
    ],
)
def test_an_objective_that_is_not_logged_is_refused_early(function, keys, message):
    with pytest.raises(sweeps.SpecError, match=message):
        search("out", function, total_steps=100_000, **keys)
    assert len(sweeps.load("out")) < 20
