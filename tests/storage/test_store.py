"""The folder on disk: one schema, atomic commits, few files."""

import json
import math
import threading

import duckdb
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sweeps
from sweeps.storage import columns
from sweeps.storage.store import Store
from sweeps.values import cell


def add(store, table="things", **cells):
    with store.commit():
        store.add(table, columns.from_cells(cells, {}))


VALUES = st.none() | st.booleans() | st.integers(-9, 9) | st.sampled_from([0.5, 2.0, "a", "1", [1]])


@settings(derandomize=True, deadline=None)
@given(st.lists(st.lists(VALUES, min_size=1, max_size=3), min_size=1, max_size=5))
def test_a_column_does_not_depend_on_how_its_values_were_batched(batches):
    tables = [columns.from_cells({"x": list(map(cell, batch))}, {}, "x") for batch in batches]
    values = [value for batch in batches for value in batch]
    joined = tables[0]
    for table in tables[1:]:
        joined = columns.concatenate([joined, table], "x")
    assert joined.equals(columns.from_cells({"x": list(map(cell, values))}, {}, "x"))
    assert [row["x"] for row in columns.to_rows(joined)] == values


def test_a_true_or_false_metric_that_is_sometimes_nan_stays_a_number():
    parts = [columns.from_cells({"won": batch}, {}) for batch in ([True], [False, math.nan])]
    assert columns.concatenate(parts)["won"].to_pylist()[:2] == [1, 0]


def test_late_widened_and_null_columns_read_alike_everywhere(tmp_path):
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
        duckdb.read_parquet(f"{path}/*.parquet").df(),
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
