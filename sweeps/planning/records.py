"""Dataclasses, pydantic models and named tuples, and the annotations that name them."""

import dataclasses
import types
import typing
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic import BaseModel, PydanticUserError, TypeAdapter

NO_DEFAULT: Any = object()


class Field(NamedTuple):
    """One field of a class."""

    hint: Any
    default: Any = NO_DEFAULT
    alias: str | None = None  # its key in a spec, and in the value's JSON


def alternatives(hint: Any) -> list[Any]:
    """The members of a union, or else the hint alone, without `Annotated`."""
    origin = typing.get_origin(hint)
    if origin is typing.Annotated:
        return alternatives(hint.__origin__)
    if origin in (typing.Union, types.UnionType):
        return [kind for member in typing.get_args(hint) for kind in alternatives(member)]
    if type(hint).__name__ == "TypeAliasType":
        return alternatives(hint.__value__)
    return [Any if hint is None else hint]


def is_record(kind: Any) -> bool:
    if not isinstance(kind, type):
        return False
    named_tuple = issubclass(kind, tuple) and hasattr(kind, "_fields")
    return named_tuple or dataclasses.is_dataclass(kind) or issubclass(kind, BaseModel)


@lru_cache(maxsize=1024)
def fields_of(kind: Any) -> dict[str, Field]:
    """Of a record or a `TypedDict`."""
    if issubclass(kind, BaseModel):
        return {
            name: Field(
                field.rebuild_annotation(),
                NO_DEFAULT if field.is_required() else _default(field),
                field.serialization_alias or field.alias,
            )
            for name, field in kind.model_fields.items()
        }
    hints: dict[str, Any] = {}
    with suppress(NameError, TypeError):  # meant for a type checker alone
        hints = typing.get_type_hints(kind, include_extras=not typing.is_typeddict(kind))
    if dataclasses.is_dataclass(kind):
        return {f.name: Field(hints.get(f.name), _default(f)) for f in dataclasses.fields(kind)}
    defaults = getattr(kind, "_field_defaults", {})
    names = getattr(kind, "_fields", kind.__annotations__)
    return {name: Field(hints.get(name), defaults.get(name, NO_DEFAULT)) for name in names}


def item_hint(hint: Any) -> Any:
    """Of the items of a list, or the values of a mapping. None if the hint does not say."""
    items = []
    for kind in alternatives(hint):
        arguments = [each for each in typing.get_args(kind) if each is not ...]
        origin = typing.get_origin(kind)
        if origin is not typing.Literal:
            items += arguments if origin is tuple else arguments[-1:]
    return typing.Union[*items] if items else None


def adapter_for(hint: Any) -> TypeAdapter[Any] | None:
    """None if there is nothing to check, or it is a class that pydantic cannot."""
    if hint in (None, Any):
        return None
    try:
        return TypeAdapter(hint)
    except PydanticUserError:
        return None


def _default(field: Any) -> Any:
    if callable(field.default_factory):
        with suppress(TypeError):  # it needs the other fields
            return field.default_factory()
        return NO_DEFAULT
    return NO_DEFAULT if field.default is dataclasses.MISSING else field.default
