"""What a live function or object depends on, for one given in a script or a notebook.

Its file would be the wrong thing to hash: that also holds the spec, which may change freely. So
would its pickle, which differs between equal objects and between processes.
"""

import dis
import re
import sys
import typing
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from types import CodeType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from sweeps.code.sources import Sources, is_local
from sweeps.values import SCALARS, digest


class Fingerprint:
    """Walks bytecode, constants, closures, the globals that they name, and objects' contents."""

    def __init__(self, sources: Sources) -> None:
        self.sources = sources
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
            yield thing.__name__
        elif isinstance(thing, CodeType):
            yield from (thing.co_code.hex(), *thing.co_names, *thing.co_varnames)
            yield from map(self.of, thing.co_consts)
        elif isinstance(thing, FunctionType):
            yield from self._function(thing)
        elif isinstance(thing, type):
            yield from self._class(thing)
        else:
            yield from self._contents(thing)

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
        for step in _instructions(function.__code__):
            if step.opname == "IMPORT_NAME":
                self.sources.add_import(step.argval)
            elif step.opname == "LOAD_GLOBAL":
                names.append(step.argval)
        yield from (self.of(function.__globals__.get(name)) for name in names)
        yield from self._annotated(function.__annotations__.values(), function.__globals__)

    def _class(self, kind: type) -> Iterator[str]:
        yield kind.__qualname__
        if self._is_users(kind):
            members = {
                name: member
                for name, member in vars(kind).items()
                if not name.startswith("_") or isinstance(member, (FunctionType, classmethod))
                if not isinstance(member, MemberDescriptorType)
            }
            fields = getattr(kind, "model_fields", {}).items()  # pydantic keeps defaults there
            defaults = {name: (field.default, field.default_factory) for name, field in fields}
            yield self.of((kind.__bases__, members, defaults))
            scope = vars(sys.modules.get(kind.__module__, sys))
            yield from self._annotated(getattr(kind, "__annotations__", {}).values(), scope)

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
        if module is None or thing.__module__ == "__main__":
            return True
        if local := is_local(thing.__module__, getattr(module, "__file__", None)):
            self.homes.add(thing.__module__)
        return local


def pickled(thing: Any, homes: Iterable[str]) -> bytes:
    """What these modules define goes by value, so that workers run what was fingerprinted.

    Never load the result in this process: that would overwrite the methods of the user's classes.
    """
    new = set(homes) - cloudpickle.list_registry_pickle_by_value()
    modules = [sys.modules[name] for name in new]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps(thing)
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
