"""The commands that talk to a cluster."""

from pathlib import Path
from typing import Annotated

import typer

from sweeps.cli.options import Changes, Fresh, Keep, Mirror, Retry, SpecName, Workers

app = typer.Typer()

Sweep = Annotated[
    str | None, typer.Argument(metavar="[NAME]", help="A sweep's name, or a job's id.")
]
Address = Annotated[
    str, typer.Option(metavar="URL", envvar="RAY_API_SERVER_ADDRESS", help="The Ray dashboard.")
]
TUNNEL = "http://127.0.0.1:8265"  # where `ray dashboard` puts it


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
    from sweeps.engine.runner import Choices
    from sweeps.planning.spec import assignments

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
