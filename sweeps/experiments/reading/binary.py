"""Files whose values have types of their own: Parquet, NumPy and Matlab. No pickle is loaded."""

import io
import struct
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sweeps.experiments.reading.files import check_size, damage_named, suffix, unpacked, zipped_size
from sweeps.experiments.reading.table import Table, position_of
from sweeps.protocol import Data

Arrays = dict[str, NDArray[Any]]

MATLAB_HEADER = 128  # bytes; the last four give the version and the byte order
MATLAB_COMPRESSED = 15  # the type of a compressed variable


def parquet(data: Data) -> pd.DataFrame:
    import pyarrow.parquet as pq

    content = unpacked(data)
    with damage_named(data, "Parquet"):
        about = pq.read_metadata(io.BytesIO(content))
    parts = [about.row_group(at) for at in range(about.num_row_groups)]
    cells = sum(part.column(at).num_values for part in parts for at in range(part.num_columns))
    check_size(data.name, size=sum(part.total_byte_size for part in parts), cells=cells)
    with damage_named(data, "Parquet"):
        return pd.read_parquet(io.BytesIO(content))


def arrays(data: Data) -> Arrays | None:
    """The variables of a .mat or .npz file, or a .npy file's one array as "". Otherwise None."""
    if (kind := suffix(data)) not in (".npy", ".npz", ".mat"):
        return None
    found = _matlab(data) if kind == ".mat" else _numpy(data)
    check_size(data.name, cells=sum(array.size for array in found.values()))
    return found


def table_of(source: str, variables: Arrays, wanted: Sequence[str]) -> Table:
    """The variables side by side: those as long as the `wanted` columns, or else the longest."""
    columns = dict(_columns(variables))
    if not columns:
        raise ValueError(f"{source} holds no vector or matrix")
    names = list(columns)
    chosen = [names[position_of(source, names, name)] for name in wanted]
    if len({len(columns[name]) for name in chosen}) > 1:
        lengths = ", ".join(f"{name} has {len(columns[name]):,}" for name in chosen)
        raise ValueError(f"{source}: the columns differ in length: {lengths}")
    rows = max(len(columns[name]) for name in chosen or names)
    return Table(source, pd.DataFrame({k: v for k, v in columns.items() if len(v) == rows}))


def column_names(variables: Arrays) -> list[str | int]:
    return [name for name, _ in _columns(variables)]


def _columns(variables: Mapping[str, NDArray[Any]]) -> Iterator[tuple[str | int, NDArray[Any]]]:
    """A vector has its variable's name, and a matrix's columns are `name[0]`, `name[1]`, ..."""
    for name, array in variables.items():
        array = array.astype(array.dtype.newbyteorder("="), copy=False)  # as pandas needs it
        if array.dtype.names:
            prefix = f"{name}." if name else ""
            yield from _columns({prefix + field: array[field] for field in array.dtype.names})
        elif array.ndim == 1 or (array.ndim == 2 and 1 in array.shape):
            yield name or 0, array.ravel()
        elif array.ndim == 2:
            yield from (
                (f"{name}[{at}]" if name else at, cells) for at, cells in enumerate(array.T)
            )


def _numpy(data: Data) -> Arrays:
    content = unpacked(data)
    with damage_named(data):
        size = zipped_size(content) if content.startswith(b"PK") else 0
    check_size(data.name, size=size)
    with damage_named(data):
        loaded = np.load(io.BytesIO(content), allow_pickle=False)
        return {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)


def _matlab(data: Data) -> Arrays:
    from scipy.io import loadmat

    content = unpacked(data)
    if content.startswith(b"MATLAB 7.3"):
        raise ValueError(f"{data.name} is a Matlab 7.3 (HDF5) file; save it with save(..., '-v7')")
    with damage_named(data):
        size = _matlab_size(content)
    check_size(data.name, size=size)
    with damage_named(data):
        return dict(_flattened(loadmat(io.BytesIO(content), simplify_cells=True)))


def _matlab_size(content: bytes) -> int:
    """What the variables unpack to, from the tag that starts each: its type and its size."""
    order = {b"IM": "<", b"MI": ">"}.get(content[MATLAB_HEADER - 2 : MATLAB_HEADER])
    if order is None:  # version 4, which has no compression
        return len(content)
    tag, at, total = struct.Struct(f"{order}II"), MATLAB_HEADER, 0
    while at + tag.size <= len(content):
        kind, size = tag.unpack_from(content, at)
        body = memoryview(content)[at + tag.size :][:size]
        at += tag.size + size
        if kind == MATLAB_COMPRESSED:
            _, size = tag.unpack(zlib.decompressobj().decompress(body, tag.size))
        total += size
    return total


def _flattened(variables: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The arrays among them. A struct's fields are named `struct.field`."""
    for name, value in variables.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        elif isinstance(value, np.ndarray) and not name.startswith("__"):
            yield prefix + name, value
