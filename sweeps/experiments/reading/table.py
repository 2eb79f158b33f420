"""Chosen columns of a table, and their cells as numbers or text.

Text becomes a number only on request, so a label such as NA or 007 stays as typed.
"""

from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from sweeps.errors import suggestion

Column = str | int  # a name in any letter case, or a position from 0
Columns = Column | list[Column]

NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
# By decimal mark: numbers such as 1,762.69 and 1,234,567, which have only that reading.
PLAINLY_GROUPED = {
    ".": r"[-+]?[1-9]\d{0,2}(?:(?:,\d{3})+\.\d*|(?:,\d{3}){2,})",
    ",": r"[-+]?[1-9]\d{0,2}(?:(?:\.\d{3})+,\d*|(?:\.\d{3}){2,})",
}
MISSING = {"", "?", "-", "na", "n/a", "#n/a", "nan", "null", "none"}


class Table(NamedTuple):
    """Columns of a table. Rows are numbered as in a spreadsheet if `from_text`, or else from 0."""

    source: str
    cells: pd.DataFrame
    from_text: bool = False
    decimal: str | None = None  # the mark that the user gave
    doubtful: str = ","  # otherwise, the marks that may stand between thousands in this file
    indexes: tuple[int, ...] = ()  # the columns that only name the rows
    quotes: bool = False  # whether the file has any, so that one might be left open

    def fault(self, row: Any, column: Any, problem: str) -> ValueError:
        counting = "" if self.from_text else " (counting from 0)"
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
        if self.quotes:
            self.refuse(text, text.str.contains("\n", regex=False), 'a " is not closed in {}')
        return text

    def numbers(self, position: int, gaps: bool = False) -> NDArray[np.float64]:
        """One column as finite numbers. With `gaps`, a missing value is NaN and no error."""
        column = self.cells.iloc[:, position]
        if (values := self._clean(column)) is None:
            is_number = _are_numbers(column)
            values = self._parsed(column.mask(is_number).astype("str")).copy()
            values[is_number] = column[is_number].to_numpy(np.float64)
        if not np.isfinite(values).all():
            self.refuse(column, np.isinf(values), "{} is not a finite number")
            if not gaps:
                self.refuse(column, np.isnan(values), "the value is missing; fill it in")
        return values

    def clean_numbers(self) -> NDArray[np.float64] | None:
        """All the columns as [row][column], if every cell is a plain finite number."""
        columns = []
        for _, column in self.cells.items():
            if (values := self._clean(column)) is None:
                return None
            columns.append(values)
        matrix = np.array(columns).T
        return matrix if np.isfinite(matrix).all() else None

    def _clean(self, column: pd.Series) -> NDArray[np.float64] | None:
        """The quick way, for numbers and for text that needs no closer look."""
        if column.dtype.kind in "biuf":
            return column.to_numpy(np.float64, na_value=np.nan)
        if column.dtype == object and _are_numbers(column).all():
            return column.to_numpy(np.float64)
        if self.decimal != "," and "." not in self.doubtful:
            with suppress(pa.ArrowInvalid):
                return _floats(column.astype("str"))
        return None

    def _parsed(self, text: pd.Series) -> NDArray[np.float64]:
        text = text.str.strip()
        text = text.mask(text.str.lower().isin(MISSING))
        plain = self._with_points(text.str.replace("\N{MINUS SIGN}", "-"))
        self.refuse(text, text.notna() & ~plain.str.fullmatch(NUMBER), "{} is not a plain number")
        return _floats(plain)

    def _with_points(self, text: pd.Series) -> pd.Series:
        """With a point as the decimal mark, and no mark between thousands."""
        shown = (
            mark for mark, pattern in PLAINLY_GROUPED.items() if text.str.fullmatch(pattern).any()
        )
        if decimal := self.decimal or next(shown, None):
            other = "," if decimal == "." else "."
            grouped = rf"[-+]?[1-9]\d{{0,2}}(?:[{other}]\d{{3}})+(?:[{decimal}]\d*)?"
            stray = text.str.contains(other, regex=False) & ~text.str.fullmatch(grouped)
            self.refuse(text, stray, f"{{}} is not a number with the decimal mark {decimal!r}")
            return text.str.replace(other, "").str.replace(",", ".")
        marked = {mark: text.str.contains(mark, regex=False) for mark in ".,"}
        if marked["."].any():
            problem = "{} has a comma, in a column with points; use one mark only, or set `decimal`"
            self.refuse(text, marked[","], problem)
        for mark in self.doubtful:
            if text[marked[mark]].str.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}").all():
                problem = "{} may have a decimal mark or a thousands mark; set `decimal` to . or ,"
                self.refuse(text, marked[mark], problem)
        return text.str.replace(",", ".")


def _are_numbers(column: pd.Series) -> NDArray[np.bool_]:
    """Which cells are numbers already, in a column that may also hold text."""
    if column.dtype != object:
        return np.zeros(len(column), bool)
    return np.array([isinstance(cell, Real | Decimal) for cell in column], bool)


def _floats(text: pd.Series) -> NDArray[np.float64]:
    """Exact, which pandas.to_numeric is not."""
    return pa.array(text).cast(pa.float64()).to_numpy(zero_copy_only=False)


def listed(columns: Columns) -> list[Column]:
    return columns if isinstance(columns, list) else [columns]


def folded(name: object) -> str:
    """A name as it is compared: without letter case, padding or a comment's #."""
    return " ".join((str(name).removeprefix("#") or str(name)).casefold().split())


def position_of(source: str, names: Sequence[Any], column: Column) -> int:
    if isinstance(column, int):
        if not -len(names) <= column < len(names):
            raise ValueError(f"{source} has no column {column}: it has {len(names)}, from 0")
        return column % len(names)
    found = [at for at, name in enumerate(names) if name == column]
    found = found or [at for at, name in enumerate(names) if folded(name) == folded(column)]
    if len(found) > 1:
        raise ValueError(f"{source} has {len(found)} columns named {column!r}; rename one")
    if not found:
        hint = suggestion(column, [str(name)[:30] for name in names[:20]])
        raise ValueError(
            f"{source} has no column {column!r}; {hint} (without a header, give a position from 0)"
        )
    return found[0]
