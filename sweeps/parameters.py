"""Checks each value against the function's signature, and settles how it is stored and sent."""

import inspect
import pickle
import typing
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from sweeps.errors import SpecError, brief, refusal, suggestion
from sweeps.fingerprint import Fingerprint
from sweeps.program import name_of, options_of
from sweeps.protocol import Data, Options, StoredTrial
from sweeps.sources import Sources
from sweeps.spec import Origin, leaves
from sweeps.trial import RESERVED, Attached
from sweeps.values import SCALARS, cell, digest, json_text, plain

MAX_DATA_BYTES = 2**32


class Value(NamedTuple):
    identity: str  # its share of a trial's hash; empty at the default
    cell: Any  # in its column
    given: Any  # sent to the worker


Setting = dict[str, Value]


class Parameters:
    def __init__(self, function: Callable[..., Any], origin: Origin) -> None:
        self.origin = origin
        self.function_name = name_of(function)
        signature = inspect.signature(function).parameters.values()
        named = {
            p.name: p for p in signature if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
        }
        self.open = any(p.kind is p.VAR_KEYWORD for p in signature)

        options = options_of(function)
        offered = {"seed": True, "keep": options != Options(), "shard": options.shards}
        self.supplied = tuple(name for name, offer in offered.items() if offer and name in named)
        own = {name: p for name, p in named.items() if name not in self.supplied}
        self.required = [name for name, p in own.items() if p.default is p.empty]
        self.names = [name for name in own if name not in RESERVED]
        self.hints = {name: _hint(function, p.annotation) for name, p in own.items()}
        self.adapters: dict[str, TypeAdapter[Any] | None] = {}

        self.attachments: dict[str, Any] = {}  # by digest: what workers receive
        self.contents: dict[str, bytes] = {}  # by file name: what the results keep, for replay
        self.read = dict(origin.read)  # data files and stored trials, by what named them
        self.texts: set[str] = set()  # plain text values, which may name data files
        self.default_arguments = {n: own[n].default for n in self.names if n not in self.required}
        self.default_cells: dict[str, Any] = {}
        self.default_identities: dict[str, str] = {}
        for name, default in self.default_arguments.items():
            try:
                self.default_identities[name], self.default_cells[name] = _stored(default)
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
            return self._data(name, value, key)
        if value is not None and StoredTrial in kinds:
            return self._stored_trial(name, value, key)
        if getattr(value, "ndim", None) == 0:
            value = value.tolist()
        if not isinstance(value, SCALARS) and _holds_objects(value) and not self._adapter(name):
            return self._object(name, value, key, lambda _: value)
        try:
            if adapter := self._adapter(name):
                value = adapter.validate_python(value)
            text, stored = _stored(value)
        except ValidationError as error:
            where = key if key.endswith(name) else f"{key}: {name}"
            raise refusal(error, where, _field_names(hint)) from None
        except TypeError:
            return self._object(name, value, key, lambda _: value)
        if not isinstance(value, int | float):
            self.texts.update(str(v) for v in leaves(value) if isinstance(v, str | Path))
        same = text == self.default_identities.get(name)
        return Value("" if same else f"{name}={text}", stored, value)

    def arguments(self, setting: Setting) -> dict[str, Any]:
        """A setting as the function sees it."""
        return self.default_arguments | {
            name: self.attachments[given.digest] if isinstance(given, Attached) else given
            for name, (_, _, given) in setting.items()
        }

    def cells(self, setting: Setting) -> dict[str, Any]:
        cells = self.default_cells.copy()
        for name, value in setting.items():
            cells[name] = value.cell
            if type(value.given) is Attached:
                cells[f"{name}_digest"] = value.given.digest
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
                f"{key} = {brief(value)}: {self.function_name} has no parameter {name!r}; "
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

    def _data(self, name: str, value: Any, key: str) -> Value:
        if not isinstance(value, str | Path):
            return self._object(name, value, key, lambda mark: Data(mark, name, value))
        if (text := str(value)) not in self.read:
            try:
                if (path := self.origin.path(text)).stat().st_size > MAX_DATA_BYTES:
                    raise SpecError(f"{key} = {text!r}: over {MAX_DATA_BYTES >> 30} GB")
                self.read[text] = Data(digest(content := path.read_bytes()), text, content)
            except OSError as error:
                raise SpecError(f"{key} = {text!r}: {error.strerror}: {path}") from None
        data = self.read[text]
        self.contents[data.digest] = data.content
        return self._attach(name, data.digest, text, data)

    def _object(self, name: str, value: Any, key: str, wrap: Callable[[str], Any]) -> Value:
        fingerprint = Fingerprint(Sources([]))
        try:
            mark = fingerprint.of(value)
            self.contents[f"{mark}.pickle"] = fingerprint.pickle(wrap(mark))
        except (TypeError, pickle.PicklingError) as error:
            raise SpecError(
                f"{key} = {brief(value)}: cannot be sent to a worker: {error}"
            ) from None
        return self._attach(
            name, mark, name_of(value), pickle.loads(self.contents[f"{mark}.pickle"])
        )

    def _stored_trial(self, name: str, value: Any, key: str) -> Value:
        from sweeps.replaying import stored

        if not isinstance(value, Mapping) or set(value) != {"results", "trial"}:
            raise SpecError(f"{key} = {brief(value)}: write {{results: DIR, trial: ID}}")
        if not isinstance(value["trial"], str):
            raise SpecError(f"{key}.trial = {value['trial']!r}: put the id in quotes")
        if (text := f"{value['results']}#{value['trial']}") not in self.read:
            self.read[text] = stored(self.origin.path(str(value["results"])), value["trial"])
        trial = self.read[text]
        place = {"results": str(value["results"]), "trial": trial.trial}
        return self._attach(name, digest(trial.trial + trial.revision), cell(place), trial)

    def _attach(self, name: str, mark: str, shown: str, attachment: Any) -> Value:
        self.attachments[mark] = attachment
        if f"{name}_digest" not in self.names:
            self.names.insert(self.names.index(name) + 1, f"{name}_digest")
        return Value(f"{name}=#{mark}", shown, Attached(mark))


def _stored(value: Any) -> tuple[str, Any]:
    """Identity and cell. A model's identity leaves out defaults, so new fields orphan nothing."""
    if type(value) in SCALARS:
        return json_text(value), cell(value)
    try:
        essential = whole = plain(value)
    except TypeError:
        try:
            essential = _ANYTHING.dump_python(
                value, mode="json", by_alias=True, exclude_defaults=True
            )
            whole = _ANYTHING.dump_python(value, mode="json", by_alias=True)
        except ValueError as error:
            raise TypeError(error) from None
    return json_text(essential), cell(whole)


_ANYTHING: TypeAdapter[Any] = TypeAdapter(Any)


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
        return eval(annotation, getattr(inspect.unwrap(function), "__globals__", {}))
    except Exception:  # meant for a type checker alone
        return None


def _field_names(hint: Any, depth: int = 0) -> list[str]:
    """The keys of every model within an annotation, for suggestions."""
    fields = getattr(hint, "model_fields", {})
    inner = [*typing.get_args(hint), *(field.annotation for field in fields.values())]
    own = [field.alias or name for name, field in fields.items()]
    return own + [name for part in inner if depth < 8 for name in _field_names(part, depth + 1)]
