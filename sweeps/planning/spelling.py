"""The text that stands for a value in its trials' ids. Stored results depend on it."""

import enum
import math
import typing
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple

from pydantic import RootModel, TypeAdapter

from sweeps.code.fingerprint import Fingerprint
from sweeps.code.sources import Sources
from sweeps.planning.records import adapter_for, alternatives, fields_of, is_record, item_hint
from sweeps.values import SCALARS, cell, json_text, plain

MORE = "\0"  # comes before what a value's JSON does not tell

_ANYTHING: TypeAdapter[Any] = TypeAdapter(Any)
_adapter = lru_cache(maxsize=1024)(adapter_for)

Dump = Callable[[Any], Any]


class Spelling(NamedTuple):
    """How a value is written."""

    text: str
    cell: Any  # for its column
    is_clear: bool = True  # whether the cell and the annotation bring the value back


def spell(value: Any, hint: Any, versioned: bool) -> Spelling:
    """Its JSON, and after that whatever else tells it from other values of the same annotation.

    Under a declared revision a model's defaults are left out, so that new fields orphan nothing.
    Raises TypeError for a value that has no JSON.
    """
    if type(value) in SCALARS:
        return Spelling(json_text(value), cell(value))
    dump: Dump = plain
    try:
        whole = shown = plain(value)
        name = ""
    except TypeError:
        dump = partial(_dumped, exclude_defaults=versioned)
        whole, shown = _dumped(value, exclude_defaults=False), dump(value)
        name = "" if versioned else type(value).__name__
    untold = list(_untold(value, hint, shown, dump))
    more = [each for each in untold if each != f":{name}"]
    return Spelling(MORE.join([name + json_text(shown), *more]), cell(whole), not untold)


def are_equal(one: Any, other: Any) -> bool:
    """As settings: 1 is 1.0, and NaN is itself."""
    if isinstance(one, Mapping) and isinstance(other, Mapping):
        return one.keys() == other.keys() and all(are_equal(one[key], other[key]) for key in one)
    if isinstance(one, list | tuple) and type(one) is type(other):
        return len(one) == len(other) and all(map(are_equal, one, other))
    try:
        return bool(one == other) or repr(one) == repr(other)
    except (ValueError, RuntimeError):  # it holds arrays, which its JSON has in full
        return type(one) is type(other)


def _dumped(value: Any, exclude_defaults: bool) -> Any:
    try:
        return _ANYTHING.dump_python(
            value, mode="json", by_alias=True, exclude_defaults=exclude_defaults, warnings=False
        )
    except ValueError as error:
        raise TypeError(error) from None


def _untold(value: Any, hint: Any, shown: Any, dump: Dump, place: str = "") -> Iterator[str]:
    """What `shown` leaves open about a value. Sets within it are put in order."""
    kind = type(value)
    if kind in SCALARS:
        if kind is float and not math.isfinite(value) and shown is None:
            yield f"{place}={value}"
    elif is_record(kind) or (isinstance(value, enum.Enum) and not isinstance(value, SCALARS)):
        if _has_rivals(kind, hint, shown, dump):
            yield f"{place}:{kind.__name__}"
        if is_record(kind):
            yield from _untold_fields(value, shown, dump, place)
    elif hasattr(value, "get_secret_value"):
        if value.get_secret_value():
            yield f"{place}={_mark(value)}"
    elif isinstance(value, set | frozenset):
        if isinstance(shown, list) and not all(type(item) in (int, float) for item in value):
            shown.sort(key=json_text)  # their order differs from one process to the next
    elif isinstance(value, Mapping) and isinstance(shown, dict):
        inner = item_hint(hint)
        pairs = sorted(zip(shown, value.values(), strict=False), key=lambda pair: pair[0])
        for key, item in pairs:
            yield from _untold(item, inner, shown[key], dump, f"{place}.{key}")
    elif isinstance(value, list | tuple) and isinstance(shown, list):
        inner = item_hint(hint)
        for at, (item, part) in enumerate(zip(value, shown, strict=False)):
            yield from _untold(item, inner, part, dump, f"{place}.{at}")


def _untold_fields(record: Any, shown: Any, dump: Dump, place: str) -> Iterator[str]:
    fields = fields_of(record.__class__)
    if isinstance(record, RootModel):
        shown = {"root": shown}
    elif isinstance(record, tuple):
        shown = dict(zip(fields, shown, strict=False))
    for name, field in fields.items() if isinstance(shown, dict) else ():
        value, key = getattr(record, name), field.alias or name
        if key in shown:
            yield from _untold(value, field.hint, shown[key], dump, f"{place}.{name}")
        elif not are_equal(value, field.default):  # an excluded field, or a subclass's own
            yield f"{place}.{name}={_mark(value)}"
    for name, attribute in getattr(record, "__private_attributes__", {}).items():
        if not are_equal(
            value := getattr(record, name, None), attribute.get_default(call_default_factory=True)
        ):
            yield f"{place}.{name}={_mark(value)}"


def _has_rivals(kind: type, hint: Any, shown: Any, dump: Dump) -> bool:
    """Whether the annotation admits another type that could have the same JSON."""
    members = [
        typing.get_origin(each) if is_record(typing.get_origin(each)) else each
        for each in alternatives(hint)
    ]
    if kind not in members:
        bases = [each for each in members if each in kind.__mro__ and each is not object]
        if not bases:
            return True
        members += [each for base in bases for each in _descendants(base)]
    for rival in members:
        if rival is not kind and (adapter := _adapter(rival)):
            try:
                if dump(adapter.validate_python(shown)) == shown:
                    return True
            except Exception:  # its validators are the user's
                continue
    return False


def _descendants(kind: Any) -> list[type]:
    return [each for child in kind.__subclasses__() for each in (child, *_descendants(child))]


def _mark(value: Any) -> str:
    return Fingerprint(Sources([])).of(value)
