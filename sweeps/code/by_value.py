"""Makes a function that was sent by value behave in a worker as one that was imported there.

Such a function brings the globals that it uses, as the caller had them. So a `HERE` that was made
from `__file__` would lead to the user's real files, and `pickle` would find none of its helpers.
"""

import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePath
from types import FunctionType
from typing import Any

from sweeps.code.sources import file_of, is_local
from sweeps.code.syntax import outline


def paths_from_files(modules: Iterable[str]) -> frozenset[str]:
    """In the caller: the paths that these modules have made from their `__file__`."""
    paths = set()
    for name in modules:
        module = sys.modules.get(name)
        if (file := file_of(module)) and is_local(name, file):
            with suppress(OSError, SyntaxError, ValueError):  # it has changed since its import
                names = {"__file__", *outline(Path(file).read_bytes()).located}
                values = (vars(module).get(each) for each in names)
                paths |= {str(value) for value in values if isinstance(value, str | PurePath)}
    return frozenset(paths)


def move_paths(function: Any, paths: Collection[str], move: Callable[[str], str]) -> None:
    """In the worker: replace those paths among the globals and defaults that came along."""

    def moved(value: Any) -> Any:
        is_path = isinstance(value, str | PurePath) and str(value) in paths
        return type(value)(move(str(value))) if is_path else value

    for each in _functions(function):
        each.__globals__.update({name: moved(value) for name, value in each.__globals__.items()})
        each.__defaults__ = each.__defaults__ and tuple(map(moved, each.__defaults__))
        if each.__kwdefaults__:
            each.__kwdefaults__ = {name: moved(v) for name, v in each.__kwdefaults__.items()}


def definitions(function: Any) -> dict[str, dict[str, Any]]:
    """The functions and classes that came along, by their module's name and then by their own."""
    found: dict[str, dict[str, Any]] = {}
    for scope in (each.__globals__ for each in _functions(function)):
        for name, value in scope.items():
            if isinstance(value, FunctionType | type) and value.__module__ == scope.get("__name__"):
                found.setdefault(value.__module__, {})[name] = value
    return found


def _functions(entry: Any) -> Iterator[FunctionType]:
    """Those that came by value: no module holds their globals."""
    pending, seen = [entry], set()
    while pending:
        if id(thing := pending.pop()) in seen:
            continue
        seen.add(id(thing))
        if isinstance(thing, partial):
            pending.append(thing.func)
        elif isinstance(thing, type):
            pending += [each for each in vars(thing).values() if isinstance(each, FunctionType)]
        elif isinstance(thing, FunctionType):
            module = sys.modules.get(thing.__globals__.get("__name__", ""))
            if thing.__globals__ is not getattr(module, "__dict__", None):
                pending += thing.__globals__.values()
                yield thing
