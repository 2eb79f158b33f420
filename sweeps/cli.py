"""The command line. Commands import what they need, so that `--help` is quick."""

import os
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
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
Mirror = Annotated[
    str | None, typer.Option(metavar="URL", help="Copy results there, and resume from there.")
]
Sweep = Annotated[
    str | None, typer.Argument(metavar="[NAME]", help="A sweep's name, or a job's id.")
]
Address = Annotated[
    str, typer.Option(metavar="URL", envvar="RAY_API_SERVER_ADDRESS", help="The Ray dashboard.")
]
TUNNEL = "http://127.0.0.1:8265"  # where `ray dashboard` puts it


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
    mirror: Mirror = None,
) -> None:
    """Run the trials of a spec that are not stored yet."""
    from sweeps import display, runner
    from sweeps.results import Run
    from sweeps.spec import assignments

    plan, path = runner.prepare(spec, out, assignments(changes or []))
    if dry_run:
        print(runner.forecast(plan, path, retry))
        return
    try:
        runner.carry_out(plan, path, runner.Choices(workers, address, retry, keep, fresh, mirror))
    except KeyboardInterrupt:
        again = shlex.join(word for word in sys.argv[1:] if word != "--fresh")
        print(f"To resume: sweeps {again}", file=sys.stderr)
        raise typer.Exit(130) from None
    del plan
    runner.release_memory()
    display.conclude(finished := Run(path))
    raise typer.Exit(runner.exit_code(finished))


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

    sides = [assignments(re.split(r",(?=\s*\w+=)", side), "--compare") for side in compare or ()]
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
def predict(
    folder: Results,
    file: Annotated[Path, typer.Argument(help="Laid out like the training data.")],
    trial: Annotated[str | None, typer.Option(help="Default: the best.")] = None,
) -> None:
    """Label sequences, or simulate inputs, with a trained network. Prints CSV."""
    from sweeps import formats
    from sweeps.experiments import predicting

    print(formats.csv(predicting.predict(folder, file, trial)))


@app.command()
def new(name: Annotated[str | None, typer.Argument(help="A packaged spec.")] = None) -> None:
    """List the packaged specs, or write one out to edit."""
    from sweeps import examples

    print(examples.write_out(name, Path()) if name else examples.listing())


@app.command()
def submit(
    spec: SpecName,
    address: Address = TUNNEL,
    name: Annotated[str | None, typer.Option(help="Of the results; default: the spec's.")] = None,
    workers: Workers = None,
    changes: Changes = None,
    retry: Retry = False,
    keep: Keep = False,
    fresh: Fresh = False,
    mirror: Mirror = None,
) -> None:
    """Send a spec to a cluster, with its code and data. Submitting again resumes."""
    from sweeps.cluster import jobs
    from sweeps.runner import Choices
    from sweeps.spec import assignments

    choices = Choices(workers, None, retry, keep, fresh, mirror)
    print(jobs.submit(spec, address, name, assignments(changes or []), choices))


@app.command()
def status(name: Sweep = None, address: Address = TUNNEL) -> None:
    """Print the progress of a submitted sweep, or of all."""
    from sweeps.cluster import jobs

    print(jobs.status(name, address))


@app.command()
def logs(
    name: Sweep = None,
    address: Address = TUNNEL,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Until it ends.")] = False,
) -> None:
    """Print a submitted sweep's output."""
    from sweeps.cluster import jobs

    for text in jobs.logs(name, address, follow):
        print(text, end="", flush=True)


@app.command()
def cancel(name: Sweep = None, address: Address = TUNNEL) -> None:
    """Stop a submitted sweep, saving what has finished."""
    from sweeps.cluster import jobs

    print(jobs.cancel(name, address))


@app.command()
def fetch(
    name: Sweep = None,
    address: Address = TUNNEL,
    out: Annotated[Path | None, typer.Option(help="Default: results/<name>.")] = None,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Archive other runs in that folder.")
    ] = False,
) -> None:
    """Bring a submitted sweep's new results here, finished or not."""
    from sweeps.cluster import jobs

    print(jobs.fetch(name, address, out, fresh))


@contextmanager
def plain_exit() -> Iterator[None]:
    try:
        yield
    except SweepError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, SpecError) else 1)


def main() -> None:
    os.environ.setdefault("RAY_COLOR_PREFIX", "0")  # no escape codes before what trials print
    with plain_exit():
        app(prog_name="sweeps")
