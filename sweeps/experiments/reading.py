"""Columns out of a user's table: delimited text, Parquet, a DataFrame or an array.

A column is given by name, in any letter case, or by 0-based position. Text is parsed as text and
becomes a number only on request, so a label such as NA or 007 stays as typed. What cannot be read
raises ValueError with the file, the row and the fix. A worker parses each table once.
"""

import io
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import islice, repeat
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sweeps.errors import suggestion
from sweeps.protocol import Data

Column = str | int

MAX_BYTES = 2**30
MAX_CELLS = 10**8
HEAD = 100  # the rows in which the separator and the header are looked for
NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
GROUPED = r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}"  # 1,234 and 1.234 may each be a thousand or so
MISSING = {"", "?", "-", "na", "n/a", "#n/a", "nan", "null", "none"}
TOTALS = {"total", "totals", "grand total", "sum", "mean", "average"}
AMBIGUOUS = "{} may have a decimal mark or a thousands mark; write it as 1.234 or as 1234"


class Table(NamedTuple):
    """Chosen columns. Text files number their rows as a spreadsheet does; the rest, from 0."""

    source: str
    cells: pd.DataFrame
    separator: str = ""  # none unless the cells were parsed from text
    decimal_commas: bool = False  # seen somewhere in the file

    def fault(self, row: Any, column: Any, problem: str) -> ValueError:
        counting = "" if self.separator else " (counting from 0)"
        name = repr(column) if isinstance(column, str) else column
        place = "" if column is None else f", column {name}"
        return ValueError(f"{self.source}, row {row}{counting}{place}: {problem}")

    def refuse(self, column: pd.Series, bad: Any, problem: str) -> None:
        """Raise for the first bad cell, if any; `{}` in the problem stands for its value."""
        if np.any(bad):
            at = int(np.argmax(bad))
            value = repr(str(column.iloc[at])[:40])
            raise self.fault(column.index[at], column.name, problem.replace("{}", value))

    def texts(self, position: int) -> pd.Series:
        """One column as strings, none of them empty."""
        column = self.cells.iloc[:, position]
        text = column.astype("str")
        self.refuse(column, text.isna() | (text == ""), "the value is missing; fill it in")
        if self.separator:
            self.refuse(text, text.str.contains("\n", regex=False), 'a " is not closed in {}')
        return text

    def numbers(self, position: int) -> NDArray[np.float64]:
        """One column as finite numbers."""
        column = self.cells.iloc[:, position]
        if column.dtype.kind not in "biuf":
            text = self.texts(position).str.strip()
            if not text.str.fullmatch(NUMBER).all():
                self.refuse(text, text.str.lower().isin(MISSING), "the value is missing ({})")
                text = self._with_points(text.str.replace("\N{MINUS SIGN}", "-"))
                self.refuse(column, ~text.str.fullmatch(NUMBER), "{} is not a plain number")
            elif self.decimal_commas and _only_grouped(text, "."):
                self.refuse(text, text.str.fullmatch(GROUPED), AMBIGUOUS)
            column = text.astype("float64[pyarrow]")  # exact, which pandas.to_numeric is not
        values = column.to_numpy(np.float64, na_value=np.nan)
        self.refuse(column, np.isnan(values), "the value is missing; fill it in")
        self.refuse(column, np.isinf(values), "{} is not a finite number")
        return values

    def _with_points(self, text: pd.Series) -> pd.Series:
        commas = text.str.contains(",", regex=False)
        if text.str.contains(".", regex=False).any():
            self.refuse(text, commas, "{} has a comma, in a column with points; use one mark only")
        if self.separator != ";" and _only_grouped(text, ","):
            self.refuse(text, commas, AMBIGUOUS)
        return text.str.replace(",", ".")


def numbers(data: Data, columns: Sequence[Column]) -> NDArray[np.float64]:
    """[row][column], finite and read-only."""
    return records(data, columns)[0]


def records(
    data: Data, columns: Sequence[Column], record: Column | None = None
) -> list[NDArray[np.float64]]:
    """As `numbers`, in one array for each value of the column `record`, in order of appearance."""
    return list(_records(data, tuple(columns), record))


@lru_cache(maxsize=16)
def _records(data: Data, columns: tuple[Column, ...], record: Column | None) -> list[Any]:
    table = select(data, columns if record is None else (*columns, record))
    values = np.column_stack([table.numbers(at) for at in range(len(columns))])
    parts = [values] if record is None else [values[rows] for rows in groups(table.texts(-1))]
    for part in parts:
        part.flags.writeable = False
    return parts


def groups(names: pd.Series) -> list[NDArray[np.intp]]:
    """The positions of each name, in order of first appearance."""
    codes = pd.factorize(names)[0]
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])


def select(data: Data, columns: Sequence[Column], *, rest: bool = False) -> Table:
    """These columns in this order, and with `rest` all the others after them."""
    table = _parse(data)
    source, cells = data.name, table.cells
    if table.separator:
        cells = _below_header(source, cells, [c for c in columns if isinstance(c, str)], rest)
    if cells.empty:
        raise ValueError(f"{source} has no rows of data")
    chosen = [_position(source, list(cells.columns), column) for column in columns]
    if rest:
        chosen += [at for at in range(cells.shape[1]) if at not in chosen]
    return table._replace(source=source, cells=cells.iloc[:, chosen])


def column_count(data: Data) -> int:
    return _parse(data).cells.shape[1]


def has(data: Data, name: str) -> bool:
    """Whether a column has this name."""
    _, cells, separator, _ = _parse(data)
    names = cells.head(HEAD).to_numpy().flat if separator else cells.columns
    return _fold(name) in map(_fold, names)


def decode(data: Data) -> str:
    """A file's text, with plain line ends and each accented letter as one character."""
    if len(data.content) > MAX_BYTES:
        raise ValueError(f"{data.name} is larger than the limit of {MAX_BYTES >> 30} GiB")
    try:
        text = data.content.decode(json.detect_encoding(data.content))  # heeds a byte-order mark
    except UnicodeDecodeError as error:
        row = data.content.count(b"\n", 0, error.start) + 1
        fix = "save it as CSV in UTF-8, uncompressed"
        raise ValueError(f"{data.name}, row {row}: this is not UTF-8 text; {fix}") from None
    return unicodedata.normalize("NFC", text).replace("\r\n", "\n").replace("\r", "\n")


def _parse(data: Data) -> Table:
    if isinstance(data.content, bytes):
        return _parse_file(data)
    try:
        return Table(data.name, pd.DataFrame(data.content).reset_index(drop=True))
    except (ValueError, TypeError) as error:
        raise ValueError(f"{data.name} is not a table of rows and columns: {error}") from None


@lru_cache(maxsize=4)
def _parse_file(data: Data) -> Table:
    if data.content.startswith(b"PAR1"):
        try:
            frame = pd.read_parquet(io.BytesIO(data.content))
        except (ValueError, OSError) as error:
            raise ValueError(f"{data.name} is a damaged Parquet file: {error}") from None
        return Table(data.name, frame.reset_index(drop=not any(frame.index.names)))
    return _parse_text(data.name, decode(data))


def _parse_text(source: str, text: str) -> Table:
    if not text.strip():
        raise ValueError(f"{source} is empty")
    lines = re.sub(r'"[^"]*"', "q", text).split("\n")
    separator = _separator(list(islice(filter(str.strip, lines), HEAD)))
    width = 1 + max(map(str.count, lines, repeat(separator)))
    if separator == " ":
        width = max(len(line.split()) for line in lines)
    if width * len(lines) > MAX_CELLS:
        raise ValueError(f"{source} has more than the limit of {MAX_CELLS:,} cells")
    if "\0" in text:
        raise ValueError(f"{source} is not a text file; save it as CSV or Parquet")
    try:
        cells = pd.read_csv(
            io.StringIO(text),
            sep=r"\s+" if separator == " " else separator,
            names=range(width),
            dtype="str",
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        raise ValueError(f'{source}: a " is out of place ({str(error).strip()})') from None
    cells = cells.apply(lambda column: column.str.strip()).set_axis(cells.index + 1)
    filled = (cells != "").to_numpy()
    kept = filled.any(axis=1)
    if width == 1:  # there, a missing value is written as "" to tell it from a blank row
        kept |= np.array([line != "" and not line.isspace() for line in lines[: len(kept)]])
    used = 1 + max(np.flatnonzero(filled.any(axis=0)), default=0)
    commas = separator != "," and re.search(r"\d,\d", text) is not None
    return Table(source, cells.iloc[kept, :used], separator, commas)


def _separator(lines: list[str]) -> str:
    """The mark that most lines have. In a tie a comma gives way, as it may be a decimal one."""

    def agreement(mark: str) -> int:
        count = sum(mark in line for line in lines)
        return count if 2 * count >= len(lines) else 0

    best = max("\t;,|", key=agreement)
    if agreement(best):
        return best
    widths = {len(line.split()) for line in lines if not line.startswith("#")}
    return " " if len(widths) == 1 and widths != {1} else "\t"


def _below_header(source: str, cells: pd.DataFrame, names: list[str], ragged: bool) -> pd.DataFrame:
    """The rows of data, under the header's names or else under positions."""
    head = cells.head(HEAD).to_numpy().tolist()
    start = next((at for at, row in enumerate(head) if not _is_title(row)), 0)
    wanted = {_fold(name) for name in names}
    if wanted:
        found = [len(wanted.intersection(map(_fold, row))) for row in head]
        start = found.index(max(found)) if any(found) else start
    if wanted or _is_header(head[start], head[start + 1 :]):
        header, body = head[start], cells.iloc[start + 1 :]
        width = _width(header)
        body = body.set_axis([name or at for at, name in enumerate(header)], axis=1)
        for name in names:
            _position(source, header[:width], name)
    else:
        body = cells.iloc[start:]
        width = body.shape[1] if ragged else _usual_width(head[start:])
    beyond = (body.iloc[:, width:] != "").any(axis=1)
    if beyond.any():
        raise ValueError(
            f"{source}, row {beyond.idxmax()}: more than the {width} values expected; "
            "put quotes around a value that holds the separator, and name every column"
        )
    first = body.iloc[:, 0]
    if len(first) and _fold(first.iloc[-1]) in TOTALS and (first == first.iloc[-1]).sum() == 1:
        raise ValueError(f"{source}, row {first.index[-1]}: this is a row of totals; delete it")
    return body.iloc[:, :width]


def _width(row: list[str]) -> int:
    return max((at + 1 for at, cell in enumerate(row) if cell), default=1)


def _usual_width(rows: list[list[str]]) -> int:
    return max(_width(rows[0]), Counter(map(_width, rows)).most_common(1)[0][0])


def _is_title(row: list[str]) -> bool:
    """Words or a comment, alone in a row of a wider table."""
    words = re.search(r"^#|^sep=|[^\W\d]{2}.* ", row[0])
    return row[0] == "#" or (len(row) > 1 and _width(row) == 1 and words is not None)


def _is_header(row: list[str], below: list[list[str]]) -> bool:
    """For columns given by position: names above numbers, or the names that we use by default."""
    if {"sequence", "label"}.intersection(map(_fold, row)):
        return True
    numeric = re.compile(r"[\[\s]*[-+\N{MINUS SIGN}]?[.,]?\d[-+\d.,eE\s\[\]]*").fullmatch
    if any(map(numeric, row)):
        return False
    return any(
        name.lower() not in MISSING and any(values) and all(map(numeric, filter(None, values)))
        for name, *values in zip(row, *below, strict=True)
    )


def _fold(name: object) -> str:
    return " ".join(str(name).casefold().split())


def _position(source: str, names: list[Any], column: Column) -> int:
    if isinstance(column, int):
        if not -len(names) <= column < len(names):
            raise ValueError(f"{source} has no column {column}: it has {len(names)}, from 0")
        return column % len(names)
    found = [at for at, name in enumerate(names) if name == column]
    found = found or [at for at, name in enumerate(names) if _fold(name) == _fold(column)]
    if len(found) > 1:
        raise ValueError(f"{source} has {len(found)} columns named {column!r}; rename one")
    if not found:
        hint = suggestion(column, [str(name)[:30] for name in names[:20]])
        raise ValueError(
            f"{source} has no column {column!r}; {hint} (without a header, give a position from 0)"
        )
    return found[0]


def _only_grouped(text: pd.Series, mark: str) -> bool:
    marked = text[text.str.contains(mark, regex=False)]
    return not marked.empty and bool(marked.str.fullmatch(GROUPED).all())
