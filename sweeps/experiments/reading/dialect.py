"""The options that say how a file is written."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal

from pydantic import Field, StrictBool

Character = Annotated[str, Field(pattern=r'^[^"\r\n[:^ascii:]]$')]


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """How a table is written. What is None is told from the file; the rest overrides that."""

    separator: Literal["tab", "space", r"\t"] | Character | None = None
    decimal: Literal[".", ","] | None = None
    header: StrictBool | None = None  # strict, as pandas's `header=0` means true
    encoding: str | None = None
    sheet: str | None = None  # of a workbook

    @staticmethod
    def of(settings: Any) -> "Dialect":
        """The reading options among an experiment's settings, a mapping or an object."""
        given = settings if isinstance(settings, Mapping) else vars(settings)
        return Dialect(**{field.name: given.get(field.name) for field in fields(Dialect)})


GUESSED = Dialect()
