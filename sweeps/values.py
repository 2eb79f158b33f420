"""One spelling for each value, so that equal values are the same trial and the same cell."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

SCALARS = (type(None), bool, int, float, str)


class JsonText(str):
    """A structured value as it is stored in a column."""


def plain(value: Any) -> Any:
    """The value in JSON's types. Raises TypeError if it has no such form."""
    if type(value) in SCALARS:
        return value
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    if hasattr(value, "tolist"):  # scalars and arrays of NumPy, JAX and PyTorch
        return plain(value.tolist())
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, str):
        return str.__str__(value)
    for number in (int, float):
        if isinstance(value, number):
            return number(value)
    raise TypeError(f"a {type(value).__name__} is not a number, text, list or mapping")


def json_text(value: Any) -> JsonText:
    """Canonical JSON of a plain value: keys are sorted, and 1.0 is written 1."""
    value = _whole(value)
    if type(value) is int:
        return JsonText(value)
    return JsonText(_encode(value))


def cell(value: Any) -> Any:
    """A plain value as a column holds it."""
    too_wide = type(value) is int and not -(2**63) <= value < 2**63
    return json_text(value) if too_wide or isinstance(value, list | dict) else value


def pivot(rows: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    names = dict.fromkeys(name for keys in dict.fromkeys(map(tuple, rows)) for name in keys)
    return {name: [row.get(name) for row in rows] for name in names}


def digest(content: bytes | str) -> str:
    data = content.encode(errors="surrogatepass") if isinstance(content, str) else content
    return hashlib.blake2b(data, digest_size=8).hexdigest()


_encode = json.JSONEncoder(sort_keys=True, ensure_ascii=False).encode


def _whole(value: Any) -> Any:
    if type(value) is float:
        return int(value) if value.is_integer() and abs(value) < 2**63 else value
    if isinstance(value, list):
        return [_whole(item) for item in value]
    if isinstance(value, dict):
        return {key: _whole(item) for key, item in value.items()}
    return value
