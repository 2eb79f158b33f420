"""Checks each value against the function's signature, and settles how it is stored and sent."""

import json
import operator
import re
import typing
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from sweeps.code.fingerprint import pickled
from sweeps.code.program import Program, name_of
from sweeps.errors import SpecError, brief, refusal, suggestion
from sweeps.planning import nesting
from sweeps.planning.attachments import Attachments
from sweeps.planning.records import adapter_for
from sweeps.planning.signature import Signature
from sweeps.planning.spec import leaves
from sweeps.planning.spelling import Spelling, are_equal, spell
from sweeps.protocol import Data, FromFunction, StoredTrial
from sweeps.trial import RESERVED, Attached, Pickled
from sweeps.values import SCALARS, JsonText, cell

MAX_TYPED = 10_000  # values of one parameter whose exact form is kept for replay
MAX_MERGED = 10_000  # arguments with dotted fields that are remembered
EXACT_FLOATS = 2**53


class Value(NamedTuple):
    """One parameter's value in a setting."""

    identity: str  # its share of a trial's hash; empty at the default
    cell: Any  # in its column
    given: Any  # as the function gets it
    sent: Any  # as it travels
    digest: str | None = None  # in its `_digest` column, if the cell does not tell it


Setting = dict[str, Value]


class Parameters:
    """A program's parameters. `fixed` are the names under the spec's `params`.

    A setting holds what a spec names. `resolved` makes the function's arguments of it.
    """

    def __init__(
        self,
        program: Program,
        signature: Signature,
        attachments: Attachments,
        fixed: Collection[str] = (),
    ) -> None:
        self.program, self.attachments, self.fixed = program, attachments, fixed
        hints, defaults, self.supplied, self.open, self.options = signature
        self.hints = hints.copy()
        self.required = [name for name in hints if name not in defaults]
        self.names = [name for name in hints if name not in RESERVED]
        self.fields: dict[str, dict[str, nesting.Keys]] = {}  # by argument, then by dotted name
        self.adapters: dict[str, TypeAdapter[Any] | None] = {}
        self.implied: dict[tuple[str, str], Value] = {}
        self.merged: dict[tuple[Any, ...], Value] = {}
        self.spelt: dict[tuple[str, str], Any] = {}  # a value for each name and text

        # A column cannot tell 1 from 1.0, or a tuple from a list, and no annotation does for these.
        self.typed: dict[str, dict[str, Any]] = defaultdict(dict)  # by name, then by JSON
        self.texts: set[str] = set()  # plain text values, which may name data files
        self.default_arguments = {name: defaults[name] for name in self.names if name in defaults}
        self.default_cells: dict[str, Any] = {}
        self.default_identities: dict[str, str] = {}
        for name, default in self.default_arguments.items():
            try:
                spelling = self._spell(name, default)
                self.default_identities[name], self.default_cells[name] = spelling[:2]
            except TypeError:
                self.default_cells[name] = name_of(default)
            self._note_texts(
                default if isinstance(default, str | Path) else self.default_cells[name]
            )

    def accept(self, name: str, value: Any, key: str) -> Value:
        """`key` is where the spec sets it, for messages."""
        if name not in self.names:
            self._admit(name, value, key)
        kinds = (hint := self.hints.get(name), *typing.get_args(hint))
        loader = next((kind for kind in kinds if isinstance(kind, FromFunction)), None)
        if loader and (callable(value) or (isinstance(value, str) and ":" in value)):
            return self._attached(name, *self.attachments.function(value, loader.convert, key))
        if value is not None and Data in kinds:
            return self._attached(name, *self.attachments.data(name, value, key))
        if value is not None and StoredTrial in kinds:
            return self._attached(name, *self.attachments.stored_trial(value, key))
        if getattr(value, "ndim", None) == 0:
            value = value.tolist()
        if not isinstance(value, SCALARS) and _holds_objects(value) and not self._adapter(name):
            return self._attached(name, *self.attachments.object(value, key))
        checked = self._checked(name, value, key)
        try:
            spelling = self._spell(name, checked)
        except TypeError:
            return self._attached(name, *self.attachments.object(checked, key))
        if not isinstance(checked, int | float):
            self._note_texts(spelling.cell, key)
            self._refuse_collision(name, spelling.text, checked, key)
        elif type(value) in (int, float) and abs(value) >= EXACT_FLOATS:
            self._refuse_collision(name, spelling.text, value, key)
        if not self._adapter(name) and type(value) is not str and len(self.typed[name]) < MAX_TYPED:
            self.typed[name].setdefault(spelling.text, checked)
        accepted = self._value(name, checked, spelling)
        if spelling.is_clear or not accepted.identity:
            return accepted
        mark = self._add_digest(name, self.attachments.keep(spelling.text, accepted.sent.content))
        return accepted._replace(cell=repr(checked), digest=mark)

    def follow(self, names: Collection[str]) -> None:
        """Give a column to each of these that is a field of an argument, as `net.hidden` is."""
        for name in names:
            argument, *keys = name.split(".")
            known = argument in self.hints or (self.open and argument in names)
            if keys and known and name not in self.names and not name.endswith("_digest"):
                hint, default = self.hints.get(argument), self.default_arguments.get(argument)
                self.hints[name] = nesting.hint_at(hint, default, tuple(keys), argument)
                self.fields.setdefault(argument, {})[name] = tuple(keys)
                self.names.append(name)

    def follow_stored(self, names: Collection[str]) -> None:
        """The same for a folder's columns, whose fields may have gone since."""
        for name in names:
            with suppress(SpecError):
                self.follow([name, *(each for each in names if name.startswith(f"{each}."))])

    def resolved(self, setting: Setting) -> Setting:
        """With what it implies, and with dotted fields put into their arguments."""
        if not (self.options.implied or self.fields):
            return setting
        try:
            whole = self._nested(setting)
            if not self.options.implied:
                return whole
            implied = self.options.implied({name: value.given for name, value in whole.items()})
        except ValueError as error:
            raise self._refusal(error, setting) from None
        return {name: self._implied(name, value) for name, value in implied.items()} | whole

    def arguments(self, setting: Setting, objects: Mapping[str, Any] = {}) -> dict[str, Any]:
        """What the function gets for a resolved setting, or a stored row with its `objects`."""
        arguments = self.default_arguments | {name: value.given for name, value in setting.items()}
        arguments |= objects
        for argument, fields in self.fields.items():
            base, changes = arguments.get(argument), {}
            for name, keys in fields.items():
                value = arguments.pop(name, None)
                differs = name in setting and setting[name].cell != self._field_cell(
                    name, base, keys
                )
                if differs or name in objects:
                    changes[keys] = value
            if changes:
                arguments[argument] = nesting.merged(
                    base, self.hints.get(argument), changes, argument
                )
        return arguments

    def cells(self, setting: Setting) -> dict[str, Any]:
        """A trial's parameter columns. An argument's own holds it without the dotted fields."""
        cells, whole = self.default_cells.copy(), self.resolved(setting)
        for argument in self.fields:
            given = (
                whole[argument].given if argument in whole else self.default_arguments.get(argument)
            )
            cells = {argument: None} | cells | self.field_cells(argument, given)
            whole = {name: value for name, value in whole.items() if name != argument}
        for name, value in (setting if whole is setting else whole | setting).items():
            cells[name] = value.cell
            if value.digest:
                cells[f"{name}_digest"] = value.digest
        return cells

    def field_cells(self, argument: str, given: Any) -> dict[str, Any]:
        return {
            name: self._field_cell(name, given, keys)
            for name, keys in self.fields[argument].items()
        }

    def describe(self, setting: Setting, **more: Any) -> str:
        """What tells a setting from the others, for messages."""
        varied = {name: value.cell for name, value in setting.items() if name not in self.fixed}
        return ", ".join(f"{name}={brief(value)}" for name, value in (varied | more).items())

    def check(self, setting: Setting) -> int:
        """Let the experiment refuse a setting. Returns its number of shards."""
        check, shards, whole = self.options.check, self.options.shards, self.resolved(setting)
        if not (check or shards):
            return 1
        arguments = self.arguments(whole)
        try:
            if check:
                check(arguments)
            return shards(arguments) if shards else 1
        except ValueError as error:
            raise self._refusal(error, setting) from None

    def takes_only_integers(self, name: str, example: int) -> bool:
        return type(self.accept(name, float(example), name).given) is int

    def was_set(self, name: str, stored: Any) -> bool:
        """Whether a stored row's value, with JSON decoded, may have come from the spec."""
        if name in self.default_cells:
            return cell(stored) != self.default_cells[name]
        if stored is None and name in self.fields:
            return False
        if name.partition(".")[0] in self.fields:
            with suppress(SpecError):
                return self._checked(name, stored, name) is None or stored is not None
            return False
        return name in self.required or (self.open and stored is not None)

    def _admit(self, name: str, value: Any, key: str) -> None:
        if name in RESERVED or name in self.supplied:
            advice = (
                "set `seed` or `repeats` at the top of the spec" if name == "seed" else "rename it"
            )
            raise SpecError(f"{key} = {brief(value)}: the name {name!r} is reserved; {advice}")
        self.follow([name, *self.fixed])
        if name in self.names:
            return
        if not self.open:
            lacks = f"placeholder {{{name}}}" if self.program.command else f"parameter {name!r}"
            near = suggestion(
                name.partition(".")[0] if not self.program.command else name, self.names
            )
            raise SpecError(f"{key} = {brief(value)}: {self.program.name} has no {lacks}; {near}")
        self.names.append(name)

    def _adapter(self, name: str) -> TypeAdapter[Any] | None:
        if name not in self.adapters:
            self.adapters[name] = adapter_for(_without_functions(self.hints.get(name)))
        return self.adapters[name]

    def _checked(self, name: str, value: Any, key: str) -> Any:
        adapter = self._adapter(name)
        try:
            return adapter.validate_python(value) if adapter else value
        except ValidationError as error:
            if name in self.fields and any(each["type"] == "missing" for each in error.errors()):
                return value  # dotted names may supply the rest
            where = key if key.endswith(name) else f"{key}: {name}"
            raise refusal(error, where, nesting.field_names(self.hints[name])) from None

    def _spell(self, name: str, value: Any) -> Spelling:
        return spell(value, self.hints.get(name), self.options.revision is not None)

    def _value(self, name: str, value: Any, spelling: Spelling) -> Value:
        identity = (
            "" if spelling.text == self.default_identities.get(name) else f"{name}={spelling.text}"
        )
        sent = value if type(value) in SCALARS else Pickled(pickled(value, self.program.homes))
        return Value(identity, spelling.cell, value, sent)

    def _attached(self, name: str, mark: str, shown: str) -> Value:
        original = self.attachments.originals[self._add_digest(name, mark)]
        return Value(f"{name}=#{mark}", shown, original, Attached(mark), mark)

    def _add_digest(self, name: str, mark: str) -> str:
        if f"{name}_digest" not in self.names:
            self.names.insert(self.names.index(name) + 1, f"{name}_digest")
        return mark

    def _note_texts(self, shown: Any, key: str = "") -> None:
        shown = json.loads(shown) if type(shown) is JsonText else shown
        texts = [str(leaf) for leaf in leaves(shown) if isinstance(leaf, str | Path)]
        if key and (broken := [text for text in texts if re.search("[\ud800-\udfff]", text)]):
            raise SpecError(f"{key} = {broken[0]!a}: that is not valid Unicode")
        self.texts.update(texts)

    def _refuse_collision(self, name: str, text: str, value: Any, key: str) -> None:
        if not are_equal(other := self.spelt.setdefault((name, text), value), value):
            raise SpecError(
                f"{key}: {brief(other)} and {brief(value)} differ, but would be stored as one "
                "trial. Keep one of them, or tell them apart by another parameter's value."
            )

    def _nested(self, setting: Setting) -> Setting:
        whole = setting.copy()
        for argument, fields in self.fields.items():
            parts = {keys: whole.pop(name) for name, keys in fields.items() if name in setting}
            if argument in setting:
                parts[()] = setting[argument]
            if parts:
                key = (argument, *((keys, part.identity) for keys, part in parts.items()))
                if key not in self.merged:
                    if len(self.merged) >= MAX_MERGED:
                        self.merged.clear()
                    self.merged[key] = self._merge(argument, parts)
                whole[argument] = self.merged[key]
        return whole

    def _merge(self, argument: str, parts: dict[nesting.Keys, Value]) -> Value:
        if list(parts) == [()] and parts[()].digest:
            return parts[()]
        changes = {keys: part.given for keys, part in parts.items()}
        default, hint = self.default_arguments.get(argument), self.hints.get(argument)
        value = nesting.merged(default, hint, changes, argument)
        if not any(type(part.sent) is Attached for part in parts.values()):
            with suppress(TypeError):
                return self._value(argument, value, self._spell(argument, value))
        text = " ".join(sorted(part.identity for part in parts.values()))
        return self._value(argument, value, Spelling(text, name_of(value)))

    def _field_cell(self, name: str, argument: Any, keys: nesting.Keys) -> Any:
        try:
            return self._spell(name, nesting.value_at(argument, keys)).cell
        except TypeError:
            return None

    def _implied(self, name: str, value: Any) -> Value:
        if (key := (name, repr(value))) not in self.implied:
            self.implied[key] = self.accept(name, value, name)
        return self.implied[key]

    def _refusal(self, error: ValueError, setting: Setting) -> SpecError:
        varied = self.describe(setting)
        return SpecError(f"{error} (at {varied})" if varied else str(error))


def text_of(setting: Setting) -> str:
    """A setting's share of its trials' ids."""
    return "\n".join(sorted([value[0] for value in setting.values() if value[0]]))


def _without_functions(hint: Any) -> Any:
    """What else a parameter that may name a function takes."""
    if not any(isinstance(part, FromFunction) for part in typing.get_args(hint)):
        return hint
    others = [kind for kind in typing.get_args(hint.__origin__) if kind is not Data]
    return reduce(operator.or_, others) if others else hint


def _holds_objects(value: Any) -> bool:
    return not all(
        isinstance(leaf, (*SCALARS, Path)) or getattr(leaf, "ndim", 1) == 0
        for leaf in leaves(value)
    )
