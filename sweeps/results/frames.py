"""From Arrow tables to DataFrames, in a fixed order and with every value exact."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sweeps.storage.columns import EXACT_INTEGERS, is_json
from sweeps.trial import FAILURES

ONE_ARRAY = 2**30  # bytes; a larger column is sorted piece by piece


def to_frame(table: pa.Table) -> pd.DataFrame:
    """NumPy's types, but pandas' nullable ones where NumPy's would change or pool values.

    `attrs["json"]` lists the columns that hold JSON text.
    """
    frame, returned = table.to_pandas(), _has_returned(table)
    names = table.column_names
    first_metric = names.index("status") if "status" in names else len(names)
    for at, column in enumerate(table.columns):
        gaps = column.filter(returned) if returned and at > first_metric else column
        if _needs_mask(column, gaps.null_count > 0):
            values, missing = column.fill_null(0).to_numpy(), column.is_null().to_numpy()
            masked = pd.arrays.FloatingArray if values.dtype.kind == "f" else pd.arrays.IntegerArray
            frame[names[at]] = masked(values.copy(), missing)
        elif pa.types.is_nested(column.type) and _has_null_integers(column):
            frame[names[at]] = pd.Series(column.to_pylist(), dtype=object)
    frame.attrs["json"] = [field.name for field in table.schema if is_json(field)]
    return frame


def ordered(table: pa.Table, keys: Sequence[str]) -> pa.Table:
    """Sorted by those of the columns that it has. Rows that tie keep their order."""
    present = set(table.column_names)
    ranks = [_ranks(table[key]) for key in keys if key in present and _varies(table[key])]
    if not ranks:
        return table
    names = [str(at) for at in range(len(ranks))]
    order = pc.sort_indices(pa.table(ranks, names), [(name, "ascending") for name in names])
    if np.all(np.diff(order.to_numpy().view(np.int64)) == 1):
        return table
    return pa.Table.from_arrays([_taken(c, order) for c in table.columns], schema=table.schema)


def _taken(column: pa.ChunkedArray, order: pa.Array) -> pa.ChunkedArray:
    """`take` joins the chunks, and one array of text or of lists holds 2 GiB at most."""
    if column.nbytes < ONE_ARRAY:
        return column.take(order)
    starts = np.cumsum([0, *map(len, column.chunks)])
    batches = -(-8 * column.nbytes // ONE_ARRAY)
    pieces = []
    for rows in np.array_split(order.to_numpy().view(np.int64), min(batches, len(order))):
        homes = np.searchsorted(starts, rows, side="right") - 1
        found = [column.chunk(at).take(rows[homes == at] - starts[at]) for at in np.unique(homes)]
        pieces.append(pa.concat_arrays(found).take(np.argsort(np.argsort(homes, kind="stable"))))
    return pa.chunked_array(pieces, column.type)


def _ranks(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Text as its place among the distinct texts, since numbers sort many times faster."""
    if column.type != pa.string():
        return column
    column = column.cast(pa.large_string())
    distinct = column.unique().drop_null()
    return pc.index_in(column, distinct.take(pc.sort_indices(distinct)))


def _varies(column: pa.ChunkedArray) -> bool:
    ends = pc.min_max(column)
    return ends["min"] != ends["max"] or 0 < column.null_count < len(column) or _has_nan(column)


def _has_returned(table: pa.Table) -> pa.ChunkedArray | None:
    """For a table of trials, which gave metrics. The others' gaps are nobody's values."""
    if "status" not in table.column_names or table["status"].type != pa.string():
        return None
    failed = pc.is_in(table["status"], pa.array(FAILURES))
    return pc.invert(failed) if pc.any(failed).as_py() else None


def _needs_mask(column: pa.ChunkedArray, has_none: bool) -> bool:
    if column.null_count in (0, len(column)):
        return False
    if pa.types.is_integer(column.type):
        ends = pc.min_max(column).as_py()
        return max(-ends["min"], ends["max"]) > EXACT_INTEGERS
    return has_none and _has_nan(column)


def _has_nan(column: pa.ChunkedArray) -> bool:
    return column.type in (pa.float32(), pa.float64()) and bool(pc.any(pc.is_nan(column)).as_py())


def _has_null_integers(column: pa.ChunkedArray) -> bool:
    """Whether pandas would make floats of integers within lists or mappings."""
    if pa.types.is_struct(column.type):
        return any(map(_has_null_integers, column.flatten()))
    if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
        return _has_null_integers(pc.list_flatten(column))
    return pa.types.is_integer(column.type) and column.null_count > 0
