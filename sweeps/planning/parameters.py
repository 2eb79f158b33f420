"""Checks each value against the function's signature, and settles how it is stored and sent."""

import inspect
import typing
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from sweeps.code.fingerprint import pickled
from sweeps.code.program import Program, bare, name_of, options_of
from sweeps.errors import SpecError, brief, refusal, suggestion
from sweeps.planning.attachments import Attachments
from sweeps.planning.spec import Origin, leaves
from sweeps.protocol import Data, Options, StoredTrial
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
    def __init__(self, function: Callable[..., Any], program: Program, origin: Origin) -> None:
        self.program, self.attachments = program, Attachments(program, origin)
        signature = inspect.signature(function).parameters.values()
        named = {
            p.name: p for p in signature if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
        }
        self.open = any(p.kind is p.VAR_KEYWORD for p in signature)

        options = options_of(function)
        self.versioned = options.revision is not None
        offered = {"seed": True, "keep": options != Options(), "shard": options.shards}
        self.supplied = tuple(name for name, offer in offered.items() if offer and name in named)
        own = {name: p for name, p in named.items() if name not in self.supplied}
        self.required = [name for name, p in own.items() if p.default is p.empty]
        self.names = [name for name in own if name not in RESERVED]
        self.hints = {name: _hint(function, p.annotation) for name, p in own.items()}
        self.adapters: dict[str, TypeAdapter[Any] | None] = {}

        # A column cannot tell 1 from 1.0, or a tuple from a list, and no annotation does for these.
        self.typed: dict[str, dict[str, Any]] = defaultdict(dict)  # by name, then by JSON
        self.texts: set[str] = set()  # plain text values, which may name data files
        self.default_arguments = {n: own[n].default for n in self.names if n not in self.required}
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

    def cells(self, setting: Setting) -> dict[str, Any]:
        cells = self.default_cells.copy()
        for name, value in setting.items():
            cells[name] = value.cell
            if type(value.sent) is Attached:
                cells[f"{name}_digest"] = value.sent.digest
        return cells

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
                    self.adapters[name] = TypeAdapter(self.hints[name])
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


def _holds_objects(value: Any) -> bool:
    return not all(
        isinstance(leaf, (*SCALARS, Path)) or getattr(leaf, "ndim", 1) == 0
        for leaf in leaves(value)
    )


def _hint(function: Callable[..., Any], annotation: Any) -> Any:
    if annotation is inspect.Parameter.empty:
        return None
    if not isinstance(annotation, str):
        return annotation
    try:
        return eval(annotation, getattr(inspect.unwrap(bare(function)), "__globals__", {}))
    except Exception:  # meant for a type checker alone
        return None


def _field_names(hint: Any, depth: int = 0) -> list[str]:
    """The keys of every model within an annotation, for suggestions."""
    fields = getattr(hint, "model_fields", {})
    inner = [*typing.get_args(hint), *(field.annotation for field in fields.values())]
    own = [field.alias or name for name, field in fields.items()]
    return own + [name for part in inner if depth < 8 for name in _field_names(part, depth + 1)]
