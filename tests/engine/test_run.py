"""Whole runs from Python, on one Ray."""

import enum
import math
import os
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sweeps
from sweeps.results.loading import Run

pytestmark = pytest.mark.usefixtures("project")


def run(experiment, out="out", **spec):
    choices = {k: spec.pop(k) for k in ("workers", "retry", "keep", "fresh") if k in spec}
    return sweeps.run({"experiment": experiment, **spec}, out, **choices)


def timeless(frame):
    return frame.drop(columns=["seconds", "host"])


def draw(x, seed, scale=1):
    return {"y": x * scale + np.random.default_rng(seed).random(), "global": np.random.random()}


def test_extending_runs_only_what_is_new_and_equals_one_run():
    first = run(draw, grid={"x": {"low": 0, "high": 0.5, "step": 0.1}}, repeats=2, workers=1)
    whole = {"grid": {"x": {"low": 0, "high": 1, "step": 0.1}}, "repeats": 3}
    extended = run(draw, **whole)
    assert [r["trials"] for r in Run("out").manifest.runs] == [12, 21]
    assert set(first["seconds"]) <= set(extended["seconds"])
    pd.testing.assert_frame_equal(timeless(extended), timeless(run(draw, "once", **whole)))
    assert len(extended[extended.x == 0.3]) == 3 and (extended["scale"] == 1).all()
    assert extended["y"].tolist() == [draw(r.x, r.seed)["y"] for r in extended.itertuples()]
    assert extended.groupby("repeat")["seed"].nunique().eq(1).all()

    assert len(run(draw, params={"x": 0})) == 1 and Run("out").others == 32
    both = sweeps.load(["out", "once"], columns=["y", "x"], filters=[("x", ">", 0.95)])
    assert both.columns.tolist() == ["y", "x", "sweep"] and len(both) == 6


def test_what_a_function_may_return():
    def anything(kind, size=2):
        return {
            "number": np.float32(1.5),
            "nan": {"loss": math.nan, "kept": 3},
            "clash": {"size": 7, "status": "mine", "curve": np.arange(2)},
            "object": {"model": object()},
            "nothing": None,
            "result": sweeps.Result(
                {"kept": 4},
                tables={"steps": pd.DataFrame({"t": ["a", "b"]})},
                files={"d/n.txt": "é"},
            ),
        }[kind]

    kinds = ["number", "nan", "clash", "object", "nothing", "result"]
    rows = run(anything, grid={"kind": kinds}).set_index("kind").loc[kinds]
    assert rows["status"].tolist() == ["ok", "diverged", "ok", "failed", "ok", "ok"]
    assert (rows.value["number"], rows.kept["nan"], rows.metric_size["clash"]) == (1.5, 3, 7)
    assert (rows.metric_status["clash"], rows.curve["clash"]) == ("mine", "[0, 1]")
    assert "metric 'model'" in rows.error["object"]
    trial = rows.trial["result"]
    assert sweeps.load("out", "steps").to_dict("list") == {"trial": [trial] * 2, "t": ["a", "b"]}
    assert sweeps.stored("out", trial[:8]).files == {"d/n.txt": "é".encode()}


def test_arguments_are_the_trials_own_and_come_back_in_a_replay():
    def total(items, array, op, data: sweeps.Data, n=0):
        items.append(1)
        return len(items) + op(array) + len(data.content) + len(range(int(n)))

    params = {"items": [0], "array": np.ones(3), "op": np.sum, "data": pd.DataFrame({"a": [1, 2]})}
    rows = run(partial(total), params=params, grid={"n": [0, 1]}, repeats=20, workers=1)
    assert rows["value"].tolist() == [7] * 20 + [8] * 20
    assert sweeps.replay("out", rows["trial"].iloc[-1]).metrics == {"value": 8}


class Optimiser(enum.Enum):
    ADAM = "adam"
    SGD = "sgd"


GAIN = 1


class Model:
    def fit(self):
        return GAIN


def test_arguments_have_the_functions_own_classes_and_the_callers_are_untouched(monkeypatch):
    def train(optimiser: Optimiser, model, start):
        ours = {"adam": optimiser == Optimiser.ADAM, "known": isinstance(model, Model)}
        return sweeps.Result(
            ours | {"gain": model.fit(), "start": repr(start)},
            tables={
                "rows": [{"step": 0}, {"step": 1, "late": 0.5}],
                "indexed": pd.DataFrame({"epoch": [10, 20], "y": 0}).set_index("epoch"),
            },
        )

    params = {"model": Model(), "start": {0: (1.0, 2)}}
    rows = run(train, params=params, grid={"optimiser": ["adam", "sgd"]}, workers=1)
    assert rows[["adam", "known", "gain"]].to_numpy().tolist() == [[1, 1, 1], [0, 1, 1]]
    assert "late" in sweeps.load("out", "rows") and "epoch" in sweeps.load("out", "indexed")
    replayed = sweeps.replay("out", rows.trial[0]).metrics
    assert replayed == {"adam": True, "known": True, "gain": 1, "start": "{0: (1.0, 2)}"}
    monkeypatch.setitem(globals(), "GAIN", 100)
    assert Model().fit() == 100


def test_a_failure_is_stored_and_can_be_retried(project, capsys):
    def flaky(x, folder):
        if x == 1 and not os.listdir(folder):  # noqa: PTH208
            raise ValueError("not yet")
        return x

    (project.path / "gate").mkdir()
    spec = {"grid": {"x": [0, 1, 2]}, "params": {"folder": "gate"}}
    rows = run(flaky, **spec)
    assert rows["status"].tolist() == ["ok", "failed", "ok"]
    assert "in flaky" in rows.error[1] and "ValueError: not yet" in capsys.readouterr().err
    project.write("gate/open", "")
    assert run(flaky, **spec)["status"][1] == "failed"
    run(flaky, retry=True, **spec)
    assert pd.read_parquet("out/trials.parquet").sort_values("x")["value"].tolist() == [0, 1, 2]


def test_a_sweep_in_which_everything_fails_stops_early_but_one_with_a_bad_region_does_not():
    def picky(x, good):
        assert x >= good

    with pytest.raises(sweeps.SweepError, match="stopped early"):
        run(picky, grid={"x": range(500)}, params={"good": 999})
    assert 6 <= len(sweeps.load("out")) < 20
    assert (
        run(picky, "half", grid={"x": range(30)}, params={"good": 20}).status == "ok"
    ).sum() == 10


def test_changed_code_or_data_is_never_mixed_in_silently(project):
    source = """
        from parts.helper import OFFSET
        def f(x, table, log):
            open(log, "a").write("ran")
            return x + OFFSET + int(open(table).read())
    """
    project.write("code/f.py", source)
    project.write("code/parts/helper.py", "OFFSET = 10")
    project.write("table.txt", "100")
    spec = {"params": {"table": "table.txt", "log": "log.txt"}, "workers": 1}
    run("code/f.py:f", grid={"x": [1]}, **spec)

    project.write("code/parts/helper.py", "OFFSET = 20")
    with pytest.raises(sweeps.SpecError, match="the code of f.*\n.*--keep.*--fresh"):
        run("code/f.py:f", grid={"x": [1, 2]}, **spec)
    rows = run("code/f.py:f", grid={"x": [1, 2]}, keep=True, **spec)
    assert rows["value"].tolist() == [111, 122] and rows["revision"].nunique() == 2

    project.write("table.txt", "200")
    with pytest.raises(sweeps.SpecError, match="the file table.txt"):
        run("code/f.py:f", grid={"x": [1, 2]}, **spec)
    assert run("code/f.py:f", grid={"x": [1]}, fresh=True, **spec)["value"].tolist() == [221]
    (archive,) = (project.path / "out/archive").iterdir()
    pd.testing.assert_frame_equal(sweeps.load(archive), rows)
    assert len(pd.read_parquet("out/trials.parquet")) == 1


def test_a_new_parameter_orphans_nothing(project):
    project.write("f.py", "def f(x): return {'gain': x}")
    run("f.py:f", params={"x": 1})
    project.write("f.py", "def f(x, gain=1, shape=(2, 3)): return {'gain': x * gain}")
    rows = run("f.py:f", params={"x": 1}, repeats=2, keep=True)
    assert rows[["gain", "shape", "metric_gain"]].to_numpy().tolist() == [[1, "[2, 3]", 1]] * 2
    assert rows["revision"].nunique() == 2 and len(sweeps.summarize(rows)) == 1
    project.write("f.py", "def f(x, gain=2, shape=(2, 3)): return {'gain': x * gain}")
    with pytest.raises(sweeps.SpecError, match="the default of gain"):
        run("f.py:f", params={"x": 1}, keep=True)


def test_a_live_functions_revision_follows_what_it_uses():
    def make(offset):
        def helper():
            return offset

        return lambda: helper()

    run(make(1))
    run(make(1))
    with pytest.raises(sweeps.SpecError, match="the code of lambda"):
        run(make(2))


def test_declared_data_counts_by_content(project):
    def size(data: sweeps.Data):
        return len(data.content)

    for text in ("ab", "abc"):
        project.write("d.txt", text)
        assert run(size, params={"data": "d.txt"})["value"].tolist() == [len(text)]
    summary = sweeps.summarize(rows := sweeps.load("out"))
    assert sorted(summary["value_mean"]) == [2, 3]
    assert sweeps.replay("out", rows.trial[rows.value == 2].item()).metrics == {"value": 2}


def test_hangs_and_crashes_are_recorded_and_the_rest_of_the_pack_finishes(project):
    source = """
        import ctypes, os, signal
        def f(x, calls):
            with open(calls, "a") as log:
                log.write(f"{x}\\n")
            if x == 40:
                ctypes.PyDLL(None).pause()  # holds the GIL for ever
            if x == 41:
                ctypes.string_at(0)
            if x == 42 and open(calls).read().split().count("42") == 1:
                os.kill(os.getpid(), signal.SIGKILL)
            return x
    """
    project.write("f.py", source)
    spec = {"params": {"calls": str(project.path / "calls.log")}, "outputs": "calls.log"}
    rows = run("f.py:f", grid={"x": range(100)}, timeout=1.5, **spec).set_index("x")
    assert rows.status[rows.status != "ok"].to_dict() == {40: "timeout", 41: "failed"}
    assert len(rows) == 100 and "line 7 in f" in rows.error[40]
    assert "Segmentation fault" in rows.error[41]
    calls = (project.path / "calls.log").read_text().split()
    assert calls.count("40") == 1 and calls.count("41") <= 3


def test_threads_follow_cpus_and_compilation_is_off_the_clock(project):
    source = """
        import os, time, numba, numpy as np, psutil
        from numba.extending import overload
        def slow(): pass
        @overload(slow)
        def _():
            time.sleep(1.5)
            return lambda: 1
        def f():
            numba.njit(lambda: slow())()
            np.ones((400, 400)) @ np.ones((400, 400))
            return {"numba": numba.get_num_threads(), "blas": os.environ["OPENBLAS_NUM_THREADS"]}
    """
    project.write("f.py", source)
    row = run("f.py:f", timeout=1.2).iloc[0]
    assert (row.status, row.numba, row.blas) == ("ok", 1, "1") and row.seconds < 1.2
    assert run("f.py:f", "two", resources={"cpus": 2})["blas"].item() == "2"


def test_shards_are_one_trial_that_appears_whole_and_resumes(project):
    @sweeps.experiment(shards=lambda _: 30, combine=lambda parts: {"n": sum(p["n"] for p in parts)})
    def banded(shard, folder):
        with open(f"{folder}/log", "a") as log:  # noqa: PTH123
            log.write(f"{shard} ")
        assert shard != 20 or Path(folder, "open").exists()
        return sweeps.Result({"n": shard}, tables={"bands": {"band": [shard or 0.5] * 2}})

    (project.path / "gate").mkdir()
    params = {"folder": str(project.path / "gate")}
    assert run(banded, params=params)["status"].tolist() == ["failed"]
    assert Run("out").tables == ["trials"] and not (project.path / "out/bands.parquet").exists()
    project.write("gate/open", "")
    assert run(banded, params=params, retry=True)["n"].tolist() == [435]
    assert sweeps.load("out", "bands")["band"].tolist() == [0.5] * 2 + [
        n // 2 for n in range(2, 60)
    ]
    assert (project.path / "gate/log").read_text().split().count("25") == 1
    assert not any((project.path / "out/.staging").iterdir())
