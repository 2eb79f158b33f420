"""The options that say how a file is written."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal, Self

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

    @classmethod
    def of(cls, settings: Any) -> Self:
        """Made from those entries of a mapping, or attributes of an object, that it has too."""
        given = settings if isinstance(settings, Mapping) else vars(settings)
        return cls(
            **{field.name: given[field.name] for field in fields(cls) if field.name in given}
        )


GUESSED = Dialect()
