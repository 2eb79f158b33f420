"""The arguments and options that several commands take."""

from typing import Annotated

import typer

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
