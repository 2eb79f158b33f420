"""The sheets of an .xlsx file, each as a grid of text, so that headers are found as in a CSV."""

import io
import warnings
from collections.abc import Sequence

import pandas as pd

from sweeps.errors import suggestion
from sweeps.experiments.reading.files import check_size, damage_named, unpacked, zipped_size
from sweeps.experiments.reading.header import Grid, names_in, trimmed
from sweeps.experiments.reading.table import folded
from sweeps.protocol import Data

Sheets = dict[str, Grid]


def sheets(data: Data) -> Sheets:
    """Those that are not empty. A formula counts by its saved value."""
    import openpyxl

    content = unpacked(data)
    with damage_named(data):
        size = zipped_size(content)
    check_size(data.name, size=size)
    rows = {}
    with damage_named(data), warnings.catch_warnings(action="ignore"):  # they are about styles
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # some programs write them wrong
            rows[sheet.title] = list(sheet.values)
    cells = sum(len(own) * max(map(len, own), default=0) for own in rows.values())
    check_size(data.name, cells=cells)
    grids = {name: _grid(own) for name, own in rows.items() if any(own)}
    return {name: grid for name, grid in grids.items() if not grid.cells.empty}


def chosen_sheet(source: str, found: Sheets, sheet: str | None, wanted: Sequence[str]) -> Grid:
    """The one that is named, or else the only one with the wanted columns."""
    if not found:
        raise ValueError(f"{source} is empty")
    if sheet is not None:
        fitting = [name for name in found if folded(name) == folded(sheet)]
        if not fitting:
            raise ValueError(f"{source} has no sheet {sheet!r}; {suggestion(sheet, found)}")
    else:
        names = set(map(folded, wanted))
        fitting = [name for name in found if names <= names_in(found[name])] or list(found)
    if len(fitting) > 1:
        choices = " or ".join(map(repr, fitting))
        raise ValueError(
            f"{source} has several sheets that could be meant; set `sheet` to {choices}"
        )
    return found[fitting[0]]


def _grid(rows: list[tuple]) -> Grid:
    """A fraction stays a number: as text, `decimal` could make 1234 of 1.234."""
    width = max(map(len, rows))
    padded = [(*row, *[None] * (width - len(row))) for row in rows]
    given = pd.DataFrame(padded, range(1, len(rows) + 1), dtype=object)
    texts = trimmed(given.astype("str"))
    given = given.loc[texts.index, texts.columns]
    is_fraction = given.map(lambda cell: isinstance(cell, float))
    mixed = {at: given[at].where(is_fraction[at], texts[at].astype(object)) for at in texts}
    values = pd.DataFrame({at: mixed[at] if is_fraction[at].any() else texts[at] for at in texts})
    return Grid(texts, values=values)
