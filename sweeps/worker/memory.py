"""All that the user's modules hold, as it was after importing them, and putting that back.

It follows globals, defaults, closures, classes, containers and instances. It does not look into
`functools` caches or compiled functions, which are meant to outlive a trial.
"""

import argparse
import dis
import functools
import gc
import logging
import operator
import random
import re
import sys
import types
import zlib
from collections import deque
from collections.abc import Callable, Iterable
from itertools import chain
from pathlib import PurePath
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

MAX_COPY = 2**24  # bytes of an array that is copied; a larger one can only be checked
_UNCHANGING = {type(None), bool, int, float, complex, str, bytes, range, types.CodeType}
_UNCHANGING |= {types.MemberDescriptorType, types.GetSetDescriptorType}
_VALUES = (PurePath, re.Pattern, logging.Logger, np.number, np.dtype, np.ufunc)
_BETWEEN = (object(),)  # or an item that moves from one container to the next would go unseen
_ABSENT = object()


class Tracked(NamedTuple):
    """A piece of state. Without `write`, a change can be seen but not undone."""

    read: Callable[[], Any]
    write: Callable[[Any], Any] | None


class Snapshot:
    """The values of pieces of state at one moment."""

    def __init__(self, pieces: Iterable[Tracked]) -> None:
        self.pieces = list(pieces)
        self.readers = [piece.read for piece in self.pieces]
        self.values = list(map(operator.call, self.readers))

    def changed(self) -> bool:
        return list(map(operator.call, self.readers)) != self.values

    def restore(self) -> bool:
        """Returns whether all is as it was."""
        if not self.changed():
            return True
        for piece, value in zip(self.pieces, self.values, strict=True):
            if piece.write and piece.read() != value:
                piece.write(value)
        return not self.changed()


class Memory:
    """All that can be reached from `roots`, as it is now."""

    def __init__(self, roots: Iterable[Any], users_modules: set[str]) -> None:
        self.users_modules = users_modules
        self.containers: list[tuple[Any, Any]] = []  # each with a copy
        self.views: list[Iterable[Any]] = []  # live views of their contents
        self.cells: list[types.CellType] = []
        self.others: list[Tracked] = []
        self.caches: list[Any] = []
        self.cached_properties: dict[int, list[str]] = {}  # by the id of an instance's dict
        self.libraries: list[types.ModuleType] = []
        self.names: set[str] = set()  # that the user's code mentions
        self.assigned: set[str] = set()  # attributes that it assigns

        self.seen: dict[int, Any] = {}
        pending = list(roots)
        while pending:
            if type(thing := pending.pop()) not in _UNCHANGING and id(thing) not in self.seen:
                self.seen[id(thing)] = thing
                pending += self._visit(thing)
        self._track_patches()
        self.cell_contents = [gc.get_referents(cell) for cell in self.cells]
        self.contents = self._contents()
        self.snapshot = Snapshot(self.others)

    def changed(self) -> bool:
        return self._containers_changed() or self.snapshot.changed()

    def restore(self) -> bool:
        """Returns whether all is as it was."""
        if self._containers_changed():
            for container, copy in self.containers:
                for name in self.cached_properties.get(id(container), ()):
                    if name in container:
                        copy[name] = container[name]
                _refill(container, copy)
            for cell, contents in zip(self.cells, self.cell_contents, strict=True):
                if contents:
                    cell.cell_contents = contents[0]
            self.contents = self._contents()  # a set's order may differ
        return not self.others or self.snapshot.restore()

    def cached(self) -> int:
        """How many results the `functools` caches hold."""
        held = [name in self.seen[at] for at, ns in self.cached_properties.items() for name in ns]
        return sum(held) + sum(cache.cache_info().currsize for cache in self.caches)

    def _contents(self) -> list[Any]:
        return [*chain.from_iterable(self.views), *gc.get_referents(*self.cells)]

    def _containers_changed(self) -> bool:
        now = self._contents()
        return len(now) != len(self.contents) or not all(map(operator.is_, now, self.contents))

    def _visit(self, thing: Any) -> Iterable[Any]:
        """Start tracking one thing. Returns what it holds."""
        kind = type(thing)
        if issubclass(kind, types.ModuleType):
            if thing.__name__ in self.users_modules:
                return self._namespace(vars(thing), vars(thing))
            self.libraries.append(thing)
            return ()
        if issubclass(kind, type):
            own = self._is_users(thing)
            return [*thing.__bases__, *self._namespace(thing, vars(thing))] if own else ()
        if issubclass(kind, _VALUES) or kind.__module__ in ("typing", "__future__"):
            return ()
        if kind is types.FunctionType:
            return self._function(thing)
        if kind is types.CellType:
            self.cells.append(thing)
            return gc.get_referents(thing)
        if issubclass(kind, tuple | frozenset):
            return thing
        if kind in (types.MethodType, staticmethod, classmethod, property, functools.partial):
            return gc.get_referents(thing)
        if kind is types.BuiltinFunctionType:  # such as `rng.random` or `items.append`
            return [thing.__self__]
        return self._instance(thing, kind)

    def _instance(self, thing: Any, kind: type) -> Iterable[Any]:
        own = self._is_users(kind) or kind in (types.SimpleNamespace, argparse.Namespace)
        held = [kind, vars(thing)] if own and kind.__dictoffset__ else []
        if held and (names := _cached_properties(kind)):
            self.cached_properties[id(vars(thing))] = names
        if issubclass(kind, dict):
            self.containers.append((thing, dict(thing)))
            self.views += [thing.keys(), thing.values(), _BETWEEN]
            return [*held, *thing.values()]
        if issubclass(kind, list | set | deque):
            self.containers.append((thing, list(thing)))
            self.views += [thing, _BETWEEN]
            return held if _UNCHANGING.issuperset(map(type, thing)) else [*held, *thing]
        if held and not getattr(kind, "__slots__", None):
            return held
        if callable(thing) and "__wrapped__" in getattr(thing, "__dict__", ()):  # cached, jitted
            if hasattr(thing, "cache_info"):
                self.caches.append(thing)
            return [thing.__wrapped__]
        if kind is functools.cached_property:
            return [thing.func]
        if tracked := _track(thing):
            self.others.append(tracked)
        return held

    def _function(self, function: types.FunctionType) -> Iterable[Any]:
        home = sys.modules.get(function.__module__ or "")
        if function.__globals__ is getattr(home, "__dict__", None) and not self._is_users(function):
            return [getattr(function, "__wrapped__", None)]
        self._read_code(function.__code__)
        held = [function.__defaults__, function.__kwdefaults__, function.__closure__]
        if id(function.__globals__) not in self.seen:  # a pickled function has its own
            held += self._namespace(function.__globals__, function.__globals__)
        return [*held, vars(function)]

    def _namespace(self, owner: Any, members: Any) -> list[Any]:
        """A module's or a class's. Python's own entries are not followed."""
        self.seen[id(members)] = members
        self.containers.append((owner, dict(members)))
        self.views += [members.values(), _BETWEEN]
        return [
            member
            for name, member in members.items()
            if type(member) is types.FunctionType or not name.startswith(("__", "_abc_"))
        ]

    def _read_code(self, code: types.CodeType) -> None:
        self.names.update(code.co_names)
        if dis.opmap["STORE_ATTR"] in code.co_code[::2]:
            steps = dis.get_instructions(code)
            self.assigned.update(step.argval for step in steps if step.opname == "STORE_ATTR")
        for constant in code.co_consts:
            if isinstance(constant, types.CodeType):
                self._read_code(constant)

    def _track_patches(self) -> None:
        """The attributes of libraries that the user's code could assign, as in `np.x = 1`."""
        imported_later = [sys.modules[name] for name in self.names if name in sys.modules]
        pending, done = [*self.libraries, *imported_later], set()
        while self.assigned and pending:
            if id(module := pending.pop()) not in done and isinstance(module, types.ModuleType):
                done.add(id(module))
                self.others.append(_track_entries(vars(module), sorted(self.assigned)))
                pending += [vars(module)[name] for name in self.names & vars(module).keys()]

    def _is_users(self, thing: Any) -> bool:
        home = thing.__module__
        return home == "__main__" or home in self.users_modules or home not in sys.modules


@functools.cache
def _cached_properties(kind: type) -> list[str]:
    members = [item for base in kind.__mro__ for item in vars(base).items()]
    return [name for name, member in members if isinstance(member, functools.cached_property)]


def _refill(container: Any, copy: Any) -> None:
    if isinstance(container, type):
        for name in vars(container).keys() - copy.keys():
            type.__delattr__(container, name)
        for name, member in copy.items():
            if vars(container).get(name, _ABSENT) is not member:
                type.__setattr__(container, name, member)
        return
    now, was = container, copy
    if isinstance(container, dict):
        now, was = [*container, *container.values()], [*copy, *copy.values()]
    if len(now) == len(was) and all(map(operator.is_, now, was)):
        return
    container.clear()
    if isinstance(container, dict):
        for key, value in copy.items():
            container[key] = value
    else:
        (container.update if isinstance(container, set) else container.extend)(copy)


def _track_entries(members: dict[str, Any], names: list[str]) -> Tracked:
    saved = {name: members[name] for name in names if name in members}

    def write(_: Any) -> None:
        for name in names:
            members.pop(name, None)
        members.update(saved)

    return Tracked(lambda: [id(members.get(name, _ABSENT)) for name in names], write)


def _track(thing: Any) -> Tracked | None:
    """An object of Python's or a library's. None for a lock, a file or the like."""
    if type(thing) is np.ndarray and thing.nbytes <= MAX_COPY and not thing.dtype.hasobject:

        def write(content: bytes) -> None:
            thing[...] = np.frombuffer(content, thing.dtype).reshape(thing.shape)

        return Tracked(thing.tobytes, write)
    if isinstance(thing, np.memmap) and not thing.flags.writeable:
        return None
    if isinstance(thing, np.random.Generator):
        bits = thing.bit_generator
        return Tracked(lambda: cloudpickle.dumps(bits), lambda was: _set_bits(bits, was))
    if isinstance(thing, np.random.RandomState):
        return Tracked(
            lambda: cloudpickle.dumps(thing.get_state(legacy=False)),
            lambda was: thing.set_state(cloudpickle.loads(was)),
        )
    if type(thing) is random.Random:
        return Tracked(thing.getstate, thing.setstate)
    if isinstance(thing, types.GeneratorType):  # it cannot be read, so it always counts as changed
        return Tracked(object, None)
    try:
        _checksum(thing)
    except Exception:  # pickling raises all sorts
        return None
    return Tracked(functools.partial(_checksum_or_none, thing), None)


def _set_bits(bits: Any, pickled: bytes) -> None:
    bits.state = cloudpickle.loads(pickled).state


def _checksum_or_none(thing: Any) -> int | None:
    try:
        return _checksum(thing)
    except Exception:
        return None


def _checksum(thing: Any) -> int:
    total = 0

    def add(content: Any) -> None:
        nonlocal total
        total = zlib.crc32(content.raw() if hasattr(content, "raw") else content, total)

    cloudpickle.dump(thing, types.SimpleNamespace(write=add), 5, buffer_callback=add)
    return total
