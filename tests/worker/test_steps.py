"""`sweeps.log` and `sweeps.restore`."""

import re
import time
from pathlib import Path

import pandas as pd
import pytest

import sweeps
from sweeps.results import Run

pytestmark = pytest.mark.usefixtures("project")


def test_outside_a_sweep_they_do_nothing():
    assert sweeps.log({"loss": 1}, checkpoint=lambda: 1 / 0) is None and sweeps.restore() is None


def test_steps_are_kept_when_a_trial_fails_and_the_last_ones_are_its_metrics():
    def train(fail):
        for epoch in (1, 2, 3):
            sweeps.log({"loss": 1 / epoch} | ({"rare": 7} if epoch == 2 else {}))
        assert not fail

    rows = sweeps.run({"experiment": train, "grid": {"fail": [False, True]}}, "out")
    assert rows.status.tolist() == ["ok", "failed"] and (rows.loss[0], rows.rare[0]) == (1 / 3, 7)
    sweeps.run({"experiment": train, "grid": {"fail": [False, True]}}, "out", retry=True)
    steps = sweeps.load("out", "progress")
    assert steps[["step", "loss"]].to_numpy().tolist() == [[1, 1], [2, 0.5], [3, 1 / 3]] * 2


def test_a_table_of_the_users_keeps_its_name_unless_the_sweep_needs_it():
    def train(logs):
        if logs:
            sweeps.log({"loss": 1})
        return sweeps.Result({"loss": 1}, {"progress": {"epoch": [5]}, "printed": {"page": [1]}})

    sweeps.run({"experiment": train, "params": {"logs": False}}, "quiet")
    assert sweeps.load("quiet", "progress").epoch.tolist() == [5]
    assert sweeps.load("quiet", "printed").page.tolist() == [1]
    row = sweeps.run({"experiment": train, "params": {"logs": True}}, "logs").iloc[0]
    assert row.status == "ok" and "'own_progress'" in row.error
    assert sweeps.load("logs", "own_progress").epoch.tolist() == [5]


@pytest.mark.parametrize("kind", ["object", "function", "file", "folder", "elsewhere"])
def test_each_kind_of_checkpoint_lets_a_paused_trial_go_on(project, kind):
    source = """
        import os, random, tempfile, sweeps
        from pathlib import Path

        def write(path, epoch):
            path.parent.mkdir(exist_ok=True)
            path.write_text(str(epoch))
            return path

        def train(x: float, kind):
            saved = sweeps.restore() or 0
            if isinstance(saved, Path):
                saved = int((saved / "epoch" if saved.is_dir() else saved).read_text())
            for epoch in range(saved + 1, 10):
                with open(os.environ["CALLS"], "a") as calls:
                    print(x, epoch, file=calls)
                checkpoint = {
                    "object": epoch,
                    "function": lambda: epoch,
                    "file": lambda: write(Path("last"), epoch),
                    "folder": write(Path("model/epoch"), epoch).parent,
                    "elsewhere": lambda: write(Path(os.environ["CALLS"] + str(x), "e"), epoch),
                }[kind]
                sweeps.log({"loss": x, "drawn": random.random(), "began": saved}, checkpoint)
    """
    project.write("f.py", source)
    search = {"space": {"x": {"low": 0.0, "high": 1.0}}, "minimize": "loss", "confirm": 0}
    spec = {"experiment": "f.py:train", "params": {"kind": kind}}
    spec["search"] = search | {"max_steps": 9, "total_steps": 40}
    spec["runtime_env"] = {"env_vars": {"CALLS": str(project.path / "calls")}}
    sweeps.run(spec, "out")
    steps, calls = sweeps.load("out", "progress"), Path("calls").read_text().splitlines()
    assert steps.began.max() > 0 and len(steps) == len(calls) == len(set(calls))
    assert steps.groupby("step").drawn.nunique().eq(1).all() and steps.drawn.nunique() == 9


def test_a_grids_time_limit_saves_what_is_running_for_the_next_run(project):
    source = """
        import os, time, sweeps
        def train():
            began = sweeps.restore() or 0
            for epoch in range(began + 1, 501):
                sweeps.log({"began": began}, checkpoint=epoch)
                time.sleep(1 if os.getenv("SWEEPS_SLOW") else 0)
    """
    project.write("f.py", source)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SWEEPS_SLOW", "1")
        began = time.monotonic()
        while time.monotonic() < began + 100:  # a busy machine may not start it in time
            assert sweeps.run({"experiment": "f.py:train", "time_limit": "2s"}, "out").empty
            if Run("out").manifest.checkpoints:
                break
    reached = len(sweeps.load("out", "progress"))
    project.write("f.py", source.replace("501", "502"))
    with pytest.raises(sweeps.SpecError, match="--fresh"):  # a checkpoint is work, too
        sweeps.run({"experiment": "f.py:train"}, "out")
    project.write("f.py", source)
    assert sweeps.run({"experiment": "f.py:train"}, "out").began.tolist() == [reached]
    assert sweeps.load("out", "progress").step.tolist() == list(range(1, 501))


def test_a_trial_that_is_told_to_terminate_first_saves_its_next_checkpoint(project):
    source = """
        import multiprocessing, os, sweeps
        def train():
            began = sweeps.restore() or 0
            with multiprocessing.get_context("fork").Pool(1) as pool:  # ended by the same signal
                pool.map(abs, [1])
            for epoch in range(began + 1, 5):
                if epoch == 3:
                    os.kill(os.getpid(), 15)
                sweeps.log({"began": began}, checkpoint=epoch)
    """
    project.write("f.py", source)
    sweeps.run({"experiment": "f.py:train", "timeout": 60}, "out")
    assert sweeps.load("out", "progress").began.tolist() == [0, 0, 0, 3]


@pytest.mark.extras
def test_pytorch_is_seeded_and_resumes_exactly(project):
    torch = pytest.importorskip("torch")
    source = """
        import os, torch, sweeps
        def train(rate: float, breaks: bool):
            model = torch.nn.GRU(2, 4, dropout=0.5, num_layers=2)
            optimiser = torch.optim.Adam(model.parameters(), rate)
            state = sweeps.restore() or {"epoch": 0, "model": model, "optimiser": optimiser}
            while state["epoch"] < 6:
                state["optimiser"].zero_grad()
                loss = state["model"](torch.randn(5, 2))[0].square().mean()
                loss.backward()
                state["optimiser"].step()
                state["epoch"] += 1
                torch.save(rate, "large/best.pt")
                if breaks and state["epoch"] == 3:
                    os.kill(os.getpid(), 15)
                sweeps.log({"loss": loss}, checkpoint=state)
            found = torch.load("large/best.pt"), str(torch.get_default_dtype())
            torch.set_default_dtype(torch.float64)
            return {"loss": loss, "found": found, "weights": state["model"].state_dict()}
    """
    project.write("f.py", source)
    project.write("large/best.pt", "by hand")
    grid = {"breaks": [False, True], "rate": [0.01, 0.1]}
    rows = sweeps.run({"experiment": "f.py:train", "grid": grid}, "out")
    assert rows.found.tolist() == [f'[{rate}, "torch.float32"]' for rate in rows.rate]
    curves = pd.merge(rows[["trial", "breaks", "rate"]], sweeps.load("out", "progress"))
    assert len(curves) == 24 and curves.groupby(["rate", "step"]).loss.nunique().eq(1).all()
    assert "weight_hh_l0" in torch.load(f"out/files/{rows.trial[0]}/weights.pt")
    assert Path("large/best.pt").read_text() == "by hand"


@pytest.mark.extras
def test_the_tutorials_pytorch_example(project):
    pytest.importorskip("torch")
    page = (Path(__file__).parents[2] / "docs/tutorial.md").read_text("utf-8")
    for name, text in re.findall(r'title="(gru\.\w+)"\n(.*?)^```', page, re.M | re.S):
        project.write(name, text)
    rows = sweeps.run("gru.yaml", "out")
    assert set(rows.status) == {"ok", "stopped"} and rows.loss.min() < 0.2
    assert Path("out/files", rows.trial[rows.status == "ok"].iloc[0], "best.pt").exists()
