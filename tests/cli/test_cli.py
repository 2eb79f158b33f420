"""The command line, with real signals and a real full disk."""

import json
import os
import signal
import subprocess
import sys
import time

import pandas as pd
import psutil
import pytest

import sweeps

NAP = """
    import os, time
    def nap(x):
        time.sleep(0.04)
        with open(os.environ["FINISHED"], "a") as log:
            log.write(f"{time.time()}\\n")
        return x
"""


def wait_for_rows(process, count):
    for _ in range(1200):
        assert process.poll() is None, process.stdout.read()
        if os.path.exists("out/sweep.json") and len(sweeps.load("out")) >= count:  # noqa: PTH110
            return psutil.Process(process.pid).children(recursive=True)
        time.sleep(0.1)
    raise TimeoutError


def assert_gone(processes):
    _, left = psutil.wait_procs(processes, timeout=10)
    assert [p.cmdline() for p in left if p.status() != psutil.STATUS_ZOMBIE] == []


def test_signals_lose_nothing_and_leave_nothing_running(project, monkeypatch):
    monkeypatch.setenv("FINISHED", str(project.path / "finished.log"))
    project.write("nap.py", NAP)
    project.write("spec.yaml", "experiment: nap.py:nap\ngrid: {x: {low: 1, high: 400, step: 1}}")
    command = ("run", "spec.yaml", "--out", "out", "--workers", 2)

    children = wait_for_rows(process := project.start(*command), 1)
    assert "in use by another run" in project.sweeps(*command, code=2)
    process.kill()
    killed = time.time()
    assert_gone(children)
    finished = [float(line) for line in (project.path / "finished.log").read_text().split()]
    assert len(sweeps.load("out")) >= sum(moment < killed - 2.5 for moment in finished)

    # Ctrl-C reaches the whole process group; SIGTERM from a scheduler may, too.
    for number in (signal.SIGINT, signal.SIGTERM):
        children = wait_for_rows(process := project.start(*command), len(sweeps.load("out")) + 1)
        os.killpg(process.pid, number)
        output = process.communicate(timeout=60)[0]
        assert process.returncode == 130 and "To resume: sweeps run spec.yaml --out out" in output
        assert "Traceback" not in output and "SIGTERM received" not in output
        assert_gone(children)

    project.sweeps(*command)
    assert sorted(pd.read_parquet("out/trials.parquet")["value"]) == list(range(1, 401))


def test_a_newcomers_first_commands(project):
    assert "own " in project.sweeps("new")
    project.sweeps("new", "own")
    assert "already exists" in project.sweeps("new", "own", code=2)
    assert "200 trials" in project.sweeps("run", "own.yaml", "--dry-run")
    assert not (project.path / "results").exists()
    bad = project.sweeps("run", "own.yaml", "--set", "params.step=3", code=2)
    assert "did you mean 'steps'" in bad

    assert "200 ok" in project.sweeps("run", "own.yaml")
    rows = sweeps.load("results/own")
    for command in (["run", "own.yaml"], ["show", "results/own"]):
        imports = project.sweeps(*command, PYTHONPROFILEIMPORTTIME="1")
        assert "200 ok" in imports and " ray\n" not in imports and " numba\n" not in imports
    where = ("--where", "rate == 0.1", "--by", "momentum", "--format", "json")
    shown = json.loads(project.sweeps("show", "results/own", *where))
    expected = rows[rows.rate == 0.1].groupby("momentum")["loss"].mean()
    assert [row["loss_mean"] for row in shown] == pytest.approx(expected.tolist(), rel=1e-14)
    assert "pairs" in project.sweeps("show", "results/own", "--compare", "rate=0.1", "rate=1")
    assert (
        project.sweeps("replay", "results/own", rows.trial[7]).count(repr(float(rows.loss[7]))) == 2
    )
    (record,) = json.loads((project.path / "results/own/sweep.json").read_text())["runs"]
    assert record["versions"]["pandas"] == pd.__version__ and "git_commit" in record


def test_help_imports_nothing_heavy(project):
    imports = project.sweeps("--help", PYTHONPROFILEIMPORTTIME="1")
    assert not {"numpy", "pydantic", "rich", "pyarrow"} & set(imports.split())


def test_failures_set_the_exit_code_and_local_workers_have_one_thread(project):
    project.write("f.py", "import numba\ndef f(x): return numba.get_num_threads() / x")
    project.write("spec.yaml", "experiment: f.py:f\ngrid: {x: [0, 1]}")
    assert "ZeroDivisionError" in project.sweeps("run", "spec.yaml", code=1, NUMBA_NUM_THREADS="2")
    assert sweeps.load("results/spec")["value"][1] == 1
    greedy = ("--set", "resources.cpus=9999", "--retry")
    assert "this process may use" in project.sweeps("run", "spec.yaml", *greedy, code=2)
    assert len(sweeps.load("results/spec")) == 2


def can_mount():
    return sys.platform == "linux" and subprocess.run(["unshare", "-m", "true"]).returncode == 0


@pytest.mark.skipif(not can_mount(), reason="needs root, to mount a small disk")
def test_a_full_disk_damages_nothing(project):
    source = """
        import time, numpy as np, sweeps
        def f(seed):
            time.sleep(0.1)
            return sweeps.Result(tables={"noise": {"x": np.random.default_rng(seed).random(5000)}})
    """
    project.write("f.py", source)
    project.write("spec.yaml", "experiment: f.py:f\nrepeats: 70")
    script = """mkdir disk; mount -t tmpfs -o size=2m none disk
    "$@"; echo "exit $?"; cp -r disk/out full
    mount -o remount,size=20m disk; "$@" && cp -r disk/out resumed"""
    prefix = ["unshare", "-m", "sh", "-c", script, "-"]
    output = project.sweeps("run", "spec.yaml", "--out", "disk/out", prefix=prefix)
    assert "No space left on device" in output and "exit 1" in output and "Traceback" not in output
    saved = len(pd.read_parquet("full/trials.parquet"))
    assert 0 < saved < 70 and len(pd.read_parquet("full/noise.parquet")) == 5000 * saved
    assert sweeps.load("resumed", "noise").groupby("trial").size().tolist() == [5000] * 70
