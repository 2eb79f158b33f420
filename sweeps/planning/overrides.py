"""`--set KEY=VALUE`: a dot in the key is a level of the spec, or part of a parameter's name."""

from collections.abc import Mapping
from typing import Any

from sweeps.errors import SpecError, brief
from sweeps.planning.grid import Range

# Where the keys are parameters.
PARAMETERS = (("params",), ("grid",), ("search", "space"), ("search", "average"))


def with_value(spec: Any, key: str, value: Any) -> Any:
    """A copy of a spec with one value replaced or added."""

    def changed(holder: Any, path: tuple[str, ...], rest: list[str]) -> Any:
        if not rest:
            return value
        if isinstance(holder, list) and rest[0].isdecimal() and int(rest[0]) < len(holder):
            at = int(rest[0])
            return [*holder[:at], changed(holder[at], (*path, "#"), rest[1:]), *holder[at + 1 :]]
        if not isinstance(holder, Mapping | None):
            raise SpecError(f"--set {key}: {brief(holder)} has no entry {rest[0]!r}")
        holder = holder or {}
        length = _name_length(holder, path, rest)
        name = ".".join(rest[:length])
        return {**holder, name: changed(holder.get(name), (*path, name), rest[length:])}

    return changed(spec, (), key.split("."))


def _name_length(holder: Mapping[str, Any], path: tuple[str, ...], parts: list[str]) -> int:
    """How many of the parts make the next key."""
    is_axis = path[:1] in (("grid",), ("search",))
    of_parameters = path in PARAMETERS or (is_axis and path[-1] == "#")
    of_range = is_axis and parts[-1] in (*Range.model_fields, "value") and len(parts) > 1
    for length in range(len(parts), 0, -1):
        name = ".".join(parts[:length])
        if name in holder:
            inner = holder[name]
            is_entry = isinstance(inner, list) and length < len(parts) and parts[length].isdecimal()
            is_mapping = isinstance(inner, Mapping) and (of_range or not is_axis)
            if length == len(parts) or not of_parameters or is_entry or is_mapping:
                return length
    if of_parameters:
        return len(parts) - of_range
    return len(parts) if path in (("metrics",), ("runtime_env", "env_vars")) else 1
