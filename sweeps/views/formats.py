"""A table as text. Users' text stays text in every format."""

import json
import math
import re
from datetime import timedelta
from functools import partial
from typing import Any

import pandas as pd

from sweeps.errors import printable
from sweeps.values import plain
from sweeps.views import Table

NUMBER = r"-?\d+(?:\.\d+)?(?:e[-+]\d+)?"
DIGITS = 4


def text(value: Any, digits: int = DIGITS) -> str:
    """A cell, on one line."""
    if value is None or value is pd.NA or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float):
        return f"{value:.0f}" if 10**digits <= abs(value) < 1e9 else f"{value:.{digits}g}"
    if (words := str(value)).isprintable():
        return words
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in words)


def exact(value: Any) -> str:
    """A parameter's value: never rounded, since two settings must not look alike."""
    finite = isinstance(value, float) and math.isfinite(value)
    return repr(float(value)).removesuffix(".0") if finite else text(value)


def rounded(settings: pd.DataFrame) -> pd.DataFrame:
    """Parameters as text, to four digits; or to more, where two settings would look alike."""
    values = pd.DataFrame({name: python_values(settings[name]) for name in settings}, dtype=object)
    shown = values.map(text).astype(object)
    for longer in (partial(text, digits=6), partial(text, digits=10), exact):
        if (alike := shown[shown.duplicated(keep=False)]).empty:
            break
        more = values.loc[alike.index].map(longer)
        differing = more.groupby([alike[name] for name in alike]).transform("nunique") > 1
        shown.loc[alike.index] = alike.mask(differing, more)
    return shown.reindex(range(len(settings))).set_axis(settings.index)


def python_values(column: pd.Series) -> list[Any]:
    """In a column that tells NaN from null, NaN is a word, so that the two do not look alike."""
    values = column.astype(object).tolist()
    if isinstance(column.array, pd.arrays.FloatingArray):
        return ["nan" if value is not pd.NA and math.isnan(value) else value for value in values]
    return values


def clipped(words: str, most: int) -> str:
    """Its start and its end, if it is long."""
    return words if len(words) <= most else f"{words[: most // 2]} … {words[-most // 2 :]}"


def last_lines(words: str, count: int, width: int = 200) -> list[str]:
    """As a terminal would have left them: a progress bar that was drawn again counts once."""
    lines = words.rstrip().rsplit("\n", count)[-count:] if words.strip() else []
    return [printable(clipped(line.rstrip("\r").rpartition("\r")[2], width)) for line in lines]


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds < 100 else str(timedelta(seconds=round(seconds)))


def cells(frame: pd.DataFrame) -> list[list[str]]:
    """The header, then the rows."""
    return [list(map(text, row)) for row in [frame.columns, *frame.astype(object).to_numpy()]]


def aligned(table: Table) -> str:
    rows = cells(table.frame)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join(filter(None, [table.title, *lines, table.note]))


def markdown(table: Table) -> str:
    rows = [[markdown_text(cell) for cell in row] for row in cells(table.frame)]
    rows.insert(1, ["---"] * len(rows[0]))
    body = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return "\n\n".join(filter(None, [markdown_text(table.title), body, markdown_text(table.note)]))


def markdown_text(words: str) -> str:
    return re.sub(r"[\\`*|<&~$]|\](?=\()|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", words)


def csv(frame: pd.DataFrame) -> str:
    """A carriage return stays, inside quotes; other control codes are spelt out."""
    safe = frame.rename(columns=_harmless)
    for name in safe.select_dtypes(exclude=["number", "bool"]):
        safe[name] = safe[name].map(_harmless)
    # Only the characters that end a row get a cell quoted, so both must, and one is then removed.
    rows = safe.to_csv(index=False, lineterminator="\r\n").split('"')
    rows[::2] = [unquoted.replace("\r\n", "\n") for unquoted in rows[::2]]
    return '"'.join(rows).removesuffix("\n")


def json_records(frame: pd.DataFrame) -> str:
    """By way of Python's floats, since pandas would round them."""
    names = list(map(str, frame.columns))
    rows = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    return strict_json([dict(zip(names, row, strict=True)) for row in rows])


def strict_json(content: Any) -> str:
    """With null for the numbers that JSON lacks."""
    strict = json.loads(json.dumps(content, default=plain), parse_constant=lambda _: None)
    return json.dumps(strict, indent=1)


def _harmless(value: Any) -> Any:
    """Text that neither a terminal nor a spreadsheet takes for a command."""
    if not isinstance(value, str):
        return value
    formula = value.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r"))
    shown = "\r".join(map(printable, value.split("\r")))
    return f"'{shown}" if formula and not re.fullmatch(NUMBER, value) else shown
