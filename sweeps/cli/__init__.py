"""The command line. Commands import what they need, so that `--help` is quick."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from sweeps.cli import cluster, predicting, reading, running
from sweeps.errors import SpecError, SweepError, printable

app = typer.Typer(
    help="Parameter sweeps on Ray that never lose or repeat a trial.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

for commands in (running, reading, predicting, cluster):
    app.add_typer(commands.app)


@contextmanager
def plain_exit() -> Iterator[None]:
    try:
        yield
    except SweepError as error:
        print(printable(f"error: {error}"), file=sys.stderr)
        sys.exit(2 if isinstance(error, SpecError) else 1)


def main() -> None:
    os.environ.setdefault("RAY_COLOR_PREFIX", "0")  # no escape codes in a cluster's messages
    # Searching for cycles among the libraries, as they load and at exit, takes a tenth of a run.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    with plain_exit():
        app(prog_name="sweeps")
