"""The folder on disk: one schema, atomic commits, few files."""

import json
import math
import os
import shutil
import threading

import duckdb
import pandas as pd
import polars as pl
import pytest

import sweeps
from folders import add_trials, contents, name
from sweeps.storage import columns
from sweeps.storage.archiving import archive_trials
from sweeps.storage.store import Store


def add(store, table="things", **cells):
    with store.commit():
        store.add(table, columns.from_cells(cells, {}))


def test_late_widened_and_null_columns_read_alike_everywhere(tmp_path):
    tmp_path /= "grows=0.1"  # which looks like a Hive partition
    with Store.open(tmp_path) as store:
        add(store, trial=["a"], grows=[2], empty=[None])
        add(store, trial=["b"], grows=[2.5], empty=["text"])
        add(store, trial=["c"], grows=[3], late=[True])
    path = tmp_path / "things.parquet"
    expected = {
        "trial": ["a", "b", "c"],
        "grows": [2, 2.5, 3],
        "empty": [None, "text", None],
        "late": [None, None, True],
    }
    for frame in (
        sweeps.load(tmp_path, "things"),
        pd.read_parquet(path),
        duckdb.read_parquet(f"{path}/*.parquet", hive_partitioning=False).df(),
        pl.read_parquet(path).to_pandas(),
    ):
        assert frame.astype(object).where(frame.notna(), None).to_dict("list") == expected


def test_filters_find_zero_and_name_a_misspelt_column(tmp_path):
    with Store.open(tmp_path) as store:
        add(store, trial=["a", "b"], rate=[0.0, 0.0], none=[None, None])
    assert len(sweeps.load(tmp_path, "things", filters=[("rate", "in", [0, 1])])) == 2
    with pytest.raises(sweeps.SpecError, match="did you mean 'rate'"):
        sweeps.load(tmp_path, "things", filters=[("rte", ">", 0)])


def test_a_reader_sees_whole_commits_while_parts_are_merged(tmp_path):
    seen, done = [], threading.Event()

    def read():
        while not done.is_set():
            try:
                seen.append(sweeps.load(tmp_path, "things")["n"].tolist())
            except Exception as error:
                seen.append([error])

    with Store.open(tmp_path) as store:
        add(store, trial=["t", "t"], n=[0, 1])
        (reader := threading.Thread(target=read)).start()
        for n in range(2, 300, 2):
            add(store, trial=["t", "t"], n=[n, n + 1], **{f"new{n // 100}": [0, 0]})
        done.set()
        reader.join()
    assert seen and all(rows == list(range(len(rows))) and len(rows) % 2 == 0 for rows in seen)
    assert len(list((tmp_path / "things.parquet").iterdir())) < 30
    assert pd.read_parquet(tmp_path / "things.parquet")["n"].tolist() == list(range(300))


def test_a_commit_that_fails_leaves_no_trace(tmp_path):
    with Store.open(tmp_path) as store:
        add(store, trial=["a"], x=[1])
        with pytest.raises(ZeroDivisionError), store.commit():
            store.add("things", columns.from_cells({"trial": ["b"], "x": [math.pi]}, {}))
            raise ZeroDivisionError
        add(store, trial=["c"], x=[3])
    assert pd.read_parquet(tmp_path / "things.parquet")["x"].tolist() == [1, 3]
    assert not any((tmp_path / ".staging").iterdir())


def test_a_folder_that_is_not_ours_or_is_newer_is_left_alone(tmp_path):
    (tmp_path / "files").mkdir()
    with pytest.raises(sweeps.SpecError, match="not a results folder"), Store.open(tmp_path):
        pass
    (tmp_path / "sweep.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(sweeps.SpecError, match="format 99"):
        sweeps.load(tmp_path)


def visible(folder):
    """What a reader sees: the trials, their rows of `curve`, and the checkpoints."""
    store = Store(folder)
    saved = {
        trial: store.checkpoint_path(trial).read_bytes() for trial in store.manifest.checkpoints
    }
    return sweeps.load(folder)["x"].tolist(), len(sweeps.load(folder, "curve")), saved


def test_a_crash_at_any_step_of_a_commit_leaves_it_whole_or_not_begun(tmp_path, monkeypatch):
    folder, crashes = tmp_path / "live", []

    def copying_first(step):
        def crash_here(*arguments, **options):
            crashes.append(shutil.copytree(folder, tmp_path / str(len(crashes))))
            return step(*arguments, **options)

        return crash_here

    with Store.open(folder) as store:
        add_trials(store, [1, 2])
        with store.commit():
            store.set_checkpoint("running", 1, b"one")
        before = visible(folder)
        with monkeypatch.context() as patch:
            for step in ("replace", "unlink"):
                patch.setattr(os, step, copying_first(getattr(os, step)))
            with store.commit():
                archive_trials(store, [name(1)], tmp_path / "aside")
                store.add("trials", columns.from_cells({"trial": [name(3)], "x": [2.5]}, {}))
                store.add_files(name(3), {"new.txt": b""})
                store.set_checkpoint("running", 2, b"two")
    after = visible(folder)
    assert (before, after) == (([1, 2], 4, {"running": b"one"}), ([2, 2.5], 2, {"running": b"two"}))
    seen = []
    for crashed in crashes:
        seen.append(visible(crashed))
        with Store.open(crashed, say=pytest.fail):
            assert visible(crashed) == seen[-1]
        xs = seen[-1][0]
        assert sorted(pd.read_parquet(crashed / "trials.parquet")["x"]) == xs
        assert {path.name for path in (crashed / "files").iterdir()} == {
            name(2),
            name(1 if 1 in xs else 3),
        }
        assert len(contents(crashed / ".checkpoints")) == 1
    assert seen == [before] * seen.count(before) + [after] * seen.count(after)
    assert seen.count(before) > 3 and seen.count(after) > 3


def test_a_trials_files_are_replaced_and_a_users_own_stay(tmp_path):
    home = tmp_path / "files" / name(1)
    with Store.open(tmp_path) as store:
        add_trials(store, [1])
        (home / "notes.txt").write_text("mine")
    with Store.open(tmp_path) as store:
        with store.commit():
            store.add_files(name(1), {"model": b"a file, where a folder was"})
        assert contents(home) == {"notes.txt": b"mine", "model": b"a file, where a folder was"}
        archive = store.archive()
    assert contents(tmp_path / "files") == {f"{name(1)}/notes.txt": b"mine"}
    assert sweeps.load(tmp_path).empty and sweeps.load(archive)["x"].tolist() == [1]
    assert list(contents(archive / "files")) == [f"{name(1)}/model"]


@pytest.mark.parametrize("listed", ["../outside.txt", "files/../../outside.txt", "notes.txt"])
def test_a_manifest_cannot_point_at_other_files(tmp_path, listed):
    manifest = {"format": 2, "serial": 0, "checkpoints": {"a": {"step": 1, "file": listed}}}
    (tmp_path / "sweep.json").write_text(json.dumps(manifest))
    with pytest.raises(sweeps.SpecError, match="is damaged: it lists"), Store.open(tmp_path):
        pass
