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
from typing import Any

from pydantic import TypeAdapter, ValidationError

from sweeps.code.fingerprint import pickled
from sweeps.code.program import Program, name_of
from sweeps.errors import SpecError, brief, refusal, suggestion
from sweeps.planning import nesting
from sweeps.planning.attachments import Attachments
from sweeps.planning.dotted import DottedArgument
from sweeps.planning.records import adapter_for
from sweeps.planning.setting import Setting, Value
from sweeps.planning.signature import Signature
from sweeps.planning.spec import leaves
from sweeps.planning.spelling import Spelling, are_equal, spell
from sweeps.protocol import Data, FromFunction, StoredTrial
from sweeps.trial import RESERVED, Attached, Pickled
from sweeps.values import SCALARS, JsonText, cell

MAX_TYPED = 10_000  # values of one parameter whose exact form is kept for replay
EXACT_FLOATS = 2**53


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
        self.versioned = self.options.revision is not None
        self.dotted: dict[str, DottedArgument] = {}
        self.adapters: dict[str, TypeAdapter[Any] | None] = {}
        self.implied: dict[tuple[str, str], Value] = {}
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
                facts = self.hints.get(argument), self.default_arguments.get(argument)
                new = DottedArgument(argument, *facts, self.versioned, self._value)
                self.hints[name] = self.dotted.setdefault(argument, new).add(name)
                self.names.append(name)

    def follow_stored(self, names: Collection[str]) -> None:
        """The same for a folder's columns, whose fields may have gone since."""
        for name in names:
            with suppress(SpecError):
                self.follow([name, *(each for each in names if name.startswith(f"{each}."))])

    def resolved(self, setting: Setting) -> Setting:
        """With what it implies, and with dotted fields put into their arguments."""
        if not (self.options.implied or self.dotted):
            return setting
        try:
            whole = setting
            for argument in self.dotted.values():
                whole = argument.put_together(whole)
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
        for name, argument in self.dotted.items():
            if argument.fields.keys() & arguments.keys():
                arguments[name] = argument.of_row(arguments.get(name), setting, objects)
                arguments = {k: v for k, v in arguments.items() if k not in argument.fields}
        return arguments

    def cells(self, setting: Setting) -> dict[str, Any]:
        """A trial's parameter columns. An argument's own holds it without the dotted fields."""
        cells, whole = self.default_cells.copy(), self.resolved(setting)
        for name, argument in self.dotted.items():
            cells.setdefault(name, None)
            cells |= argument.cells(whole[name].given if name in whole else argument.default)
        if self.dotted:
            whole = {k: v for k, v in whole.items() if k not in self.dotted} | setting
        for name, value in whole.items():
            cells[name] = value.cell
            if value.digest:
                cells[f"{name}_digest"] = value.digest
        return cells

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
        if stored is None and name in self.dotted:
            return False
        if name.partition(".")[0] in self.dotted:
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
            if name in self.dotted and any(each["type"] == "missing" for each in error.errors()):
                return value  # dotted names may supply the rest
            where = key if key.endswith(name) else f"{key}: {name}"
            raise refusal(error, where, nesting.field_names(self.hints[name])) from None

    def _spell(self, name: str, value: Any) -> Spelling:
        return spell(value, self.hints.get(name), self.versioned)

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
