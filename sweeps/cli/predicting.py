"""The command that uses a trained network."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from sweeps.cli.options import Results

app = typer.Typer()


def _columns(about: str) -> Any:
    return typer.Option(metavar="COLUMN", help=about)


@app.command()
def predict(
    folder: Results,
    file: Annotated[Path, typer.Argument(help="Laid out like the training data.")],
    trial: Annotated[
        str | None, typer.Option(help="Default: the average over the best setting's repeats.")
    ] = None,
    input: Annotated[
        list[str] | None, _columns("identify: a name, or a position from 0. Once for each input.")
    ] = None,
    output: Annotated[
        list[str] | None, _columns("identify: measured outputs, which set the starting state.")
    ] = None,
    sequence: Annotated[list[str] | None, _columns("classify: once for each column.")] = None,
    label: Annotated[str | None, _columns("classify: a column of labels, to ignore.")] = None,
    record: Annotated[str | None, _columns("Tells separate records apart.")] = None,
    separator: Annotated[str | None, typer.Option(help="One character, `tab` or `space`.")] = None,
    decimal: Annotated[str | None, typer.Option(help="The decimal mark: . or ,")] = None,
    header: Annotated[
        bool | None, typer.Option(help="Whether the first row names the columns.")
    ] = None,
    encoding: Annotated[str | None, typer.Option(help="Such as cp1252.")] = None,
    sheet: Annotated[str | None, typer.Option(help="Of a workbook.")] = None,
    channels: Annotated[
        str | None, typer.Option(help="classify: `rows` or `columns`, of a sequence's matrix.")
    ] = None,
) -> None:
    """Label sequences, or simulate inputs, with a trained network. Prints CSV.

    The file is read as the training data was. Give the options only where it differs.
    """
    from sweeps import api
    from sweeps.views import formats

    options = {
        "input": _chosen(input),
        "output": _chosen(output),
        "sequence": _chosen(sequence),
        "label": _chosen(label),
        "record": _chosen(record),
        "separator": separator,
        "decimal": decimal,
        "header": header,
        "encoding": encoding,
        "sheet": sheet,
        "channels": channels,
    }
    given = {name: value for name, value in options.items() if value is not None}
    print(formats.csv(api.predict(folder, file, trial, **given)))


def _chosen(typed: str | list[str] | None) -> Any:
    """Columns as a spec has them: a whole number is a position, and one column is no list."""
    if not typed:
        return None
    words = [typed] if isinstance(typed, str) else typed
    columns = [int(word) if re.fullmatch(r"-?[0-9]+", word) else word for word in words]
    return columns[0] if len(columns) == 1 else columns
