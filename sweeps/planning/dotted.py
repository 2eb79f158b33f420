"""An argument whose fields a spec sets by dotted names, each of which has its own column."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from sweeps.code.program import name_of
from sweeps.planning import nesting
from sweeps.planning.nesting import Keys
from sweeps.planning.setting import Setting, Value
from sweeps.planning.spelling import Spelling, spell
from sweeps.trial import Attached

MAX_REMEMBERED = 10_000


class DottedArgument:
    """Its identity is that of the whole value, so every way to write a setting is one trial."""

    def __init__(
        self,
        name: str,
        hint: Any,
        default: Any,
        versioned: bool,
        make: Callable[[str, Any, Spelling], Value],
    ) -> None:
        """`make` gives the `Value` of a parameter."""
        self.name, self.hint, self.default = name, hint, default
        self.versioned, self.make = versioned, make
        self.fields: dict[str, Keys] = {}  # by dotted name
        self.remembered: dict[tuple[Any, ...], Value] = {}

    def add(self, dotted: str) -> Any:
        """Returns the field's annotation."""
        keys = tuple(dotted.split(".")[1:])
        hint = nesting.hint_at(self.hint, self.default, keys, self.name)
        self.fields[dotted] = keys
        return hint

    def put_together(self, setting: Setting) -> Setting:
        """The setting with this argument whole, in place of its fields."""
        parts = {keys: setting[name] for name, keys in self.fields.items() if name in setting}
        if self.name in setting:
            parts[()] = setting[self.name]
        if not parts or (list(parts) == [()] and parts[()].digest):
            return setting
        key = tuple((keys, part.identity) for keys, part in parts.items())
        if key not in self.remembered:
            if len(self.remembered) >= MAX_REMEMBERED:
                self.remembered.clear()
            self.remembered[key] = self._whole(parts)
        others = {name: value for name, value in setting.items() if name not in self.fields}
        return others | {self.name: self.remembered[key]}

    def cells(self, given: Any) -> dict[str, Any]:
        """The dotted columns of a value of this argument."""
        cells = dict.fromkeys(self.fields)
        for name, keys in self.fields.items():
            with suppress(TypeError):
                cells[name] = spell(nesting.value_at(given, keys), None, False).cell
        return cells

    def of_row(self, base: Any, setting: Setting, objects: Mapping[str, Any]) -> Any:
        """From a stored row, which has every dotted column, whether or not its spec set that."""
        unset = self.cells(base)
        values = {
            n: setting[n].given for n in unset if n in setting and setting[n].cell != unset[n]
        }
        values |= {name: objects[name] for name in unset if name in objects}
        changes = {self.fields[name]: value for name, value in values.items()}
        return nesting.merged(base, self.hint, changes, self.name) if changes else base

    def _whole(self, parts: dict[Keys, Value]) -> Value:
        changes = {keys: part.given for keys, part in parts.items()}
        value = nesting.merged(self.default, self.hint, changes, self.name)
        if not any(type(part.sent) is Attached for part in parts.values()):
            with suppress(TypeError):
                return self.make(self.name, value, spell(value, self.hint, self.versioned))
        text = " ".join(sorted(part.identity for part in parts.values()))
        return self.make(self.name, value, Spelling(text, name_of(value)))
