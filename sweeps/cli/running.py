"""The commands that run trials."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from sweeps.cli.options import Changes, Fresh, Keep, Mirror, Results, Retry, SpecName, Workers

app = typer.Typer()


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
    from sweeps import api
    from sweeps.engine import runner
    from sweeps.planning.spec import assignments
    from sweeps.results.loading import Run
    from sweeps.views import display

    plan, path = api.prepare(spec, out, assignments(changes or []), to_cluster=bool(address))
    if dry_run:
        print(runner.forecast(plan, path, retry))
        return
    try:
        runner.carry_out(plan, path, runner.Choices(workers, address, retry, keep, fresh, mirror))
    except KeyboardInterrupt:
        again = shlex.join(word for word in sys.argv[1:] if word != "--fresh")
        print(f"To resume: sweeps {again}", file=sys.stderr)
        raise typer.Exit(130) from None
    if runner.is_large(plan):
        del plan
        runner.release_memory()
    display.conclude(finished := Run(path, masked=True))
    raise typer.Exit(runner.exit_code(finished))


@app.command()
def replay(
    folder: Results, trial: Annotated[str, typer.Argument(help="Its id, or the start.")]
) -> None:
    """Run one trial again at this terminal, keeping its weights and curves."""
    import pandas as pd

    from sweeps.engine import replaying
    from sweeps.storage.disk import plain_errors, write_file
    from sweeps.views import Table, formats

    id_, result, pairs = replaying.replay_beside_stored(folder, trial)
    rows = [(name, *map(formats.exact, pair)) for name, pair in pairs.items()]
    frame = pd.DataFrame(rows, columns=["metric", "stored", "replayed"])
    print(formats.aligned(Table(f"Trial {id_}", frame)))
    tables = {f"{name}.parquet": table.to_parquet() for name, table in result.tables.items()}
    for name, content in {**tables, **result.files}.items():
        path = Path("." if "://" in folder else folder, "replays", id_, name)
        with plain_errors(path):
            write_file(path, content)
        print(f"Wrote {path}")


@app.command()
def new(name: Annotated[str | None, typer.Argument(help="A packaged spec.")] = None) -> None:
    """List the packaged specs, or write one out to edit."""
    from sweeps.cli import examples

    print(examples.write_out(name, Path()) if name else examples.listing())
