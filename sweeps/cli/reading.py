"""The commands that read and manage results."""

import re
from typing import Annotated

import typer

from sweeps.cli.options import Results

app = typer.Typer()


@app.command()
def show(
    folder: Results,
    where: Annotated[str | None, typer.Option(metavar="EXPR", help='As in "length > 100".')] = None,
    by: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Group by this; pool the rest.")
    ] = None,
    compare: Annotated[
        tuple[str, str] | None,
        typer.Option(metavar="A B", help="Paired differences, as in rate=0.1 rate=0.2,decay=0."),
    ] = None,
    format: Annotated[str, typer.Option(help="table, csv, json, markdown or latex.")] = "table",
) -> None:
    """Print a summary of results, finished or not."""
    from sweeps.planning.spec import assignments
    from sweeps.views import display

    sides = [assignments(re.split(r",(?=\s*\w+=)", side), "--compare") for side in compare or ()]
    pair = (sides[0], sides[1]) if sides else None
    display.show(folder, where=where, by=by, compare=pair, format=format)


@app.command()
def report(
    folder: Results,
    format: Annotated[str, typer.Option(help="html; or png or svg, for the plots alone.")] = "html",
) -> None:
    """Write DIR/report.html, one page that opens offline."""
    from sweeps.views.html import page as reporting

    for path in reporting.report(folder, format):
        print(f"Wrote {path}")


@app.command()
def best(folder: Results) -> None:
    """Print a search's best parameters and their confirmed scores, as JSON."""
    from sweeps.views import formats, search

    print(formats.json_records(search.best(folder)))
