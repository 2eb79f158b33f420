"""The command line. Commands import what they need, so that `--help` is quick."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from sweeps.errors import SpecError, SweepError

app = typer.Typer(
    help="Parameter sweeps on Ray that never lose or repeat a trial.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

SpecName = Annotated[str, typer.Argument(metavar="SPEC", help="A YAML file or a packaged name.")]
Results = Annotated[str, typer.Argument(metavar="DIR", help="A results folder.")]
Changes = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change the spec, as in params.hidden=20."),
]
Workers = Annotated[int | None, typer.Option(help="Default: as many as fit.")]
Retry = Annotated[bool, typer.Option("--retry", help="Run failed and timed-out trials again.")]
Keep = Annotated[bool, typer.Option("--keep", help="Accept trials of changed code or data.")]
Fresh = Annotated[bool, typer.Option("--fresh", help="Archive the old trials and start again.")]


@app.command()
def run(
    spec: SpecName,
    out: Annotated[Path | None, typer.Option(help="Default: results/<spec name>.")] = None,
    workers: Workers = None,
    address: Annotated[str | None, typer.Option(help="A Ray cluster to attach to.")] = None,
    changes: Changes = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count the trials.")] = False,
    retry: Retry = False,
    keep: Keep = False,
    fresh: Fresh = False,
) -> None:
    """Run the trials of a spec that are not stored yet."""
    from sweeps import display, runner
    from sweeps.results import Run
    from sweeps.spec import assignments
    from sweeps.trial import FAILURES

    plan, path = runner.prepare(spec, out, assignments(changes or []))
    if dry_run:
        print(runner.forecast(plan, path, retry))
        return
    try:
        runner.carry_out(plan, path, runner.Choices(workers, address, retry, keep, fresh))
    except KeyboardInterrupt:
        again = shlex.join(word for word in sys.argv[1:] if word != "--fresh")
        print(f"To resume: sweeps {again}", file=sys.stderr)
        raise typer.Exit(130) from None
    del plan  # a large one is as big as the table
    display.conclude(finished := Run(path))
    raise typer.Exit(int(finished.trials["status"].isin(FAILURES).any()))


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
    from sweeps import display
    from sweeps.spec import assignments

    sides = [assignments(side.split(","), "--compare") for side in compare or ()]
    pair = (sides[0], sides[1]) if sides else None
    display.show(folder, where=where, by=by, compare=pair, format=format)


@app.command()
def report(
    folder: Results,
    format: Annotated[str, typer.Option(help="html; or png or svg, for the plots alone.")] = "html",
) -> None:
    """Write DIR/report.html, one page that opens offline."""
    from sweeps import reporting

    for path in reporting.report(folder, format):
        print(f"Wrote {path}")


@app.command()
def best(folder: Results) -> None:
    """Print a search's best parameters and their confirmed scores, as JSON."""
    from sweeps import formats
    from sweeps.views import search

    print(formats.json_records(search.best(folder)))


@app.command()
def replay(
    folder: Results, trial: Annotated[str, typer.Argument(help="Its id, or the start.")]
) -> None:
    """Run one trial again in this process, keeping its weights and curves."""
    from sweeps import replaying

    print(replaying.replay_into_folder(folder, trial))


@app.command()
def new(name: Annotated[str | None, typer.Argument(help="A packaged spec.")] = None) -> None:
    """List the packaged specs, or write one out to edit."""
    from sweeps import examples

    print(examples.write_out(name, Path()) if name else examples.listing())


def main() -> None:
    try:
        app(prog_name="sweeps")
    except SweepError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, SpecError) else 1)
