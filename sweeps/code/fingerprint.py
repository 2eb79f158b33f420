"""What a live function or object depends on, for one given in a script or a notebook.

Its file would be the wrong thing to hash: that also holds the spec, which may change freely. So
would its pickle, which differs between equal objects and between processes.
"""

import dataclasses
import io
import pkgutil
import re
import sys
import typing
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from types import CodeType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from sweeps.code import bytecode
from sweeps.code.sources import Sources, is_local
from sweeps.values import SCALARS, digest

_CACHED: Any = type(lru_cache(len))


class Fingerprint:
    """Walks bytecode, constants, closures, the globals that they name, and objects' contents."""

    def __init__(self, sources: Sources, by_name: Container[str] = ()) -> None:
        """The functions and classes of the modules `by_name` count by their names alone."""
        self.sources, self.by_name = sources, by_name
        self.met_code = False
        self.homes: set[str] = set()  # local modules whose functions or classes were met
        self.seen: dict[int, tuple[Any, str]] = {}

    def of(self, thing: Any) -> str:
        """Raises TypeError for what could not be pickled."""
        if type(thing) in SCALARS:
            if isinstance(thing, str):
                self.sources.texts.add(thing)
            return repr(thing)
        if id(thing) not in self.seen:
            self.seen[id(thing)] = thing, f"cycle {getattr(thing, '__qualname__', '')}"
            self.seen[id(thing)] = thing, digest(" ".join(self._parts(thing)))
        return self.seen[id(thing)][1]

    def _parts(self, thing: Any) -> Iterator[str]:
        yield type(thing).__name__
        if isinstance(thing, bytes | bytearray):
            yield digest(bytes(thing))
        elif isinstance(thing, ModuleType):
            self.sources.add_import(thing.__name__)
            self.met_code = True
            yield thing.__name__
        elif isinstance(thing, CodeType):
            yield from self._code(thing)
        elif isinstance(thing, FunctionType):
            yield from self._function(thing)
        elif isinstance(thing, type):
            yield from self._class(thing)
        else:
            yield from self._contents(thing)

    def _code(self, code: CodeType) -> Iterator[str]:
        yield from (f"{code.co_argcount} {code.co_kwonlyargcount}", *code.co_varnames)
        for operation, *arguments in bytecode.steps(code):
            constant = operation in bytecode.CONSTANT
            yield f"{operation} {self.of(arguments[0]) if constant else arguments}"

    def _contents(self, thing: Any) -> Iterable[str]:
        if isinstance(thing, set | frozenset):
            return sorted(map(self.of, thing))
        parts: Iterable[Any]
        if type(thing) in (list, tuple):
            parts = thing
        elif type(thing) is dict:
            parts = thing.items()
        elif isinstance(thing, property | cached_property):
            parts = [getattr(thing, "fget", None) or thing.func]  # type: ignore[union-attr]
            parts += self._attributes(thing)
        elif isinstance(thing, staticmethod | classmethod):
            parts = [thing.__func__]
        elif callable(thing) and "__wrapped__" in getattr(thing, "__dict__", ()):  # jitted, cached
            self.sources.libraries.add(type(thing).__module__.partition(".")[0])
            parts = [thing.__wrapped__]
        elif type(thing).__module__.startswith("pandas") and hasattr(thing, "iloc"):
            labels = [list(axis) for axis in thing.axes] + [list(thing.index.names)]
            columns = [column for _, column in thing.items()] if thing.ndim == 2 else [thing]
            parts = [labels, *((str(c.dtype), c.to_numpy()) for c in columns)]
        elif hasattr(thing, "__array__") and hasattr(thing, "dtype"):
            array = np.asarray(thing.detach() if hasattr(thing, "detach") else thing)
            content = array.tolist() if array.dtype.hasobject else digest(array.tobytes())
            parts = [str(array.dtype), array.shape, content]
        elif typing.get_origin(thing):
            parts = [repr(thing)]
        else:  # what pickle would store
            reduced = thing.__reduce_ex__(2)
            parts = [list(part) if isinstance(part, Iterator) else part for part in reduced]
        return map(self.of, parts)

    def _function(self, function: FunctionType) -> Iterator[str]:
        cells = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # not assigned yet
                cells.append(cell.cell_contents)
        bound = function.__defaults__, function.__kwdefaults__, cells
        if not self._is_users(function):
            yield f"{function.__module__}.{function.__qualname__}"
            if "<locals>" in function.__qualname__:  # made to order, like a learning-rate schedule
                yield self.of(bound)
            return
        yield from (self.of(function.__code__), self.of(bound))
        names = []
        for step in bytecode.instructions(function.__code__):
            if step.opname == "IMPORT_NAME":
                self.sources.add_import(step.argval)
            elif self._is_global(step.opname, step.argval):
                names.append(step.argval)
        yield from (self.of(function.__globals__.get(name)) for name in names)
        yield from self._annotated(function.__annotations__.values(), function.__globals__)
        yield from map(self.of, self._attributes(function))

    def _class(self, kind: type) -> Iterator[str]:
        yield kind.__qualname__
        if self._is_users(kind):
            members = {
                name: member
                for name, member in vars(kind).items()
                if self._is_member(name, member) and not isinstance(member, MemberDescriptorType)
            }
            fields = getattr(kind, "model_fields", {}).items()  # pydantic keeps defaults there
            defaults = {name: (field.default, field.default_factory) for name, field in fields}
            yield self.of((kind.__bases__, members, defaults))
            scope = vars(sys.modules.get(kind.__module__, sys))
            yield from self._annotated(getattr(kind, "__annotations__", {}).values(), scope)
            yield from map(self.of, self._attributes(kind))

    def _is_global(self, operation: str, name: Any) -> bool:
        return operation in ("LOAD_GLOBAL", "LOAD_NAME") and name not in ("__doc__", "__name__")

    def _is_member(self, name: str, member: Any) -> bool:
        """Not what Python keeps in a class for itself: `__doc__`, an enum's `_member_map_`."""
        pythons = (name.startswith("_") and name.endswith("_")) or name == "_abc_impl"
        return not pythons or isinstance(member, FunctionType | classmethod | staticmethod)

    def _attributes(self, thing: Any) -> Iterable[Any]:
        """What is set on a function, a property's setter, or a model's private defaults."""
        if isinstance(thing, FunctionType):
            return [(k, v) for k, v in vars(thing).items() if k[0] != "_" and k != "sweep_options"]
        private = getattr(thing, "__private_attributes__", {}).items()
        return [
            getattr(thing, "fset", None),
            {k: (v.default, v.default_factory) for k, v in private},
        ]

    def _annotated(self, annotations: Iterable[Any], scope: dict[str, Any]) -> Iterator[str]:
        """The classes of arguments, which the body need never name."""
        for annotation in annotations:
            if isinstance(annotation, str):
                named = [scope.get(word) for word in re.findall(r"\w+", annotation)]
                yield from (self.of(kind) for kind in named if isinstance(kind, type))
            elif isinstance(annotation, type):
                yield self.of(annotation)
            else:
                yield from self._annotated(typing.get_args(annotation), scope)

    def _is_users(self, thing: FunctionType | type) -> bool:
        module = sys.modules.get(thing.__module__)
        if thing.__module__ in self.by_name:
            return False
        if module is not None and thing.__module__ != "__main__":
            if not is_local(thing.__module__, getattr(module, "__file__", None)):
                return False
            self.homes.add(thing.__module__)
        self.met_code = True
        return True


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, thing: Any) -> Any:
        if thing is dataclasses.MISSING:  # or a copy of it would become a field's default
            return pkgutil.resolve_name, ("dataclasses:MISSING",)
        if isinstance(thing, _CACHED):  # which would go by its name, though its module is not sent
            home = thing.__module__
            if (
                home == "__main__"
                or home in cloudpickle.list_registry_pickle_by_value()
                or "<locals>" in thing.__qualname__
            ):
                return _cached, (thing.__wrapped__, thing.cache_parameters())
        return super().reducer_override(thing)


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return lru_cache(**parameters)(function)


def pickled(thing: Any, homes: Iterable[str]) -> bytes:
    """What these modules define goes by value, so that workers run what was fingerprinted.

    Never load the result in this process: that would overwrite the methods of the user's classes.
    """
    new = set(homes) - cloudpickle.list_registry_pickle_by_value()
    modules = [sys.modules[name] for name in new]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        _Pickler(stream := io.BytesIO()).dump(thing)
        return stream.getvalue()
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
