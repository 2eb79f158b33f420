"""Dotted names: `net.hidden` is a field of the argument `net`."""

import copy
import dataclasses
import typing
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ValidationError

from sweeps.errors import SpecError, brief, refusal, suggestion
from sweeps.planning.records import (
    NO_DEFAULT,
    Field,
    adapter_for,
    alternatives,
    fields_of,
    is_record,
    item_hint,
)
from sweeps.values import SCALARS

Keys = tuple[str, ...]


def hint_at(hint: Any, default: Any, keys: Keys, place: str) -> Any:
    """The annotation of a field, or None. Refuses a name that the classes do not have."""
    for key in keys:
        if hint is None and is_record(type(default)):
            hint = type(default)
        field = _field(hint, key, place)
        inner = value_at(default, (key,))
        hint, default, place = (
            field.hint,
            field.default if inner is None else inner,
            f"{place}.{key}",
        )
    return hint


def value_at(value: Any, keys: Keys) -> Any:
    """None if there is no such field."""
    for key in keys:
        if isinstance(value, Mapping):
            value = value.get(_key_in(value, key))
        elif isinstance(value, list | tuple) and key.isdecimal():
            value = value[int(key)] if int(key) < len(value) else None
        else:
            value = (
                None
                if isinstance(value, SCALARS)
                else getattr(value, _name_in(type(value), key), None)
            )
    return value


def merged(base: Any, hint: Any, changes: Mapping[Keys, Any], place: str) -> Any:
    """A copy of `base` with some fields replaced, checked against its annotation."""
    within: dict[str, dict[Keys, Any]] = defaultdict(dict)
    for keys, value in changes.items():
        if keys:
            within[keys[0]][keys[1:]] = value
        else:
            base = value
    if base is None or base is NO_DEFAULT:
        base = {} if within else None
    new = {}
    for key, inner in within.items():
        field = _field(type(base) if is_record(type(base)) else hint, key, place)
        start = value_at(base, (key,))
        given = start is not None or (isinstance(base, Mapping) and key in base)
        if list(inner) == [()]:
            new[key] = inner[()]
        else:
            new[key] = merged(
                start if given else field.default, field.hint, inner, f"{place}.{key}"
            )
    try:
        value = _replaced(base, new, place) if new else base
        adapter = adapter_for(hint)
        return adapter.validate_python(value) if adapter else value
    except ValidationError as error:
        raise refusal(error, place, field_names(hint)) from None
    except SpecError:
        raise
    except (TypeError, ValueError, AttributeError) as error:  # from the class's own checks
        raise SpecError(f"{place}: {error}") from None


def field_names(hint: Any, depth: int = 0) -> list[str]:
    """The keys of every class within an annotation, for suggestions."""
    fields = fields_of(hint) if is_record(hint) else {}
    inner = [*typing.get_args(hint), *(field.hint for field in fields.values())]
    own = [field.alias or name for name, field in fields.items()]
    return own + [name for part in inner if depth < 8 for name in field_names(part, depth + 1)]


def _field(hint: Any, key: str, place: str) -> Field:
    kinds = [kind for kind in alternatives(hint) if kind is not type(None)]
    classes = [kind for kind in kinds if is_record(kind) or typing.is_typeddict(kind)]
    found = [fields_of(kind).get(_name_in(kind, key)) for kind in classes]
    if fields := [field for field in found if field]:
        same = all(field.hint == fields[0].hint for field in fields)
        return fields[0] if len(kinds) == 1 else Field(fields[0].hint if same else None)
    if kinds and all(kind in SCALARS for kind in kinds):
        raise SpecError(f"{place}.{key}: {place} is a single {kinds[0].__name__}, with no fields")
    open_ = any(getattr(kind, "model_config", {}).get("extra") == "allow" for kind in classes)
    if kinds == classes and not open_ and not any(map(type.__subclasses__, classes)):
        names = [field.alias or name for kind in classes for name, field in fields_of(kind).items()]
        raise SpecError(f"{place}.{key}: {place} has no field {key!r}; {suggestion(key, names)}")
    return Field(item_hint(hint))


def _replaced(base: Any, new: dict[str, Any], place: str) -> Any:
    kind: Any = type(base)
    if is_record(kind):
        new = {_name_in(kind, key): value for key, value in new.items()}
    if isinstance(base, BaseModel):
        allowed = base.model_config.get("extra") == "allow"
        _refuse_unknown(() if allowed else new, list(fields_of(kind)), place)
        given = {name: getattr(base, name) for name in base.model_fields_set}
        return kind.model_validate(given | new, by_name=True, by_alias=False)
    if is_record(kind):
        _refuse_unknown(new, list(fields_of(kind)), place)
        return (
            kind._replace(base, **new)
            if isinstance(base, tuple)
            else dataclasses.replace(base, **new)
        )
    if isinstance(base, list | tuple):
        _refuse_unknown(new, [str(at) for at in range(len(base))], place)
        return kind(new.get(str(at), item) for at, item in enumerate(base))
    if isinstance(base, SCALARS):
        raise SpecError(f"{place}.{next(iter(new))}: {place} is {brief(base)}, which has no fields")
    changed = copy.copy(base) if isinstance(base, dict) else copy.deepcopy(base)
    if not isinstance(base, Mapping):  # such as argparse's Namespace
        _refuse_unknown(new, [name for name in dir(base) if not name.startswith("_")], place)
    for key, value in new.items():
        if isinstance(base, Mapping):
            changed[_key_in(base, key)] = value
        else:
            setattr(changed, key, value)
    return changed


def _refuse_unknown(keys: Any, known: list[str], place: str) -> None:
    for key in keys:
        if key not in known:
            raise SpecError(
                f"{place}.{key}: {place} has no field {key!r}; {suggestion(key, known)}"
            )


def _key_in(mapping: Mapping[Any, Any], key: str) -> Any:
    """`weights.0` also finds the key 0."""
    return int(key) if key.isdecimal() and key not in mapping and int(key) in mapping else key


def _name_in(kind: type, key: str) -> str:
    """A field's name, from that or its alias."""
    fields = fields_of(kind) if is_record(kind) else {}
    return next((name for name, field in fields.items() if field.alias == key), key)
