"""Chooses columns out of a table, whatever its format."""

import re
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, wraps
from pathlib import Path
from typing import Any, TypeVar, cast
from uuid import uuid4

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sweeps.experiments.reading import binary, files, header, text, workbook
from sweeps.experiments.reading.dialect import GUESSED, Dialect
from sweeps.experiments.reading.header import Grid
from sweeps.experiments.reading.table import Column, Table, folded, position_of
from sweeps.protocol import Data
from sweeps.values import digest

F = TypeVar("F", bound=Callable[..., Any])

# What pandas and Arrow call an index that had no name, once it has been written and read again.
INDEX_NAME = re.compile(r"Unnamed: \d+(\.\d+)*|__index_level_\d+__")
WORKBOOKS = (".xlsx", ".xlsm")
COUNTED = 4  # rows from which 0, 1, 2, ... is unlikely to be a measurement


def as_data(source: Any, name: str = "the data") -> Data:
    """A path or a Python object, as a trial would receive it."""
    if not isinstance(source, str | Path):
        return Data(uuid4().hex, name, source)
    content = Path(source).expanduser().read_bytes()
    return Data(digest(content), str(source), content)


def parsed_once(parse: F) -> F:
    """Keep what `parse(data, ...)` returns on the data, with which it travels to the workers."""

    @wraps(parse)
    def remembered(data: Data, *arguments: Hashable, **options: Hashable) -> Any:
        key = parse.__module__, parse.__qualname__, arguments, frozenset(options.items())
        if key not in data.parsed:
            data.parsed[key] = parse(data, *arguments, **options)
        return data.parsed[key]

    return cast(F, remembered)


def numbers(
    data: Data, columns: Sequence[Column], dialect: Dialect = GUESSED
) -> NDArray[np.float64]:
    """[row][column], finite and read-only."""
    return records(data, columns, None, dialect)[0]


def records(
    data: Data, columns: Sequence[Column], record: Column | None, dialect: Dialect = GUESSED
) -> list[NDArray[np.float64]]:
    """As `numbers`, in one array for each value of the column `record`, in order of appearance."""
    return list(_records(data, tuple(columns), record, dialect))


@parsed_once
def _records(
    data: Data, columns: tuple[Column, ...], record: Column | None, dialect: Dialect
) -> list[NDArray[np.float64]]:
    table = select(data, columns if record is None else (*columns, record), dialect)
    values = np.column_stack([table.numbers(at) for at in range(len(columns))])
    parts = [values] if record is None else [values[rows] for rows in groups(table.texts(-1))]
    for part in parts:
        part.flags.writeable = False
    return parts


def groups(names: pd.Series) -> list[NDArray[np.intp]]:
    """The positions of each name, in order of first appearance."""
    codes = pd.factorize(names)[0]
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])


def select(
    data: Data, columns: Sequence[Column], dialect: Dialect = GUESSED, *, rest: bool = False
) -> Table:
    """These columns in this order. With `rest`, then all the others but a row index."""
    table = _table(data, columns, dialect, rest)
    cells, names = table.cells, list(table.cells.columns)
    if cells.empty:
        raise ValueError(f"{data.name} has no rows of data")
    indexes = {*table.indexes, *(at for at, name in enumerate(names) if _is_index_name(name))}
    chosen = [position_of(data.name, names, column) for column in columns]
    for column, at in zip(columns, chosen, strict=True):
        unnamed = at in indexes and (isinstance(names[at], int) or _is_index_name(names[at]))
        if isinstance(column, int) and unnamed and _numbers_the_rows(cells.iloc[:, at]):
            raise ValueError(
                f"{data.name}: column {column} may mean the unnamed row index or the first column "
                f"after it; positions count the index too, so the data starts at {max(indexes) + 1}"
            )
    if rest:
        taken = indexes.union(chosen)
        chosen += _without_counter(table, [at for at in range(len(names)) if at not in taken])
    return table._replace(cells=cells.iloc[:, chosen], indexes=())


def column_count(data: Data, dialect: Dialect = GUESSED) -> int:
    parsed = _parsed(data, (), dialect)
    return len(binary.column_names(parsed)) if isinstance(parsed, dict) else parsed.cells.shape[1]


def has(data: Data, name: Column, dialect: Dialect = GUESSED) -> bool:
    """Whether there is a column with this name, or at this position."""
    if isinstance(name, int):
        count = column_count(data, dialect)
        return -count <= name < count
    if files.suffix(data) in WORKBOOKS and dialect.sheet is None:
        return any(folded(name) in header.names_in(g) for g in _sheets(data, data.name).values())
    parsed = _parsed(data, (), dialect)
    if isinstance(parsed, Grid):
        return dialect.header is not False and folded(name) in header.names_in(parsed)
    names = binary.column_names(parsed) if isinstance(parsed, dict) else parsed.cells.columns
    return folded(name) in map(folded, names)


def _table(data: Data, columns: Sequence[Column], dialect: Dialect, rest: bool) -> Table:
    names = [column for column in columns if isinstance(column, str)]
    parsed = _parsed(data, names, dialect)
    if isinstance(parsed, Grid):
        return header.table_of(data.name, parsed, columns, dialect, rest)
    table = binary.table_of(data.name, parsed, names) if isinstance(parsed, dict) else parsed
    return table._replace(decimal=dialect.decimal)


def _parsed(data: Data, names: Sequence[str], dialect: Dialect) -> Table | Grid | binary.Arrays:
    if not isinstance(data.content, bytes):
        try:
            frame = pd.DataFrame(data.content)
        except (ValueError, TypeError) as error:
            raise ValueError(f"{data.name} is not a table of rows and columns: {error}") from None
        return Table(data.name, frame.reset_index(drop=True))
    if files.suffix(data) in WORKBOOKS:
        return workbook.chosen_sheet(data.name, _sheets(data, data.name), dialect.sheet, names)
    return _parsed_file(data, data.name, dialect)


# The name is part of both keys, since it gives the format and `Data` compares by content alone.
@lru_cache(maxsize=2)
def _sheets(data: Data, name: str) -> workbook.Sheets:
    return workbook.sheets(data)


@lru_cache(maxsize=2)
def _parsed_file(data: Data, name: str, dialect: Dialect) -> Table | Grid | binary.Arrays:
    if (variables := binary.arrays(data)) is not None:
        return variables
    if data.content.startswith(b"PAR1") or files.suffix(data) == ".parquet":
        frame = binary.parquet(data)
        levels = frame.index.nlevels if any(frame.index.names) else 0
        frame = frame.reset_index(drop=not levels, allow_duplicates=True)
        return Table(name, frame, indexes=tuple(range(levels)))
    return text.grid(name, files.decode(data, dialect), dialect)


def _is_index_name(name: object) -> bool:
    return INDEX_NAME.fullmatch(str(name)) is not None


def _numbers_the_rows(column: pd.Series) -> bool:
    return column.is_unique and bool(column.head(header.HEAD).astype("str").str.isdigit().all())


def _without_counter(table: Table, positions: list[int]) -> list[int]:
    """A first column of 0, 1, 2, ... is most likely an index that was given a name, or none."""
    if positions[:1] != [0] or not header.counts_rows(table.cells.iloc[:, 0]):
        return positions
    name = table.cells.columns[0]
    if folded(name) in ("index", "level_0", "id", "row", "#"):
        return positions[1:]
    if len(table.cells) >= COUNTED:
        raise ValueError(
            f"{table.source}: column {name!r} counts the rows, so it may be a row index or "
            "part of the data; delete it, or list the columns to use"
        )
    return positions
