"""Folders that the tests of views share, and ways to make others."""

import json
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import sweeps
from sweeps.storage.store import Store
from sweeps.values import digest

TRIALS = """
import math, os, time
import sweeps

def bowl(x, kind="a", depth=None, idle=0.0, seed=0):
    loss = (math.log10(x) + 1) ** 2 + (depth or 0) + 1 + seed % 7 / 100
    return {"loss": loss, "gain": x}

def learns(x, seed, width=1, gate=""):
    for epoch in range((sweeps.restore() or 0) + 1, 10):
        print(f"epoch {epoch} of {x}", flush=True)
        if width > 8 and epoch == 3:
            raise MemoryError(f"no room for {width}")
        while gate and x > 3 and epoch == 6 and not os.access(gate, os.F_OK):
            time.sleep(0.05)
        loss = x + width / 10 + seed % 7 / 100 + 1 / epoch
        sweeps.log({"loss": loss, "accuracy": 1 / loss}, checkpoint=epoch)
    with open("model.txt", "w") as file:
        file.write("weights")

def tabulates(x, seed=0):
    rows = [(e, split) for e in (1, 2, 3) for split in ("train", "test")]
    curves = {"epoch": [e for e, _ in rows], "split": [split for _, split in rows]}
    curves["loss"] = [x + len(split) + seed % 7 / 100 + 1 / e for e, split in rows]
    return sweeps.Result({"loss": x}, tables={"curves": curves})

def breaks(x, kind):
    print(kind)
    sweeps.log({kind: 1})
    if x > 2:
        raise ValueError(f"{kind} cannot take {x}")
    return {"../" + kind: 1 / x if x < 2 else math.nan, "word": kind}

def odd(x):
    return {"loss": "n/a" if x == "text" else 0.5, "digit": x % 10 if type(x) is int else 0}
"""
VIEWS = """
from pathlib import Path
from sweeps.views import Picture

Path(__file__).with_name("imported").touch()

def broken(trials):
    yield "said before the error"
    yield Picture("bad", "bad", lambda figure: 1 / 0)
    raise KeyError("no such thing")

def sound(trials):
    yield trials[["x"]].rename(columns={"x": "my own column"})
    yield Picture("mine", "Mine", lambda figure: figure.subplots())
"""
NASTY = "</td></script><img src=x onerror=\"document.title='hacked'\">$\\oops{$ _&\x1b[2J"


@pytest.fixture(scope="session")
def sweep(tmp_path_factory):
    """Runs one of the functions above into a new folder, and returns that."""
    code = tmp_path_factory.mktemp("code")
    (code / "trials.py").write_text(TRIALS)

    def run(function, out=None, **spec):
        out = out or tmp_path_factory.mktemp(function) / "out"
        sweeps.run({"experiment": f"{code}/trials.py:{function}", **spec}, out=out)
        return out

    return run


@pytest.fixture(scope="session")
def grid(sweep):
    """18 trials that log, of which the six with `width` 9 fail."""
    return sweep("learns", repeats=3, grid={"x": [1, 2], "width": [1, 2, 9]})


@pytest.fixture(scope="session")
def refined(sweep):
    """A folder whose latest spec has 4 of its 6 trials."""
    return sweep(
        "learns", sweep("learns", repeats=2, grid={"x": [5]}), repeats=2, grid={"x": [2, 3]}
    )


@pytest.fixture(scope="session")
def search(sweep):
    space = {"x": {"low": 0.01, "high": 3, "log": True}, "width": {"low": 1, "high": 10}}
    options = {
        "minimize": "loss",
        "candidates": 24,
        "max_steps": 9,
        "sampler": "random",
        "confirm": 3,
    }
    return sweep("learns", search={"space": space, **options})


@pytest.fixture(scope="session")
def nasty(sweep):
    """A folder with markup and an escape code in every text that a user supplies; and that text."""
    return sweep("breaks", grid={"x": [0, 0.5, 1, 2, 3, 4], "kind": [NASTY, "a\rb"]}), NASTY


@pytest.fixture
def own_views(project):
    project.write("mine.py", VIEWS)


class Running:
    """`sweeps run` in another process. Two trials are stored, and the last waits in epoch 6."""

    def __init__(self, project):
        self.gate, self.folder = project.path / "gate", project.path / "out"
        project.write("trials.py", TRIALS)
        spec = {"experiment": "trials.py:learns", "params": {"gate": str(self.gate)}}
        cases = [{"x": 1, "width": [1, 9]}, {"x": 4, "width": 1}]
        sweeps.run(spec | {"grid": {"case": cases[:1]}}, out="out")
        project.write("spec.yaml", json.dumps(spec | {"grid": {"case": cases}}))
        self.process = project.start("run", "spec.yaml", "--out", "out")

    def wait(self):
        """Returns the id of the trial that waits."""
        for _ in range(1200):
            assert self.process.poll() is None, self.process.stdout.read()
            manifest = json.loads((self.folder / "sweep.json").read_text())
            for trial in manifest["progress"]["running"]:
                if trial["step"] == 5 and "epoch 6" in trial["printed"]:
                    return trial["trial"]
            time.sleep(0.1)
        raise TimeoutError


@pytest.fixture
def running(project):
    sweep = Running(project)
    yield sweep
    sweep.gate.touch()
    sweep.process.communicate(timeout=120)


@pytest.fixture
def made(project):
    """Writes a sweep over `a` and `b`, of which some rows are there, without running it."""

    def write(planned, progress=None, **columns):
        ids = np.char.zfill(np.arange(planned).astype("S16"), 16)
        plan = f"{digest(ids.tobytes())}.ids"
        with Store.open(Path("out")) as store, store.commit() as manifest:
            manifest.name, manifest.plan, manifest.parameters = "made", plan, ["a", "b"]
            manifest.spec = {"experiment": "f", "repeats": 1, "views": [], "search": None}
            store.add_input(plan, ids.tobytes())
            if count := len(columns.get("a", ())):
                trials = pa.array(ids[:count]).cast("string")
                facts = {"repeat": 0, "seed": 1, "phase": "grid", "status": "ok", "error": ""}
                facts |= {"seconds": 1.0, "revision": "1", "host": "h"}
                rows = {name: pa.repeat(value, count) for name, value in facts.items()}
                parameters = {name: columns[name] for name in "ab"}
                store.add("trials", pa.table({"trial": trials, **parameters, **rows, **columns}))
            if progress:
                store.add(
                    "progress", pa.table(progress | {"trial": trials.take(progress["trial"])})
                )
        return "out"

    return write
