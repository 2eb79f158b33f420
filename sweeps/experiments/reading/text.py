"""Delimited text, as a grid of cells. Only the separator is guessed; libraries do the parsing."""

import io
import re
from collections import Counter
from contextlib import suppress
from itertools import islice, takewhile

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from sweeps.experiments.reading.dialect import Dialect
from sweeps.experiments.reading.files import check_size
from sweeps.experiments.reading.header import HEAD, Grid, trimmed

SEPARATORS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars"}
SPELLED = {"tab": "\t", r"\t": "\t", "space": " "}
COMMENT = re.compile(r"#( |$)")  # as np.savetxt writes one; "#1" and "#,u,y" are cells
QUOTED = re.compile(r'"[^"]*"')
DECIMAL_COMMA = re.compile(r"(?<=\d),(?=\d)")
COMMA_GROUPS = re.compile(r",\d{3}\.\d")  # as in 1,762.69
QUOTED_POINT_GROUPS = re.compile(r'"[-+]?\d{1,3}(\.\d{3})+,\d+"')
COMMA_NUMBERS = re.compile(r"\s*(?:[-+]?\d+(?:,\d+)?(?:[eE][-+]?\d+)?(?:\s+|$))+")


def grid(source: str, text: str, dialect: Dialect) -> Grid:
    comments, skipped, body = _without_comments(text)
    if not body or body.isspace():
        raise ValueError(f"{source} has no rows of data" if comments else f"{source} is empty")
    head = _first_lines(body)
    lines = [line for line in QUOTED.sub('"q"', "\n".join(head)).split("\n") if line.strip()]
    given = SPELLED.get(dialect.separator or "", dialect.separator)
    separator = given or _separator(source, lines, dialect.decimal)

    cells = _rectangular(source, body, separator, head)
    if cells is None:
        cells = _ragged(source, body, separator)
    cells.index += skipped + 1
    padded = any(space in body for space in " \t\xa0" if space != separator) or '"' in body
    if cells.shape[1] > 1:
        cells = trimmed(cells, strip=padded)
    else:
        cells = _single_column(cells, body, skipped)

    doubtful = "" if separator == ";" and not COMMA_GROUPS.search(body) else ","
    commas = QUOTED_POINT_GROUPS if separator == "," else DECIMAL_COMMA
    if ('"' if separator == "," else ",") in body and commas.search(body):
        doubtful += "."
    names = [_names_in_comment(line, separator, cells.shape[1]) for line in comments[-HEAD:]]
    named = bool(names and names[-1] and "," in comments[-1])
    settled = given or dialect.decimal or separator != "," or named
    return Grid(
        cells,
        comments=names,
        doubtful=doubtful,
        width_with_decimal_commas=0 if settled else _width_with_decimal_commas(lines),
        first_cell_quoted=lines[-1].startswith('"'),
        quotes='"' in body,
        spaced=separator == " ",
    )


def _without_comments(text: str) -> tuple[list[str], int, str]:
    """The comments above the table, how many lines stand above it, and the table."""
    top = list(takewhile(lambda line: COMMENT.match(line) or not line.strip(), _first_lines(text)))
    start, end = sum(len(line) + 1 for line in top), len(text)
    while end > start:  # a footer
        last = text.rfind("\n", 0, end - 1) + 1
        if not COMMENT.match(text, last, end):
            break
        end = last
    return [line[1:].strip() for line in top if line.strip()], len(top), text[start:end]


def _first_lines(text: str) -> list[str]:
    lines = re.finditer(r"[^\n]*\n|[^\n]+", text)
    return [line[0].removesuffix("\n") for line in islice(lines, HEAD)]


def _names_in_comment(comment: str, separator: str, width: int) -> list[str]:
    """np.savetxt does not make a header's separator agree with that of the rows."""
    for mark in (separator, *SEPARATORS, " "):
        names = comment.split(None if mark == " " else mark)
        if len(names) == width:
            return [name.strip().strip('"') for name in names]
    return []


def _separator(source: str, lines: list[str], decimal: str | None) -> str:
    """The mark that most lines have."""
    lines = list(map(_unpadded, lines))
    if decimal == ",":
        lines = [DECIMAL_COMMA.sub(".", line) for line in lines]
    counts = {mark: sum(mark in line for line in lines) for mark in SEPARATORS}
    most = max(counts.values())
    if 2 * most < len(lines):
        return " " if _spaced(lines) else "\t"
    tied = [mark for mark in SEPARATORS if counts[mark] == most]
    if "\t" in tied:
        return "\t"
    if len(tied) > 1 and "," in tied and "," not in DECIMAL_COMMA.sub("", lines[-1]):
        tied.remove(",")
    if len(tied) > 1:
        readings = " or by ".join(SEPARATORS[mark] for mark in tied)
        raise ValueError(f"{source}: the columns may be separated by {readings}; set `separator`")
    return tied[0]


def _unpadded(line: str) -> str:
    """Without the blanks around its separators, if all its tabs stand beside one."""
    if " " not in line and "\t" not in line:
        return line
    bare = re.sub(r"[ \t]*([,;|])[ \t]*", r"\1", line)
    return line if "\t" in bare else bare


def _spaced(lines: list[str]) -> bool:
    """Whether the lines, below any title, have equally many words."""
    widths = [len(line.split()) for line in lines]
    usual = Counter(reversed(widths)).most_common(1)[0][0]
    indexed = lines[0].startswith(" ") or lines[-1].startswith('"q" ')
    one_name = widths[0] == 1 and not indexed  # over a series in each cell
    return usual > 1 and not one_name and set(widths[widths.index(usual) :]) == {usual}


def _width_with_decimal_commas(lines: list[str]) -> int:
    """How many columns there would be if every comma were a decimal mark; 0 if they cannot be."""
    rows = lines if "," in lines[0] else lines[1:]
    widths = {len(row.split()) for row in rows}
    possible = all(map(COMMA_NUMBERS.fullmatch, rows)) and len(widths) == 1
    return widths.pop() if possible else 0


def _rectangular(source: str, body: str, separator: str, head: list[str]) -> pd.DataFrame | None:
    """By Arrow, which is quick but takes only rows of equal length, and no padded quotes."""
    if '"' in body and (body.count('"') % 2 or (separator != " " and ' "' in body)):
        return None
    if separator == " " and ("\t" in body or any(line != " ".join(line.split()) for line in head)):
        return None
    with suppress(pa.ArrowInvalid):
        width = QUOTED.sub("", head[0]).count(separator) + 1
        names = [str(at) for at in range(width)]
        if width * len(body) > 10**10:  # Arrow would fill each blank line out to that width
            check_size(source, cells=width * body.count("\n"))
        table = pyarrow.csv.read_csv(
            pa.py_buffer(body.encode()),
            pyarrow.csv.ReadOptions(column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values='"' in body, ignore_empty_lines=False
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False
            ),
        )
        check_size(source, cells=width * len(table))
        return table.to_pandas().set_axis(range(width), axis=1)
    return None


def _ragged(source: str, body: str, separator: str) -> pd.DataFrame:
    """By pandas, which fills short rows out."""
    lines = QUOTED.sub("q", body).split("\n")
    width = max(len(line.split(None if separator == " " else separator)) for line in lines)
    check_size(source, cells=width * len(lines))
    try:
        return pd.read_csv(
            io.StringIO(body),
            sep=r"\s+" if separator == " " else separator,
            names=range(width),
            index_col=False,
            dtype="str",
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        raise ValueError(f'{source}: a " is out of place ({str(error).strip()})') from None


def _single_column(cells: pd.DataFrame, body: str, skipped: int) -> pd.DataFrame:
    """There, a missing value is written as "" to tell it from a blank line."""
    cells = cells.apply(lambda column: column.str.strip())
    kept = cells[0] != ""
    if '""' in body:
        lines = enumerate(body.split("\n"), skipped + 1)
        kept |= cells.index.isin([row for row, line in lines if line.strip() == '""'])
    return cells[kept]
