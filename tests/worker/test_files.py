"""What a trial writes, returns and prints."""

import math
import os
import time
from pathlib import Path

import numpy as np
import pandas as pd

import sweeps
from sweeps.worker import printed


def test_each_trial_has_its_own_files_and_the_originals_stay(project):
    source = """
        import os, shutil, subprocess, time, pyarrow as pa, pyarrow.parquet as pq
        from pathlib import Path
        NAMES = ["best.pt", "checkpoints/last.pt", "many/7.txt", "../up/new.txt"]
        def f(x):
            found = len(list(Path("many").rglob("*.txt"))), open("../up/data.txt").read()
            for name in NAMES:
                Path(name).write_text(str(x))
            pq.write_table(pa.table({"x": [x]}), "table.parquet")  # from C++
            subprocess.run(f"echo {x} >> notes.txt", shell=True)
            shutil.rmtree("old")
            time.sleep(0.05)
            mine = {Path(name).read_text() for name in NAMES} == {str(x)}
            return {"found": found, "mine": mine, "notes": open("notes.txt").read()}
    """
    project.write("spec/f.py", source)
    project.write("spec/f.yaml", "experiment: f.py:f\ngrid: {x: [1, 2, 3, 4]}\ninclude: ../up")
    project.write("up/data.txt", "data")
    by_hand = ["best.pt", "checkpoints/last.pt", "table.parquet", "notes.txt", "old/run/log"]
    by_hand += [f"many/{n}.txt" for n in range(21)]
    for name in by_hand:
        project.write(f"spec/{name}", "by hand ")
    rows = sweeps.run("spec/f.yaml", "out")
    assert rows.mine.all() and set(rows.found) == {'[21, "data"]'}
    assert rows.notes.tolist() == [f"by hand {x}\n" for x in range(1, 5)]
    for row in rows.itertuples():
        files = sweeps.stored("out", row.trial).files
        assert files["checkpoints/last.pt"] == files["_parent/up/new.txt"] == b"%d" % row.x
        assert (
            len(files) == 6
            and pd.read_parquet(f"out/files/{row.trial}/table.parquet").x[0] == row.x
        )
    assert sweeps.replay("out", rows.trial[0]).files["best.pt"] == b"1"
    assert {Path("spec", name).read_text() for name in by_hand} == {"by hand "}
    assert not Path("up/new.txt").exists()


def test_a_bad_file_or_table_costs_only_itself(project):
    def odd(kind):
        Path("folder/inner").mkdir(parents=True)
        Path("folder/inner/a").write_bytes(b"1" * 2**20)
        outputs = {
            "long name": {"files": {"n" * 250: b"1"}},
            "clash": {"files": {"a": b"1", "a/b": b"2", "../c": b"3", "d": Path("absent")}},
            "surrogate": {"files": {"\udc80": "\udc80"}, "tables": {"t": {"text": ["\udc80"]}}},
            "ragged": {"tables": {"t": {"a": [1], "b": [1, 2]}, "fine": pd.Series([1], name="s")}},
            "folder": {"files": {"model": Path("folder")}},
        }
        metrics = {
            "one element": {"loss": np.array([[0.5]])},
            "object": {"loss": 0.5, "model": object()},
            "series": pd.Series({"loss": 0.5, "accuracy": 0.9}),
            "long double": {"loss": np.longdouble(0.5), "\udc80": ["\udc80"]},
        }
        return metrics[kind] if kind in metrics else sweeps.Result({"loss": 0.5}, **outputs[kind])

    kinds = ["long name", "clash", "surrogate", "ragged", "folder", "one element", "series"]
    rows = sweeps.run(
        {"experiment": odd, "grid": {"kind": [*kinds, "long double", "object"]}}, "out"
    )
    assert set(rows.status) == {"ok"} and set(rows.loss) == {0.5}
    rows = rows.set_index("kind")
    assert set(rows.error.dropna().index) == {"clash", "surrogate", "ragged", "object"}
    assert rows.error["clash"].count("was not kept") == 3
    assert sweeps.stored("out", rows.trial["folder"]).files["model/inner/a"] == b"1" * 2**20
    assert b"1" in sweeps.stored("out", rows.trial["long name"]).files.values()
    assert sweeps.load("out", "fine").s.tolist() == [1]


def test_all_that_is_printed_is_stored_with_its_trial(project, capsys):
    source = """
        import ctypes, os, subprocess, sys
        def f(k):
            for step in range(2000):
                print("trial", k, "step", step)
            print("warning", k, file=sys.stderr)
            subprocess.run(["echo", "child", str(k)])
            ctypes.CDLL(None).printf(b"library %d\\n", k)
            if k == 2:
                os.write(1, b"filler\\n" * 2 * 10**6 + b"the end\\n")
            if k == 3:
                raise ValueError("\\x1b[2Jbad")
            if k == 4:
                os.abort()
    """
    project.write("f.py", source)
    rows = sweeps.run({"experiment": "f.py:f", "grid": {"k": range(5)}}, "out")
    texts = rows.merge(sweeps.load("out", "printed")).set_index("k").text
    for k in (0, 1, 3, 4):
        steps = "".join(f"trial {k} step {step}\n" for step in range(2000))
        assert texts[k] == f"{steps}warning {k}\nchild {k}\nlibrary {k}\n"
    assert texts[2].startswith("trial 2 step 0\n") and texts[2].endswith("filler\nthe end\n")
    assert math.isclose(len(texts[2]), printed.KEPT_BYTES, abs_tol=40) and printed.GAP in texts[2]
    shown = capsys.readouterr().err
    assert "  library 3" in shown and "  library 4" in shown and "\x1b" not in shown


def test_what_a_trial_wrote_before_its_timeout_or_crash_is_kept(project):
    def train(ending):
        Path("log.txt").write_text(ending)
        Path("best.pt").write_bytes(b"1" * 2**20)
        os.abort() if ending == "crash" else time.sleep(99)

    rows = sweeps.run({"experiment": train, "grid": {"ending": ["crash", "hang"]}, "timeout": 2})
    assert rows.status.tolist() == ["failed", "timeout"]
    for row in rows.itertuples():
        files = {path.name: path.read_bytes() for path in Path().glob(f"*/*/files/{row.trial}/*")}
        assert files == {"log.txt": row.ending.encode(), "best.pt": b"1" * 2**20}
