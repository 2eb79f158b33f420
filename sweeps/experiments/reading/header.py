"""Finds the header and the rows of data in a grid of text: a delimited file or a sheet."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd
import pyarrow as pa

from sweeps.experiments.reading.dialect import Dialect
from sweeps.experiments.reading.table import MISSING, Column, Table, folded, position_of

Row = list[str]

HEAD = 100  # the lines in which the separator and the header are looked for
TOTALS = {"total", "totals", "grand total", "sum", "mean", "average"}
NUMERIC = re.compile(r"[\[(\s]*[-+\N{MINUS SIGN}]?[.,]?\d[-+\d.,eE\s\[\]()]*")  # or a list of such
UNIT = re.compile(r"(?:1/|\D).{0,24}|")
NO_UNIT = re.compile(r"[\[(].*[\])]|-?")  # what stands under the name of a column of text


class Grid(NamedTuple):
    """The cells of a file, as stripped text and without blank rows, by their row's number."""

    cells: pd.DataFrame
    comments: Sequence[Row] = ()  # above the cells; split into names where their number fits
    doubtful: str = ","  # see `Table`
    width_with_decimal_commas: int = 0  # if the commas that were split at may be decimal marks
    first_cell_quoted: bool = False
    quotes: bool = False  # see `Table`
    spaced: bool = False  # the cells are separated by blanks
    values: pd.DataFrame | None = None  # of a sheet: the cells, with its fractions as numbers


def trimmed(cells: pd.DataFrame, strip: bool = True) -> pd.DataFrame:
    """Without padding, blank rows, and blank columns on the right."""
    if strip:
        cells = cells.fillna("").apply(lambda column: column.str.strip())
    blank = cells[0] == ""
    for column in cells.columns[1:]:
        if not blank.any():
            break
        blank &= cells[column] == ""
    if blank.any():
        cells = cells[~blank]
    width = cells.shape[1]
    while width > 1 and (cells[width - 1] == "").all():
        width -= 1
    return cells.iloc[:, :width]


def names_in(grid: Grid) -> set[str]:
    """All that may be a column's name."""
    return {folded(cell) for row in [*grid.comments, *_head(grid.cells)] for cell in row}


def table_of(
    source: str, grid: Grid, columns: Sequence[Column], dialect: Dialect, ragged: bool
) -> Table:
    """The rows of data, under the header's names or else under positions.

    `columns` are those that will be asked for. With `ragged`, all the others will be too.
    """
    _refuse_decimal_commas(source, grid, columns, ragged)
    names = [column for column in columns if isinstance(column, str)]
    header, body = _split(source, grid, names, dialect.header)
    indexes: tuple[int, ...] = ()
    if header is None:
        width = body.shape[1] if ragged else _usual_width(_head(body))
    else:
        if _is_units(_head(body)):
            body = body.iloc[1:]
        if _has_row_names(header, body, grid.first_cell_quoted):
            header = ["", *header[:-1]]
        if grid.spaced and names:
            header = _aligned(source, header, body)
        width = _width(header)
        for name in names:
            position_of(source, header[:width], name)
        indexes = tuple(range(next((at for at, name in enumerate(header) if name), 0)))
        body = body.set_axis([name or at for at, name in enumerate(header)], axis=1)
    _refuse_stray_rows(source, body, width)
    cells = body.iloc[:, :width]
    if grid.values is not None:
        cells = grid.values.loc[cells.index].iloc[:, :width].set_axis(cells.columns, axis=1)
    return Table(source, cells, True, dialect.decimal, grid.doubtful, indexes, grid.quotes)


def counts_rows(column: pd.Series) -> bool:
    """Whether it is 0, 1, 2, ... or 1, 2, 3, ..., as far as the head goes."""
    cells = column.head(HEAD).astype("str").tolist()
    return any(cells == [str(at + first) for at in range(len(cells))] for first in (0, 1))


def _split(
    source: str, grid: Grid, names: list[str], has_header: bool | None
) -> tuple[Row | None, pd.DataFrame]:
    """The header, if there is one, and the rows below it."""
    head = _head(grid.cells)
    if not head:
        raise ValueError(f"{source} has no rows of data")
    start = next((at for at, row in enumerate(head) if not _is_title(row)), 0)
    body = grid.cells.iloc[start:]
    if has_header is False:
        return None, body
    if wanted := set(map(folded, names)):
        # Whatever stands above the row that names the columns is a title.
        rows = [*head, *reversed(grid.comments)]
        found = [len(wanted.intersection(map(folded, row))) for row in rows]
        if any(found):
            start = found.index(max(found))
            return rows[start], body if start >= len(head) else grid.cells.iloc[start + 1 :]
    commented = grid.comments[-1] if grid.comments else []
    if commented and all(map(NUMERIC.fullmatch, head[start])):
        return commented, body
    if wanted or has_header or _is_header(source, body):
        return head[start], body.iloc[1:]
    return None, body


def _is_header(source: str, cells: pd.DataFrame) -> bool:
    """Whether the first row names the columns, when they are given by position."""
    row, *below = _head(cells)
    if {"sequence", "label"}.intersection(map(folded, row)):
        return True
    numbers = [cell for cell in row if NUMERIC.fullmatch(cell)]
    words = [at for at, cell in enumerate(row) if _is_word(cell)]
    samples = below[1:] if _is_units(below) else below
    above_numbers = any(_are_numbers([other[at] for other in samples]) for at in words)
    if above_numbers and not numbers:
        return True
    # pandas names columns 0, 1, 2, ... and leaves the index without a name.
    numbered = bool(numbers) and numbers == [str(at) for at in range(len(numbers))]
    if numbered and row[0] == "" and all(other[0] for other in below):
        return True
    if not below or any((cells[at].iloc[1:] == row[at]).any() for at in words):
        return False
    numbered = numbered and (len(numbers) > 1 or len(row) == 1)
    above_labels = any(_are_labels(cells[at].iloc[1:]) for at in words)
    if above_numbers or above_labels or numbered or _whole_above_fractions(row, below):
        shown = ", ".join(cell[:20] for cell in row[:5])
        raise ValueError(
            f"{source}, row {cells.index[0]}: this ({shown}) may be a header or the first row "
            "of data; set `header` to true or false"
        )
    return False


def _is_word(cell: str) -> bool:
    return cell.lower() not in MISSING and not NUMERIC.fullmatch(cell)


def _are_numbers(cells: Row) -> bool:
    return any(map(NUMERIC.fullmatch, cells)) and not any(map(_is_word, cells))


def _are_labels(column: pd.Series) -> bool:
    return bool((column != "").all()) and 2 * column.nunique() <= len(column)


def _whole_above_fractions(row: Row, below: list[Row]) -> bool:
    """As are the names 1, 2, 3 or 400, 410, 420 above measurements."""
    if len(row) < 3 or not all(re.fullmatch(r"[1-9]\d{0,8}", cell) for cell in row):
        return False
    rising = sorted(set(row), key=int) == row
    return rising and not any(cell.isdigit() for cell in below[0])


def _is_units(rows: list[Row]) -> bool:
    """Whether the first of these rows has units, such as V or [m/s], above numbers."""
    if (
        len(rows) < 2
        or not all(map(UNIT.fullmatch, rows[0]))
        or any(map(NUMERIC.fullmatch, rows[0]))
    ):
        return False
    measured: Row = []
    others: Row = []
    for unit, *cells in zip(*rows, strict=True):
        (measured if _are_numbers(cells) else others).append(unit)
    plausible = len(measured) > len(others) or all(map(NO_UNIT.fullmatch, others))
    dashes = set(rows[0]) - {""} == {"-"}  # for quantities that have no unit
    return plausible and (any(map(_is_word, measured)) or dashes)


def _has_row_names(header: Row, body: pd.DataFrame, quoted: bool) -> bool:
    """R's write.table gives each row a name, and that column none in the header."""
    if body.empty or _width(header) != len(header) - 1 or not header[0]:
        return False
    names = body.iloc[:, 0]
    like_names = quoted or counts_rows(names) or all(map(_is_word, names.head(HEAD)))
    return like_names and names.is_unique and bool((body.iloc[:, -1] != "").all())


def _aligned(source: str, header: Row, body: pd.DataFrame) -> Row:
    """Between blanks, a comment's mark or a name of two words would shift the other names."""
    if body.empty or not header[-1] or (body.iloc[:, -1] != "").any():
        return header
    if not re.search(r"\w", header[0]):
        return _aligned(source, header[1:], body.iloc[:, :-1]) + [""]
    raise ValueError(
        f"{source}: the header has {len(header)} words, and no row as many values; "
        "put quotes around a name that holds a space"
    )


def _is_title(row: Row) -> bool:
    """Words or a comment, alone in a row of a wider table."""
    words = re.search(r"^#|^sep=|[^\W\d]{2}.* ", row[0])
    return len(row) > 1 and _width(row) == 1 and words is not None


def _refuse_decimal_commas(source: str, grid: Grid, columns: Sequence[Column], rest: bool) -> None:
    """`1,5` is one number or two, unless the columns that are asked for need it to be two."""
    width = grid.width_with_decimal_commas
    fits = all(isinstance(column, str) or -width <= column < width for column in columns)
    if width and fits and len(columns) + rest <= width:
        raise ValueError(
            f"{source}: the commas may be decimal marks or may separate columns; "
            "set `decimal` to ',' for the first, or `separator` to ',' for the second"
        )


def _refuse_stray_rows(source: str, body: pd.DataFrame, width: int) -> None:
    beyond = body.iloc[:, width:] != ""
    if beyond.size and beyond.any(axis=None):
        raise ValueError(
            f"{source}, row {beyond.any(axis=1).idxmax()}: more than the {width} values expected; "
            "put quotes around a value that holds the separator, and name every column"
        )
    first = body.iloc[:, 0]
    if len(first) and folded(first.iloc[-1]) in TOTALS and (first == first.iloc[-1]).sum() == 1:
        raise ValueError(f"{source}, row {first.index[-1]}: this is a row of totals; delete it")


def _head(cells: pd.DataFrame) -> list[Row]:
    """The first rows; of a very wide table, fewer."""
    rows = min(HEAD, max(10, 20 * HEAD // max(cells.shape[1], 1)))
    columns = [pa.array(column.array).slice(0, rows).to_pylist() for _, column in cells.items()]
    return list(map(list, zip(*columns, strict=True)))


def _width(row: Row) -> int:
    return max((at + 1 for at, cell in enumerate(row) if cell), default=1)


def _usual_width(rows: list[Row]) -> int:
    return max(_width(rows[0]), Counter(map(_width, rows)).most_common(1)[0][0])
