"""The commands that use a trained network."""

from pathlib import Path
from typing import Annotated

import typer

from sweeps.cli.options import Results

app = typer.Typer()


@app.command()
def predict(
    folder: Results,
    file: Annotated[Path, typer.Argument(help="Laid out like the training data.")],
    trial: Annotated[str | None, typer.Option(help="Default: the best.")] = None,
) -> None:
    """Label sequences, or simulate inputs, with a trained network. Prints CSV."""
    from sweeps import api
    from sweeps.views import formats

    print(formats.csv(api.predict(folder, file, trial)))
