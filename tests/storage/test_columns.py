"""What goes into a column comes out exactly, however it was batched."""

import json
import math
from datetime import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import sweeps
from sweeps.results import frames
from sweeps.storage import columns
from sweeps.storage.store import Store
from sweeps.values import cell

EDGES = [2**53, 2**53 + 1, -(2**53) - 1, 2**63 - 1, -(2**63), 2**63, 10**30, 2.0**60, math.nan]
NUMBERS = st.none() | st.sampled_from(EDGES) | st.integers(-9, 9) | st.floats()
VALUES = NUMBERS | st.booleans() | st.text(max_size=3) | st.sampled_from(["1", [1], {"a": 2**60}])


def batches_of(values):
    return st.lists(st.lists(values, min_size=1, max_size=3), min_size=1, max_size=4)


def values_in(frame, name):
    """As a user gets them back: None for a gap, and JSON text decoded."""
    column = frame[name]
    if name in frame.attrs["json"]:
        return [json.loads(text) if isinstance(text, str) else None for text in column]
    return [None if value is pd.NA else value for value in column.tolist()]


def assert_exact(found, given):
    """Python compares integers with floats exactly. NaN may stand for None where there is none."""
    has_nan = any(value != value for value in given)
    for one, other in zip(found, given, strict=True):
        if one != one:
            assert other != other or (other is None and not has_nan)
        else:
            assert one == other


@settings(derandomize=True, deadline=None)
@given(batches_of(VALUES) | batches_of(NUMBERS))
def test_a_parameters_column_does_not_depend_on_how_its_values_were_batched(batches):
    tables = [columns.from_cells({"x": list(map(cell, batch))}, {}, "x") for batch in batches]
    values = [value for batch in batches for value in batch]
    joined = tables[0]
    for table in tables[1:]:
        joined = columns.concatenate([joined, table], "x")
    at_once = columns.from_cells({"x": list(map(cell, values))}, {}, "x")
    assert columns.same(joined.schema, at_once.schema)
    assert repr(joined.to_pylist()) == repr(at_once.to_pylist())
    found = [row["x"] for row in columns.to_rows(joined)]
    assert_exact(found, values)
    assert [type(value) is bool for value in found] == [type(value) is bool for value in values]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(batches_of(VALUES) | batches_of(NUMBERS))
@example([[2**53 + 1, None]])
@example([[2**53 + 1], [0.5]])
@example([[None], [math.nan, 0.5]])
def test_parameters_metrics_and_tables_load_exactly(tmp_path_factory, batches):
    folder, values = tmp_path_factory.mktemp("exact"), []
    with Store.open(folder) as store:
        for batch in batches:
            cells, at = list(map(cell, batch)), range(len(values), len(values) + len(batch))
            values += batch
            rows = {"trial": [f"{n:02}" for n in at], "x": cells, "repeat": list(at), "y": cells}
            with store.commit() as manifest:
                manifest.parameters = ["x"]
                store.add("trials", columns.from_cells(rows, {}, ["x"]))
                store.add("own", columns.from_cells({"trial": rows["trial"], "z": cells}, {}))
    trials = sweeps.load(folder).sort_values("trial")
    for frame, name in (trials, "x"), (trials, "y"), (sweeps.load(folder, "own"), "z"):
        assert_exact(values_in(frame, name), values)


def test_a_sweep_returns_and_summarizes_exactly_what_went_in(project):
    def echo(x, seed):
        return sweeps.Result({"same": x}, {"own": {"z": [x]}})

    for at, values in enumerate(
        [[2**53, 2**53 + 1, None], [math.nan, None, 0.5], [2**60 + 1, 0.5]]
    ):
        trials = sweeps.run({"experiment": echo, "grid": {"x": values}}, str(at), workers=1)
        own = sweeps.load(str(at), "own")
        for frame, name in (trials, "x"), (trials, "same"), (own, "z"):
            assert sorted(map(repr, values_in(frame, name))) == sorted(map(repr, values))
        assert len(sweeps.summarize(str(at))) == len(values)


TYPED = [
    pa.array([True, None]),
    pa.array([-3], pa.int8()),
    pa.array([2**53 + 1, None]),
    pa.array([-(2**62)]),
    pa.array([2**24 + 1], pa.int32()),
    pa.array([2**64 - 1], pa.uint64()),
    pa.array([7], pa.uint64()),
    pa.array([0.1], pa.float32()),
    pa.array([0.1]),
    pa.array([Decimal("12345678901234567890.123")]),
    pa.array([datetime(3000, 1, 1)], pa.timestamp("us")),
    pa.array([1_000_000_001], pa.timestamp("ns")),
    pa.array([10**9], pa.timestamp("ns")),
    pa.array(["text"]),
    pa.array([b"\xff"]),
    pa.array([[2**53 + 1, None]]),
    pa.array([[0.5]]),
    pa.array([{"a": 1}]),
    pa.array([{"a": 0.5}]),
    pa.nulls(1),
]


@pytest.mark.parametrize("first", TYPED, ids=lambda array: str(array.type))
def test_any_two_types_in_a_table_keep_their_values(first):
    for second in TYPED:
        joined = columns.concatenate([pa.table({"z": first}), pa.table({"z": second})])
        found = values_in(frames.to_frame(joined), "z")
        for one, given_ in zip(found, first.to_pylist() + second.to_pylist(), strict=True):
            one = one.tolist() if isinstance(one, np.ndarray) else one
            if given_ is None:
                assert pd.isna(one)
            elif isinstance(given_, Decimal | datetime | bytes) and isinstance(one, str):
                assert one == str(given_)  # JSON has no such type
            else:
                assert one == given_, (first.type, second.type)


def test_a_true_or_false_metric_that_is_sometimes_nan_stays_a_number():
    parts = [columns.from_cells({"won": batch}, {}) for batch in ([True], [False, math.nan])]
    assert columns.concatenate(parts)["won"].to_pylist()[:2] == [1, 0]


def test_failed_trials_leave_a_metric_its_numpy_type():
    trials = pa.table({"status": ["ok", "diverged", "failed"], "loss": [1, math.nan, None]})
    assert frames.to_frame(trials)["loss"].dtype == float


@pytest.mark.parametrize("name", ["loss", "val/loss", "net.loss", "it's (odd)", "перплексия"])
def test_negated_filters_keep_diverged_rows(tmp_path, name):
    with Store.open(tmp_path) as store, store.commit():
        store.add("own", pa.table({"trial": ["a", "b", "c"], name: [0.0, math.nan, 0.0]}))
    for filters in [(name, "!=", 0)], [(name, "not in", [0])], ~(pc.field(name) < 1):
        assert sweeps.load(tmp_path, "own", columns="trial", filters=filters).values == [["b"]]
    assert len(sweeps.load(tmp_path, "own", filters=[(name, "in", [0, 1])])) == 2


def test_columns_too_large_for_one_array_are_sorted_piece_by_piece(monkeypatch):
    keys = np.random.default_rng(0).integers(0, 9, (5, 40))
    pieces = [
        pa.table({"key": row, "text": [f"{n} {k}" for k in row]}) for n, row in enumerate(keys)
    ]
    table = pa.concat_tables(pieces)
    monkeypatch.setattr(frames, "ONE_ARRAY", 1000)
    found = frames.ordered(table, ["key"])
    assert found.to_pylist() == sorted(table.to_pylist(), key=lambda row: row["key"])
    assert max(chunk.nbytes for chunk in found["text"].chunks) < 1000
