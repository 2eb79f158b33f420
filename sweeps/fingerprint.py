"""What a live function depends on, for one given in a script or a notebook.

Its file would be the wrong thing to hash: that also holds the spec, which may change freely.
"""

import dis
import functools
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import cloudpickle

from sweeps.sources import Sources, is_local
from sweeps.values import SCALARS, digest


class Fingerprint:
    """Walks a function's bytecode, constants, closure and the globals that it names."""

    def __init__(self, sources: Sources) -> None:
        self.sources = sources
        self.homes: set[ModuleType] = set()  # local modules whose functions were met
        self.seen: dict[int, Any] = {}

    def of(self, thing: Any) -> str:
        if type(thing) in SCALARS:
            if isinstance(thing, str):
                self.sources.texts.add(thing)
            return repr(thing)
        if id(thing) in self.seen:
            return "again"
        self.seen[id(thing)] = thing
        try:
            return digest(" ".join(self._parts(thing)))
        finally:
            if not isinstance(thing, FunctionType | type):  # only cycles need cutting
                del self.seen[id(thing)]

    def pickle(self, thing: Any) -> bytes:
        """By value where it is the user's, so that workers run what was fingerprinted."""
        homes = [
            m for m in self.homes if m.__name__ not in cloudpickle.list_registry_pickle_by_value()
        ]
        for module in homes:
            cloudpickle.register_pickle_by_value(module)
        try:
            return cloudpickle.dumps(thing)
        finally:
            for module in homes:
                cloudpickle.unregister_pickle_by_value(module)

    def _parts(self, thing: Any) -> Iterator[str]:
        if isinstance(thing, ModuleType):
            self.sources.add_import(thing.__name__)
            yield thing.__name__
        elif isinstance(thing, CodeType):
            yield from (thing.co_code.hex(), *thing.co_names, *thing.co_varnames)
            yield from map(self.of, thing.co_consts)
        elif isinstance(thing, FunctionType | type):
            yield from self._definition(thing)
        elif isinstance(thing, functools.partial):
            yield from map(self.of, (thing.func, thing.args, thing.keywords))
        elif isinstance(thing, MethodType):
            yield from map(self.of, (thing.__func__, thing.__self__))
        elif isinstance(thing, property):
            yield self.of(thing.fget)
        elif isinstance(thing, dict):
            yield from map(self.of, thing.items())
        elif isinstance(thing, list | tuple):
            yield from map(self.of, thing)
        elif isinstance(thing, set | frozenset):
            yield from sorted(map(self.of, thing))
        elif callable(thing) and hasattr(thing, "__wrapped__"):  # jitted, cached, static
            self.sources.libraries.add(type(thing).__module__.partition(".")[0])
            yield self.of(thing.__wrapped__)
        elif self._is_users(type(thing)) and hasattr(thing, "__dict__"):
            yield from map(self.of, (type(thing), vars(thing)))
        else:
            yield digest(cloudpickle.dumps(thing))

    def _definition(self, thing: FunctionType | type) -> Iterator[str]:
        if not self._is_users(thing):
            yield f"{thing.__module__}.{thing.__qualname__}"
        elif isinstance(thing, type):
            kinds = (FunctionType, staticmethod, property, list, tuple, *SCALARS)
            members = {k: v for k, v in vars(thing).items() if isinstance(v, kinds)}
            del members["__module__"]
            members.pop("__firstlineno__", None)
            members.pop("__slotnames__", None)  # appears once an instance has been pickled
            yield from map(self.of, (thing.__bases__, members))
        else:
            cells = [cell.cell_contents for cell in thing.__closure__ or ()]
            yield from map(
                self.of, (thing.__code__, thing.__defaults__, thing.__kwdefaults__, cells)
            )
            for step in _instructions(thing.__code__):
                if step.opname == "IMPORT_NAME":
                    self.sources.add_import(step.argval)
                elif step.opname == "LOAD_GLOBAL" and step.argval in thing.__globals__:
                    yield self.of(thing.__globals__[step.argval])

    def _is_users(self, thing: FunctionType | type) -> bool:
        module = sys.modules.get(thing.__module__)
        if module is None or thing.__module__ == "__main__":
            return True
        if local := is_local(thing.__module__, getattr(module, "__file__", None)):
            self.homes.add(module)
        return local


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
