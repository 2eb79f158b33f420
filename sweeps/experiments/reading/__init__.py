"""Reads columns out of a user's table: a file, a DataFrame or an array. See docs/files.md.

columns   the functions that experiments call
table     chosen columns, as numbers or text
files     a file's format, its unpacking and its decoding
text      delimited text, as a grid of cells
workbook  a sheet of an .xlsx file, as a grid of cells
header    the header and the rows of data in such a grid
binary    Parquet, NumPy and Matlab files
dialect   the options that say how a file is written

What cannot be read, or can be read in two ways, raises ValueError with the file, the row and
the fix.
"""

from sweeps.experiments.reading.binary import arrays
from sweeps.experiments.reading.columns import (
    as_data,
    column_count,
    groups,
    has,
    numbers,
    parsed_once,
    records,
    select,
)
from sweeps.experiments.reading.dialect import Dialect
from sweeps.experiments.reading.files import decode, suffix
from sweeps.experiments.reading.table import Column, Columns, Table, listed

__all__ = [
    "Column",
    "Columns",
    "Dialect",
    "Table",
    "arrays",
    "as_data",
    "column_count",
    "decode",
    "groups",
    "has",
    "listed",
    "numbers",
    "parsed_once",
    "records",
    "select",
    "suffix",
]
