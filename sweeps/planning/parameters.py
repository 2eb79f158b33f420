"""Checks each value against the function's signature, and settles how it is stored and sent."""

import operator
import typing
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from functools import partial, reduce
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from sweeps.code.fingerprint import pickled
from sweeps.code.program import Program, name_of
from sweeps.errors import SpecError, brief, refusal, suggestion
from sweeps.planning.attachments import Attachments
from sweeps.planning.signature import Signature
from sweeps.planning.spec import leaves
from sweeps.protocol import Data, FromFunction, StoredTrial
from sweeps.trial import RESERVED, Attached, Pickled
from sweeps.values import SCALARS, cell, json_text, plain

MAX_TYPED = 10_000  # values of one parameter whose exact form is kept for replay


class Value(NamedTuple):
    identity: str  # its share of a trial's hash; empty at the default
    cell: Any  # in its column
    given: Any  # as the function gets it
    sent: Any  # as it travels


Setting = dict[str, Value]

_ANYTHING: TypeAdapter[Any] = TypeAdapter(Any)


class Parameters:
    """A program's parameters. `fixed` are the names under the spec's `params`."""

    def __init__(
        self,
        program: Program,
        signature: Signature,
        attachments: Attachments,
        fixed: Collection[str] = (),
    ) -> None:
        self.program, self.attachments, self.fixed = program, attachments, fixed
        self.hints, defaults, self.supplied, self.open, self.options = signature
        self.versioned = self.options.revision is not None
        self.required = [name for name in self.hints if name not in defaults]
        self.names = [name for name in self.hints if name not in RESERVED]
        self.adapters: dict[str, TypeAdapter[Any] | None] = {}
        self.implied: dict[tuple[str, str], Value] = {}

        # A column cannot tell 1 from 1.0, or a tuple from a list, and no annotation does for these.
        self.typed: dict[str, dict[str, Any]] = defaultdict(dict)  # by name, then by JSON
        self.texts: set[str] = set()  # plain text values, which may name data files
        self.default_arguments = {name: defaults[name] for name in self.names if name in defaults}
        self.default_cells: dict[str, Any] = {}
        self.default_identities: dict[str, str] = {}
        for name, default in self.default_arguments.items():
            try:
                self.default_identities[name], self.default_cells[name] = self._stored(default)
            except TypeError:
                self.default_cells[name] = name_of(default)
            if isinstance(default, str | Path):
                self.texts.add(str(default))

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
        try:
            if adapter := self._adapter(name):
                value = adapter.validate_python(value)
            text, stored = self._stored(value)
        except ValidationError as error:
            where = key if key.endswith(name) else f"{key}: {name}"
            raise refusal(error, where, _field_names(hint)) from None
        except TypeError:
            return self._attached(name, *self.attachments.object(value, key))
        if not isinstance(value, int | float):
            self.texts.update(str(v) for v in leaves(value) if isinstance(v, str | Path))
        same = text == self.default_identities.get(name)
        if not adapter and type(value) is not str and len(self.typed[name]) < MAX_TYPED:
            self.typed[name].setdefault(text, value)
        sent = value if type(value) in SCALARS else Pickled(pickled(value, self.program.homes))
        return Value("" if same else f"{name}={text}", stored, value, sent)

    def arguments(self, setting: Setting) -> dict[str, Any]:
        """A setting as the function sees it."""
        return self.default_arguments | {name: value.given for name, value in setting.items()}

    def resolved(self, setting: Setting) -> Setting:
        """A spec's setting with what it implies: all that makes a trial's id and its arguments."""
        if not self.options.implied:
            return setting
        try:
            implied = self.options.implied({name: value.given for name, value in setting.items()})
        except ValueError as error:
            raise self._refusal(error, setting) from None
        return {name: self._implied(name, value) for name, value in implied.items()} | setting

    def _implied(self, name: str, value: Any) -> Value:
        if (key := (name, repr(value))) not in self.implied:
            self.implied[key] = self.accept(name, value, name)
        return self.implied[key]

    def _refusal(self, error: ValueError, setting: Setting) -> SpecError:
        varied = self.describe(setting)
        return SpecError(f"{error} (at {varied})" if varied else str(error))

    def cells(self, setting: Setting) -> dict[str, Any]:
        cells = self.default_cells.copy()
        for name, value in self.resolved(setting).items():
            cells[name] = value.cell
            if type(value.sent) is Attached:
                cells[f"{name}_digest"] = value.sent.digest
        return cells

    def describe(self, setting: Setting, **more: Any) -> str:
        """What tells a setting from the others, for messages."""
        varied = {name: value.cell for name, value in setting.items() if name not in self.fixed}
        return ", ".join(f"{name}={brief(value)}" for name, value in (varied | more).items())

    def check(self, setting: Setting) -> int:
        """Let the experiment refuse a setting. Returns its number of shards."""
        check, shards = self.options.check, self.options.shards
        if not (check or shards):
            return 1
        arguments = self.arguments(self.resolved(setting))
        try:
            if check:
                check(arguments)
            return shards(arguments) if shards else 1
        except ValueError as error:
            raise self._refusal(error, setting) from None

    def takes_only_integers(self, name: str, example: int) -> bool:
        return type(self.accept(name, float(example), name).given) is int

    def was_set(self, name: str, stored: Any) -> bool:
        """Whether a stored row's value, with JSON decoded, came from the spec."""
        if name in self.default_cells:
            return cell(stored) != self.default_cells[name]
        if name in self.required:
            return True
        return self.open and stored is not None

    def _admit(self, name: str, value: Any, key: str) -> None:
        if name in RESERVED or name in self.supplied:
            advice = {"seed": "set `seed` or `repeats` at the top of the spec"}.get(
                name, "rename it"
            )
            raise SpecError(f"{key} = {brief(value)}: the name {name!r} is reserved; {advice}")
        if not self.open:
            raise SpecError(
                f"{key} = {brief(value)}: {self.program.name} has no parameter {name!r}; "
                + suggestion(name, self.names)
            )
        self.names.append(name)

    def _adapter(self, name: str) -> TypeAdapter[Any] | None:
        if name not in self.adapters:
            self.adapters[name] = None
            if self.hints.get(name) not in (None, Any):
                with suppress(PydanticUserError):  # a class that pydantic cannot check
                    self.adapters[name] = TypeAdapter(_without_functions(self.hints[name]))
        return self.adapters[name]

    def _attached(self, name: str, mark: str, shown: str) -> Value:
        if f"{name}_digest" not in self.names:
            self.names.insert(self.names.index(name) + 1, f"{name}_digest")
        return Value(f"{name}=#{mark}", shown, self.attachments.originals[mark], Attached(mark))

    def _stored(self, value: Any) -> tuple[str, Any]:
        """Identity and cell."""
        if type(value) in SCALARS:
            return json_text(value), cell(value)
        with suppress(TypeError):
            return json_text(whole := plain(value)), cell(whole)
        dump = partial(_ANYTHING.dump_python, value, mode="json", by_alias=True)
        try:
            whole = dump()
        except ValueError as error:
            raise TypeError(error) from None
        if self.versioned:  # without a model's defaults, so that new fields orphan nothing
            return json_text(dump(exclude_defaults=True)), cell(whole)
        return type(value).__name__ + json_text(whole), cell(whole)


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


def _field_names(hint: Any, depth: int = 0) -> list[str]:
    """The keys of every model within an annotation, for suggestions."""
    fields = getattr(hint, "model_fields", {})
    inner = [*typing.get_args(hint), *(field.annotation for field in fields.values())]
    own = [field.alias or name for name, field in fields.items()]
    return own + [name for part in inner if depth < 8 for name in _field_names(part, depth + 1)]
