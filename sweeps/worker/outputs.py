"""Turns what a function returned into metrics and tables that can be stored."""

import dataclasses
import json
import math
import numbers
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from sweeps.protocol import Options, Result
from sweeps.values import JsonText, cell, pivot, plain

ROW_GROUP = 2**18


def as_result(returned: Any) -> Result:
    if type(returned) is dict:
        return Result(returned)
    if isinstance(returned, Result):
        metrics = as_result(returned.metrics).metrics
        return Result(metrics, returned.tables or {}, returned.files or {})
    if returned is None:
        return Result()
    if type(returned) in (float, int):
        return Result({"value": returned})
    if dataclasses.is_dataclass(returned):
        return Result({f.name: getattr(returned, f.name) for f in dataclasses.fields(returned)})
    if hasattr(returned, "_asdict"):
        return Result(returned._asdict())
    if hasattr(returned, "items") and all(isinstance(name, str) for name in returned.keys()):  # noqa: SIM118
        return Result(dict(returned.items()))  # a mapping, or a Series with named entries
    return Result(returned if isinstance(returned, Mapping) else {"value": returned})


def is_state_dict(value: Any) -> bool:
    """Whether it is a PyTorch module's weights."""
    return isinstance(value, dict) and hasattr(value, "_metadata")


def metric_cells(metrics: Mapping[str, Any]) -> tuple[dict[str, Any], bool]:
    """The cells, and whether all numbers are finite."""
    cells, finite = {}, True
    for name, value in metrics.items():
        if type(name) is not str or not name.isascii():
            name = storable(str(name))
        if type(value) is float:
            cells[name] = value
            finite = finite and math.isfinite(value)
            continue
        if type(value) is int:
            cells[name] = cell(value)
            continue
        try:
            value = _encodable(plain(_unwrapped(value)))
        except TypeError as error:
            raise TypeError(f"metric {name!r}: {error}") from None
        cells[name] = cell(value)
        finite = finite and _finite(value)
    return cells, finite


def decoded(cells: Mapping[str, Any]) -> dict[str, Any]:
    """Metrics as plain values again."""
    return {name: json.loads(v) if type(v) is JsonText else v for name, v in cells.items()}


def joined_metrics(options: Options, shards: list[dict[str, Any]]) -> Mapping[str, Any]:
    """A trial's metrics, from its shards'."""
    if len(shards) == 1:
        return shards[0]
    return options.combine(shards) if options.combine else {}


def storable(text: str) -> str:
    """Without the lone surrogates that undecodable file names leave, which Arrow refuses."""
    return text.encode(errors="backslashreplace").decode()


def without_tensors(table: Any) -> Any:
    """PyTorch's, as the columns of a dict."""
    if not isinstance(table, Mapping):
        return table
    return {name: v.tolist() if hasattr(v, "detach") else v for name, v in table.items()}


def arrow_table(name: str, given: Any) -> Any:
    import pyarrow as pa

    if not re.fullmatch(r"[A-Za-z][\w-]{0,99}", name, re.ASCII):
        raise ValueError("its name must be a plain word")
    if name.lower() in ("trials", "candidates"):
        raise ValueError("that name is taken")
    if isinstance(given, list):
        given = pivot(given)
    elif hasattr(given, "reset_index"):  # an index counts only if it has a name
        given = given.to_frame(given.name or "value") if given.ndim == 1 else given
        given = given.reset_index(drop=not any(given.index.names))
    table = pa.table(given)
    if "trial" in table.column_names or len(set(table.column_names)) < table.num_columns:
        raise ValueError("columns need distinct names, and 'trial' is added for you")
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
    pq.write_table(
        table.add_column(0, "trial", ids),
        sink,
        ROW_GROUP,
        store_schema=False,
        dictionary_pagesize_limit=2**17,
        write_page_checksum=True,
    )
    return sink.getvalue().to_pybytes()


def _unwrapped(value: Any) -> Any:
    """An array, a tensor or a Series of one element is that element."""
    if hasattr(value, "tolist") and math.prod(getattr(value, "shape", ())) == 1:
        value = value.tolist()
        while isinstance(value, list) and len(value) == 1:
            value = value[0]
    exotic = isinstance(value, numbers.Real | Decimal) and not isinstance(value, numbers.Integral)
    return float(value) if exotic else value


def _encodable(value: Any) -> Any:
    if isinstance(value, str):
        return storable(value)
    if isinstance(value, list):
        return list(map(_encodable, value))
    if isinstance(value, dict):
        return {storable(key): _encodable(item) for key, item in value.items()}
    return value


def _finite(value: Any) -> bool:
    if isinstance(value, list | dict):
        return all(map(_finite, value.values() if isinstance(value, dict) else value))
    return type(value) is not float or math.isfinite(value)
