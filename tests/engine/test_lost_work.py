"""A full disk, an edit and a spike in memory cost no finished work."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest

import sweeps
from sweeps.compute.deaths import Crowding
from sweeps.results.loading import Run

PAUSING = """
    import sweeps
    class State:
        def __init__(self, step): self.step = step
    def train(x: float):
        print("strating")
        began = (sweeps.restore() or State(0)).step
        for step in range(began + 1, 10):
            sweeps.log({"loss": x / step, "began": began}, checkpoint=State(step))
"""


@pytest.fixture
def small_disk():
    folder = tempfile.mkdtemp(dir="/tmp")  # a short path, as Ray needs
    mount = ["mount", "-t", "tmpfs", "-o", "size=40m", "none", folder]
    if os.geteuid() or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs root, to mount a small disk")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)
    Path(folder).rmdir()


def test_models_that_fit_one_at_a_time_are_all_stored(project, small_disk):
    project.write(
        "job.py", "def job(x): open('model', 'wb').write(bytes([x]) * 25 * 10**6); return x"
    )
    project.write("job.yaml", "experiment: job.py:job\ngrid: {x: [1, 2, 3]}")
    project.sweeps("run", "job.yaml", "--workers", 2, TMPDIR=small_disk)
    for row in sweeps.load("results/job").itertuples():
        files = sweeps.stored("results/job", row.trial).files
        assert files == {"model": bytes([row.x]) * 25 * 10**6} and row.status == "ok"


@pytest.mark.parametrize(
    "program",
    ["experiment: job.py:job", "command: sh job.sh"],
    ids=["an exception", "unnoticed"],
)
def test_running_out_of_room_is_an_interruption_and_no_result(project, small_disk, program):
    project.write("job.py", "def job(): open('model', 'wb').write(bytes(50 * 10**6)); return 1")
    project.write("job.sh", "head -c 50000000 /dev/zero > model 2>&-; echo '{\"value\": 1}'")
    project.write("job.yaml", program)
    assert "ran out of room" in project.sweeps("run", "job.yaml", code=1, TMPDIR=small_disk)
    assert sweeps.load("results/job").empty
    (trial,) = sweeps.run("job.yaml").trial
    assert Path("results/job/files", trial, "model").stat().st_size == 50 * 10**6


def search(total_steps, **choices):
    space = {"space": {"x": {"low": 1.0, "high": 2.0}}, "minimize": "loss", "max_steps": 9}
    spec = {"experiment": "job.py:train", "search": space | {"total_steps": total_steps}}
    return sweeps.run(spec, "out", **choices)


def resumed_after(project, old, new):
    """The steps that paused candidates took after an edit, by trial, and where they had paused."""
    project.write("job.py", PAUSING)
    search(25)
    paused = {trial: each["step"] for trial, each in Run("out").manifest.checkpoints.items()}
    project.write("job.py", PAUSING.replace(old, new))
    rows = search(100, keep=True)
    later = rows[rows.trial.isin(paused) & (rows.revision == Run("out").manifest.revision)]
    assert len(later)
    return later, paused


def test_keep_goes_on_from_paused_checkpoints(project):
    later, paused = resumed_after(project, "strating", "starting")
    assert (later.began >= later.trial.map(paused)).all() and "failed" not in set(later.status)


@pytest.mark.parametrize(("old", "new"), [("State", "Other"), (".step", ".epoch")])
def test_a_trial_starts_again_if_its_checkpoint_no_longer_loads(project, capsys, old, new):
    later, _ = resumed_after(project, old, new)
    assert "failed" not in set(later.status) and "starts again" in capsys.readouterr().err
    for _, steps in sweeps.load("out", "progress").groupby("trial"):
        assert steps.step.tolist() == list(range(1, len(steps) + 1))


def test_an_edit_that_breaks_every_trial_costs_no_checkpoint(project):
    later, paused = resumed_after(project, 'print("strating")', "print(strating)")
    assert (
        set(later.status) == {"failed"} and paused.keys() <= Run("out").manifest.checkpoints.keys()
    )


def test_a_function_that_gives_nothing_is_pointed_out_once(project, capsys):
    sweeps.run({"experiment": lambda: None, "repeats": 3})
    assert (
        capsys.readouterr().err.count("gave no metric, table or file. Is a `return` missing") == 1
    )


def test_a_nodes_limit_recovers_and_waits_longer_after_each_relapse():
    crowding = Crowding()

    def tasks_until_recovered():
        return next(n for n in range(1, 99) if not (crowding.ended("a") or crowding.given_up))

    for busy in (8, 7, 6, 5, 4, 3, 2):  # one spike, for which Ray kills worker after worker
        crowding.relieve("a", busy)
    assert (crowding.limit("a"), crowding.given_up) == (1, 7) and tasks_until_recovered() == 6
    crowding.relieve("a", 8)
    assert crowding.limit("a") == 7 and tasks_until_recovered() == 4
