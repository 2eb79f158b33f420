"""The report's page, from its template."""

import base64
import re
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from sweeps.errors import printable
from sweeps.results.selection import Selection
from sweeps.views import Item, Picture, Table, display, formats, gathering, listing, svg
from sweeps.views.failures import failures
from sweeps.views.gathering import Problem, gathered, surviving
from sweeps.views.html import overview, record, trials

HERE = Path(__file__).parent
MAX_ROWS, MAX_COLUMNS, MAX_CELLS = 1000, 200, 20_000  # of a table
MAX_CELL = 200  # characters
MAX_FAILURES = 20  # groups
PIXELS_PER_INCH = 96
ROOT = '<html lang="en"'

Block = dict[str, Any]  # for the template: a table, a picture, a remark, a failure or a problem


def render(chosen: Selection, trust: bool) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(HERE), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    runs = list(chosen.runs.values())
    problems: list[Item | Problem] = []
    table = {"columns": [], "rows": [], "details": {}, "texts": [], "note": ""}
    with surviving("The table of trials", problems):
        table = trials.table_data(chosen)
    sections = {
        "Findings": _blocks([*gathering.findings(chosen, trust), *problems]),
        "Running": _blocks(filter(None, map(listing.running_table, runs))),
        "Failures": _failures(chosen),
        "Plots": _blocks(gathering.standard_plots(chosen)),
        "Trials": table["rows"],
        "Summary": _blocks(gathered("The summary", overview.summary(chosen))),
        "What ran": [
            block
            for run in runs
            for block in [
                {"spec": record.spec_text(run), "folder": run.folder if chosen.several else ""},
                *_blocks(gathered("The record", record.tables(run))),
            ]
        ],
    }
    tallies = [overview.tally(run) for run in runs]
    gathering.warn_of_damage(chosen)  # last, since damage shows when a table is read
    return environment.get_template("report.html.jinja").render(
        tallies=tallies,
        sections=sections,
        table=table,
        damaged=chosen.damaged,
        inlined=lambda name: Markup((HERE / name).read_text("utf-8")),
    )


def encoded(text: str, live: bool) -> bytes:
    """A live page looks for newer versions of its file; see report.js."""
    root = f'{ROOT} data-live="{time.time_ns()}"' if live else ROOT
    return printable(text.lstrip().replace(ROOT, root, 1)).encode()


def _failures(chosen: Selection) -> list[Block]:
    blocks: list[Block] = []
    for run in chosen.runs.values():
        groups, rest = failures(run, MAX_FAILURES)
        only = not run.trials["status"].isin(["ok", "stopped"]).any()
        blocks += [
            {"failure": group, "open": only and group is groups[0], "named": chosen.several}
            for group in groups
        ]
        if rest:
            blocks.append({"remark": f"And {sum(rest):,} trials with {len(rest):,} rarer errors."})
    return blocks


def _blocks(items: Iterable[Item | Problem]) -> list[Block]:
    blocks: list[Block | Problem] = []
    for item in items:
        if isinstance(item, Table):
            with surviving(f"The table {item.title}", blocks):
                blocks.append(_table(item))
        elif isinstance(item, Picture):
            with surviving(f"The picture {item.name}", blocks):
                blocks.append(_picture(item))
        else:
            blocks.append({"remark": item} if isinstance(item, str) else item)
    return [{"problem": block} if isinstance(block, Problem) else block for block in blocks]


def _picture(picture: Picture) -> Block:
    figure = display.figure(picture)
    if figure.get_suptitle() == picture.title:
        figure.suptitle("")  # the page says it
    width, height = (round(PIXELS_PER_INCH * side) for side in figure.get_size_inches())
    image = base64.b64encode(svg.bounded(figure)).decode()
    return {"picture": picture.title, "svg": image, "width": width, "height": height}


def _table(table: Table) -> Block:
    frame = table.frame.iloc[:, :MAX_COLUMNS]
    frame = frame.head(min(MAX_CELLS // max(frame.shape[1], 1), MAX_ROWS))
    head, *rows = formats.cells(frame)
    note = table.note
    if frame.shape != table.frame.shape:
        note += " The first {:,} rows and {:,} columns of {:,} and {:,}.".format(
            *frame.shape, *table.frame.shape
        )
    return {
        "title": table.title,
        "head": [formats.clipped(name, MAX_CELL) for name in head],
        "rows": [[_cell(cell) for cell in row] for row in rows],
        "note": note.strip(),
    }


def _cell(cell: str) -> tuple[str, str]:
    """Its value, and its interval, which is set in grey."""
    if parts := re.fullmatch(rf"(\S+) (\[{formats.NUMBER}, {formats.NUMBER}\])", cell[:MAX_CELL]):
        return parts[1], parts[2]
    return formats.clipped(cell, MAX_CELL), ""
