"""The commands that read and manage results."""

import re
from pathlib import Path
from typing import Annotated

import typer

from sweeps.cli.options import Results
from sweeps.errors import SpecError, printable, suggestion

app = typer.Typer()

Folders = Annotated[list[str], typer.Argument(metavar="DIR...", help="Results folders.")]
All = Annotated[bool, typer.Option("--all", help="Include the trials of earlier specs.")]
Where = Annotated[str | None, typer.Option(metavar="EXPR", help='As in "length > 100".')]
Watch = Annotated[bool, typer.Option("--watch", help="Keep it current until the sweep ends.")]
Trust = Annotated[
    bool, typer.Option("--trust", help="Run the views that someone else's folder names.")
]


@app.command()
def show(
    folders: Folders,
    all: All = False,
    where: Where = None,
    by: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Group by this; pool the rest.")
    ] = None,
    compare: Annotated[
        tuple[str, str] | None,
        typer.Option(metavar="A B", help="Paired differences, as in rate=0.1 rate=0.2,decay=0."),
    ] = None,
    sort: Annotated[
        list[str] | None,
        typer.Option(metavar="[-]COLUMN", help="Lowest first; with a minus, highest first."),
    ] = None,
    top: Annotated[int | None, typer.Option(metavar="N", help="Only the first N rows.")] = None,
    metrics: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only these; or as in 'val_*'.")
    ] = None,
    stat: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="interval, std (mean ± standard deviation) or median."),
    ] = None,
    trials: Annotated[bool, typer.Option("--trials", help="A row for each trial.")] = False,
    format: Annotated[str, typer.Option(help="table, csv, json, markdown or latex.")] = "table",
    watch: Watch = False,
    trust: Trust = False,
) -> None:
    """Print a summary of results, finished or not."""
    from sweeps.views import showing

    showing.show(
        folders,
        all=all,
        where=where,
        by=by,
        compare=(_side(compare[0]), _side(compare[1])) if compare else None,
        sort=sort,
        top=top,
        metrics=metrics,
        stat=stat,
        trials=trials,
        format=format,
        watch=watch,
        trust=trust,
    )


@app.command()
def report(
    folders: Folders,
    all: All = False,
    out: Annotated[
        Path | None, typer.Option(help="The page; or for plots, their folder. Default: in DIR.")
    ] = None,
    format: Annotated[str, typer.Option(help="html; or png or svg, for the plots alone.")] = "html",
    watch: Watch = False,
    trust: Trust = False,
) -> None:
    """Write DIR/report.html, one page that opens offline."""
    from sweeps.views import reporting

    paths = reporting.report(folders, format, all=all, out=out, watch=watch, trust=trust)
    for path in paths:
        print(printable(f"Wrote {path}"))


@app.command()
def trial(
    folder: Results,
    trial: Annotated[str, typer.Argument(metavar="TRIAL", help="Its id, or the start.")],
    format: Annotated[str, typer.Option(help="text or json.")] = "text",
) -> None:
    """Print one trial's parameters, metrics, progress, files, output and error."""
    from sweeps.views.describing import describe

    if format not in ("text", "json"):
        raise SpecError(f"--format {format}: {suggestion(format, ['text', 'json'])}")
    details = describe(folder, trial)
    print(details.to_json() if format == "json" else details)


@app.command()
def best(
    folder: Results,
    minimize: Annotated[
        list[str] | None, typer.Option(metavar="METRIC", help="For a grid: what should be low.")
    ] = None,
    maximize: Annotated[
        list[str] | None, typer.Option(metavar="METRIC", help="For a grid: what should be high.")
    ] = None,
    where: Where = None,
) -> None:
    """Print the best parameters and their scores, as JSON."""
    from sweeps.results import best as ranking
    from sweeps.views import formats

    winners = ranking.best(folder, minimize=minimize, maximize=maximize, where=where)
    print(formats.json_records(winners))


@app.command()
def drop(
    folder: Results,
    where: Annotated[str, typer.Option(metavar="EXPR", help="As in \"host == 'node3'\".")],
) -> None:
    """Archive the trials that match, so that the next run does them again."""
    from sweeps.engine import dropping

    print(printable(str(dropping.drop(folder, where))))


def _side(given: str) -> dict[str, object]:
    from sweeps.planning.spec import assignments

    return assignments(re.split(r",(?=\s*[\w.]+=)", given), "--compare")
