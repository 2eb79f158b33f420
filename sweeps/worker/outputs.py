"""Turns what a function returned into what can be stored. A problem here fails that trial alone."""

import math
import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from sweeps.protocol import Result
from sweeps.values import cell, pivot, plain

ROW_GROUP = 2**18


def as_result(returned: Any) -> Result:
    if isinstance(returned, Result):
        return Result(
            as_result(returned.metrics).metrics, returned.tables or {}, returned.files or {}
        )
    if returned is None:
        return Result()
    if isinstance(returned, Mapping):
        return Result(returned)
    if hasattr(returned, "_asdict"):
        return Result(returned._asdict())
    return Result({"value": returned})


def metric_cells(metrics: Mapping[str, Any]) -> tuple[dict[str, Any], bool]:
    """The cells, and whether all numbers are finite."""
    cells, finite = {}, True
    for name, value in metrics.items():
        try:
            value = plain(value)
        except TypeError as error:
            raise TypeError(f"metric {name!r}: {error}") from None
        finite = finite and _finite(value)
        cells[str(name)] = storable(value) if type(value) is str else cell(value)
    return cells, finite


def storable(text: str) -> str:
    """Without the lone surrogates that undecodable file names leave, which Arrow refuses."""
    return text.encode(errors="backslashreplace").decode()


def file_contents(files: Mapping[str, Any]) -> dict[str, bytes]:
    contents = {}
    for name, content in files.items():
        path = PurePosixPath(name)
        if path.is_absolute() or ".." in path.parts or not path.name or not str(path).isprintable():
            raise ValueError(f"file name {name!r} must be a relative path without '..'")
        if isinstance(content, Path):
            content = content.read_bytes()
        contents[str(path)] = (
            content.encode() if isinstance(content, str) else bytes(memoryview(content))
        )
    return contents


def arrow_table(name: str, given: Any) -> Any:
    import pyarrow as pa

    if not re.fullmatch(r"[A-Za-z][\w-]{0,99}", name) or name.lower() in ("trials", "candidates"):
        raise ValueError(
            f"table name {name!r} must be a plain word other than trials and candidates"
        )
    if isinstance(given, list):
        given = pivot(given)
    elif hasattr(given, "reset_index"):  # an index counts only if it has a name
        given = given.reset_index(drop=not any(given.index.names))
    table = pa.table(given)
    if "trial" in table.column_names or len(set(table.column_names)) < table.num_columns:
        raise ValueError(
            f"table {name!r}: columns need distinct names, and 'trial' is added for you"
        )
    fields = []
    for field in table.schema:
        kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
        text = kind in (pa.large_string(), pa.string_view())
        fields.append(pa.field(field.name, pa.string() if text else kind))
    table = table.replace_schema_metadata().cast(pa.schema(fields))
    if any(pa.types.is_nested(field.type) or pa.types.is_interval(field.type) for field in fields):
        parquet_bytes(table.slice(0, 0), "")  # not every such type can be written
    return table


def parquet_bytes(table: Any, trial: str) -> bytes:
    """A shard's table, ready for the driver to write: encoding is most of a surface's cost."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    ids = pa.DictionaryArray.from_arrays(np.zeros(len(table), np.int8), [trial])
    sink = pa.BufferOutputStream()
    # Without Arrow's own schema, `trial` reads back as plain text, as in every other part.
    # A small dictionary is given up early for a column of distinct values, which halves the time.
    labelled = table.add_column(0, "trial", ids)
    pq.write_table(labelled, sink, ROW_GROUP, store_schema=False, dictionary_pagesize_limit=2**17)
    return sink.getvalue().to_pybytes()


def _finite(value: Any) -> bool:
    if isinstance(value, list | dict):
        return all(map(_finite, value.values() if isinstance(value, dict) else value))
    return type(value) is not float or math.isfinite(value)
