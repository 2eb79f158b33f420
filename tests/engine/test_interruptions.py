"""What happens to a trial is not its result: real signals, beside a run that had none."""

import os
import random
import signal
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil
import pytest

import sweeps
from sweeps.compute import deaths
from sweeps.results import Run

TRAIN = """
    import os, random, sys, time
    from pathlib import Path
    import numpy as np, sweeps

    def train(x: int, epochs: int = 12):
        print("start")
        state = sweeps.restore() or {"epoch": 0, "weight": x, "bulk": os.urandom(x % 2 * 2**19)}
        try:
            while state["epoch"] < epochs:
                time.sleep(float(os.environ["SWEEPS_NAP"]))
                state["epoch"] += 1
                state["weight"] += np.random.normal() + random.random()
                print("epoch", state["epoch"])
                with open("history.txt", "a") as history:
                    print(state["weight"], file=history)
                with open(os.environ["SWEEPS_CALLS"], "a") as calls:
                    print(x, state["epoch"], file=calls)
                sweeps.log({"weight": state["weight"], "step": -1}, checkpoint=state)
        finally:
            Path(os.environ["SWEEPS_CALLS"]).with_suffix(f".ended{x}").touch()

    if __name__ == "__main__":
        train(int(sys.argv[1]))
"""
FORMS = {"function": "experiment: train.py:train", "command": "command: python train.py {x}"}
KILLS = int(os.environ.get("SWEEPS_TEST_KILLS", 8))


def everything(out):
    """All that a folder holds, but for times and places."""
    trials = sweeps.load(out).drop(columns=["seconds", "host"])
    files = {path.relative_to(out): path.read_text() for path in Path(out).glob("files/*/*")}
    return (
        trials,
        sweeps.load(out, "progress"),
        sweeps.load(out, "printed"),
        pd.Series(files).sort_index(),
    )


def assert_same(one, other):
    for ours, theirs in zip(everything(one), everything(other), strict=True):
        assert ours.to_dict() == theirs.to_dict()


def run_quickly(out, calls):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SWEEPS_NAP", "0")
        patch.setenv("SWEEPS_CALLS", str(calls))
        sweeps.run("spec.yaml", out, workers=2)


def wait_until(condition, process):
    for _ in range(2400):
        assert process.poll() is None, process.stdout.read()
        with suppress(sweeps.SpecError):  # no folder yet
            if condition():
                return
        time.sleep(0.05)
    raise TimeoutError


@pytest.mark.parametrize("form", FORMS)
def test_a_stopped_or_killed_run_goes_on_from_its_checkpoints(project, form):
    project.write("train.py", TRAIN)
    project.write("spec.yaml", f"{FORMS[form]}\ngrid: {{x: [1, 2]}}")
    command, calls = ("run", "spec.yaml", "--workers", 2, "--out"), project.path / "calls"
    run_quickly("whole", project.path / "other")
    slow = {"SWEEPS_NAP": "0.4", "SWEEPS_CALLS": str(calls)}

    process = project.start(*command, "out", **slow)
    wait_until(lambda: len(Run("out").manifest.checkpoints) == 2, process)
    running = Run("out").manifest.progress["running"]
    assert all(r["metrics"]["weight"] and "start" in r["printed"] for r in running) and running
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(60) == 130 and len(list(project.path.glob("calls.ended*"))) == 2
    done = calls.read_text().splitlines()
    assert len(sweeps.load("out", "progress")) == len(done) and sweeps.load("out").empty
    assert sum(each["step"] for each in Run("out").manifest.checkpoints.values()) == len(done)

    process = project.start(*command, "out", **slow)
    wait_until(lambda: len(sweeps.load("out", "progress")) > len(done), process)
    process.kill()
    process.wait()
    run_quickly("out", calls)
    assert_same("out", "whole")
    assert all(calls.read_text().splitlines().count(line) == 1 for line in done)
    assert not Run("out").manifest.checkpoints and not list(Path("out").glob(".checkpoints/*"))


def at_work(driver):
    """A run's processes and those of its workers, once a trial runs; None if it ends first."""
    while driver.poll() is None:
        with suppress(psutil.Error):
            family = [head := psutil.Process(driver.pid), *head.children(recursive=True)]
            ours = [p for p in family if "sweeps.worker" in str(p.cmdline())]
            if len(ours) >= 3:  # a launcher, its child, and that one's fork
                return family, ours + [p for p in family if "ray::" in p.name()]
        time.sleep(0.1)
    return None


def test_signals_to_random_processes_at_random_moments_change_nothing(project):
    """SWEEPS_TEST_KILLS=200 runs the long form."""
    project.write("train.py", TRAIN)
    space = "space: {x: {low: 1, high: 9999}}, candidates: 8, parallel: 3, sampler: tpe"
    project.write("spec.yaml", f"{FORMS['function']}\nsearch: {{{space}, minimize: weight}}")
    command, calls = ("run", "spec.yaml", "--workers", 2, "--out"), str(project.path / "calls")
    run_quickly("whole", calls)

    rng, kills, folders = random.Random(0), 0, ["out0"]
    process = project.start(*command, folders[-1], SWEEPS_NAP="0.15", SWEEPS_CALLS=calls)
    while kills < KILLS:
        if not (found := at_work(process)):
            if process.returncode == 0:  # finished, so begin another
                folders.append(f"out{len(folders)}")
            process = project.start(*command, folders[-1], SWEEPS_NAP="0.15", SWEEPS_CALLS=calls)
            continue
        time.sleep(rng.random() * 0.8)
        family, workers = found
        victims = rng.choices([[rng.choice(workers)], [rng.choice(family)], family], [6, 1, 1])[0]
        number = rng.choice([signal.SIGTERM, signal.SIGKILL, signal.SIGINT])
        for victim in victims:
            with suppress(psutil.Error):
                victim.send_signal(number)
        kills += 1
    process.terminate()
    process.wait(90)
    for folder in folders:
        run_quickly(folder, calls)
        assert_same(folder, "whole")
        assert sweeps.best(folder).x.tolist() == sweeps.best("whole").x.tolist()


def test_a_worker_that_dies_whenever_it_returns_is_given_up(project):
    source = """
        import os, psutil, signal, time
        def f(x):
            if x == 1:
                actor = next(p for p in psutil.Process().parents() if "ray::" in p.name())
                actor.kill()
                time.sleep(60)
            return x
    """
    project.write("f.py", source)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(deaths.CHANCES, "node", 2)  # each costs a new actor
        rows = sweeps.run({"experiment": "f.py:f", "grid": {"x": range(4)}})
    assert rows.status.tolist() == ["ok", "failed", "ok", "ok"]
    assert "died 2 times: its worker or its node was lost" in rows.error[1]


@pytest.mark.cluster  # it reckons with the machine's free memory, so it must run alone
def test_trials_that_fit_one_at_a_time_are_not_blamed_for_the_nodes_memory(project):
    source = """
        import time
        def f(gigabytes, n):
            held = b"1" * int(gigabytes * 2**30)
            time.sleep(2)
            return len(held)
    """
    memory = psutil.virtual_memory()
    if memory.available < 10 * 2**30:
        pytest.skip("needs 10 GB of free memory")
    project.write("f.py", source)
    cases = "[{gigabytes: 2.5, n: 0}, {gigabytes: 2.5, n: 1}, {gigabytes: 5, n: 2}]"
    project.write("spec.yaml", f"experiment: f.py:f\ngrid: {{case: {cases}}}")
    threshold = (memory.total - memory.available + 4.3 * 2**30) / memory.total
    options = {"code": 1, "RAY_memory_usage_threshold": str(threshold)}
    project.sweeps("run", "spec.yaml", "--out", "out", "--workers", 2, **options)
    rows = sweeps.load("out").sort_values("n")
    assert rows.status.tolist() == ["ok", "ok", "failed"]
    assert "alone on its node" in rows.error.iloc[2] and "memory" in rows.error.iloc[2]
