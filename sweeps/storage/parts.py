"""One Parquet file of a table: its name, and writing and reading it with checks.

A part's name is part-<serial>-<level>-<tag>.parquet. The serial orders the parts, and the level
counts the merges that made it. The tag is the CRC-32 of the footer and then that of the whole
file, which cover what Parquet's page checksums do not. In format 1 it is eight random digits.
"""

import re
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq

NAME = re.compile(r"part-(\d{8,})-(\d+)-([0-9a-f]{8})([0-9a-f]{8})?\.parquet")
ROW_GROUP = 2**18
SMALL = 2**21  # bytes
UNREADABLE = (OSError, ValueError, pa.ArrowException)  # what a damaged part may raise

_BLOCK = 2**24


def serial(part: str) -> int:
    return int(part.split("-")[1])


def level(part: str) -> int:
    return int(part.split("-")[2])


def name_for(path: Path, serial: int, level: int) -> str:
    """The name that a finished file takes as a part."""
    with pa.OSFile(str(path)) as file:
        return f"part-{serial:08}-{level}-{_footer_sum(file)}{_whole_sum(file)}.parquet"


def write(path: Path, pieces: Iterable[pa.Table], schema: pa.Schema) -> None:
    # A small dictionary is given up early for a column of distinct values, which is faster.
    options = {"write_page_checksum": True, "dictionary_pagesize_limit": 2**17}
    with path.open("wb") as file, pq.ParquetWriter(file, schema, **options) as writer:
        waiting: list[pa.Table] = []
        for piece in pieces:
            waiting.append(piece)
            if sum(map(len, waiting)) >= ROW_GROUP:
                writer.write_table(pa.concat_tables(waiting), ROW_GROUP)
                waiting = []
        if waiting:
            writer.write_table(pa.concat_tables(waiting), ROW_GROUP)


def read_schema(file: pa.NativeFile, part: str) -> pa.Schema:
    _check_footer(file, part)
    return pq.read_schema(file)


def read(
    file: pa.NativeFile,
    part: str,
    columns: Sequence[str] | None = None,
    condition: pc.Expression | None = None,
) -> pa.Table:
    """Chosen columns of the rows that meet a condition."""
    if small := file.size() <= SMALL:
        file = pa.BufferReader(file.read_at(file.size(), 0))  # one request to an object store
    _check_footer(file, part)
    parquet = pq.ParquetFile(file, page_checksum_verification=True)
    schema, groups = parquet.schema_arrow, list(range(parquet.num_row_groups))
    tested = [] if condition is None else named_in(condition, schema)
    floats = any(pa.types.is_floating(schema.field(name).type) for name in tested)
    # Parquet's statistics leave out NaN, so they cannot tell which groups have one.
    if tested and not (floats and _nan_may_meet(condition)):
        fragment = ds.ParquetFileFormat().make_fragment(file)
        groups = [group.id for group in fragment.subset(condition).row_groups]
    if (small and groups) or (columns is None and len(groups) == parquet.num_row_groups):
        _check_whole(file, part)
    wanted = None if columns is None else list(dict.fromkeys([*columns, *tested]))
    rows = parquet.read_row_groups(groups, wanted, use_threads=not small)
    chosen = rows if columns is None else rows.select(columns)
    return chosen if condition is None else chosen.filter(meets(rows, condition))


def verify(file: pa.NativeFile, part: str) -> None:
    """Raise one of UNREADABLE unless the part is as it was written."""
    if _sums(part)[1]:
        _check_whole(file, part)
    else:
        for batch in pq.ParquetFile(file).iter_batches():
            batch.validate(full=True)


def meets(rows: pa.Table, condition: pc.Expression) -> pa.ChunkedArray:
    """For each row, whether it meets a condition. A null does not."""
    tested = rows.select(named_in(condition, rows.schema))
    answers = ds.dataset(tested).to_table(columns={"met": condition}, use_threads=False)
    return answers["met"].fill_null(False)


def named_in(condition: pc.Expression, schema: pa.Schema) -> list[str]:
    """The columns that a condition tests, and perhaps a few more: Arrow does not list them."""
    text = str(condition)
    return [
        name
        for name in schema.names
        if name in text and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text)
    ]


def _nan_may_meet(condition: pc.Expression) -> bool:
    """Not if it only joins <, == and > by `and` and `or`. Arrow prints the rest as calls, or !=."""
    return bool(re.search(r"\w\(|!=", str(condition)))


def _sums(part: str) -> tuple[str | None, str | None]:
    """What its name says of the footer and of the whole."""
    match = NAME.fullmatch(part)
    return (match[3], match[4]) if match and match[4] else (None, None)


def _check_footer(file: pa.NativeFile, part: str) -> None:
    if (expected := _sums(part)[0]) and _footer_sum(file) != expected:
        raise ValueError("it is cut short, or its footer has changed")


def _check_whole(file: pa.NativeFile, part: str) -> None:
    if (expected := _sums(part)[1]) and _whole_sum(file) != expected:
        raise ValueError("its checksum does not match")


def _footer_sum(file: pa.NativeFile) -> str:
    size = file.size()
    tail = file.read_at(8, max(size - 8, 0))  # the footer's length, and "PAR1"
    length = min(int.from_bytes(tail[:4], "little") + 8, size)
    return f"{zlib.crc32(file.read_at(length, size - length)):08x}"


def _whole_sum(file: pa.NativeFile) -> str:
    total, size = 0, file.size()
    for start in range(0, size, _BLOCK):
        total = zlib.crc32(file.read_at(min(_BLOCK, size - start), start), total)
    return f"{total:08x}"
