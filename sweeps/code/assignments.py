"""What the calling script has set in the user's modules, such as `config.SCALE = 100`.

Workers import those modules anew, so these values must travel. They are found by importing the
modules once more, aside, and comparing.
"""

import io
import os
import pickle
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import replace
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

from sweeps.code.fingerprint import Fingerprint, pickled
from sweeps.code.importing import environment, importing_from, source_as_imported
from sweeps.code.sources import Sources, is_local
from sweeps.errors import SpecError

Place = tuple[str, ...]  # a module and a name in it; or a module, a class and a name in that
Marks = dict[Place, str | None]  # None for what cannot be pickled, such as a lock
_UNSET = object()


class Assignments(NamedTuple):
    """Values that differ from what importing gives."""

    content: bytes = b""  # the values by place, pickled
    marks: Mapping[str, str] = {}  # their digests, by dotted name
    notes: tuple[str, ...] = ()  # for the user

    def apply(self) -> list[tuple[Any, str, Any]]:
        """Set them in this process. Returns each holder, name and earlier value."""
        earlier = []
        values = pickle.loads(self.content) if self.content else {}
        for (module, *classes, name), value in values.items():
            holder = import_module(module)
            for each in classes:
                holder = getattr(holder, each)
            earlier.append((holder, name, vars(holder).get(name, _UNSET)))
            setattr(holder, name, value)
        return earlier

    @contextmanager
    def applied(self) -> Iterator[None]:
        """For a while, in a process that is the user's own."""
        earlier = self.apply()
        try:
            yield
        finally:
            for holder, name, value in earlier:
                if value is _UNSET:
                    delattr(holder, name)
                else:
                    setattr(holder, name, value)


def assignments_in(
    sources: Sources, homes: frozenset[str], outside: Mapping[str, str]
) -> Assignments:
    """`outside` are the caller's own variables, under which it may have imported a module."""
    local = [name for name, path in sources.modules.items() if is_local(name, path)]
    known = {name: source_as_imported(name, sources) for name in local if name in sys.modules}
    imported = {
        sources.modules[name]: source for name, source in known.items() if source is not None
    }
    sources = replace(sources, files=sources.files | imported)
    names = [name for name in sys.modules if known.get(name) is not None]  # in the caller's order
    notes = [
        f"{sources.modules[name]} has changed since it was imported here. Trials get the file "
        "as it is now, without anything that has been set in the module."
        for name, source in known.items()
        if source is None
    ]
    values = _values(names, sources)
    try:
        marks = _differing(_marks(values, sources), names, sources, outside) if names else {}
    except ImportError as error:
        return Assignments(notes=(f"What is set in modules here cannot reach the trials: {error}",))
    if unsendable := [".".join(place) for place, mark in marks.items() if mark is None]:
        raise SpecError(f"{unsendable[0]} has been set to what cannot be sent to a worker")
    content = pickled({place: values[place] for place in marks}, homes) if marks else b""
    named = {".".join(place): str(mark) for place, mark in marks.items()}
    if named:
        notes.append(f"Trials get the values that were set here for {', '.join(named)}.")
    return Assignments(content, named, tuple(notes))


def _differing(
    marks: Marks, names: list[str], sources: Sources, outside: Mapping[str, str]
) -> Marks:
    fresh = _fresh_marks(names, sources)
    places = [place for place in marks if fresh.get(place, "") != marks[place]]
    if places:  # perhaps only since each import gives another value
        again = _fresh_marks(names, sources)
        places = [place for place in places if again.get(place) == fresh.get(place)]
    if places and outside != os.environ:
        with environment(outside), suppress(ImportError):
            without = _fresh_marks(names, sources)
            places = [place for place in places if without.get(place, "") != marks[place]]
    return {place: marks[place] for place in sorted(places)}


def _values(names: list[str], sources: Sources) -> dict[Place, Any]:
    values: dict[Place, Any] = {}
    for module in names:
        for name, value in vars(sys.modules[module]).items():
            submodule = isinstance(value, ModuleType) and value.__name__ == f"{module}.{name}"
            if name.startswith("__") or submodule or name in sources.outline(module).dated:
                continue
            values[module, name] = value
            if isinstance(value, type) and value.__module__ == module:
                members = vars(value).items()
                values |= {(module, name, k): v for k, v in members if not k.startswith("__")}
    return values


def _marks(values: Mapping[Place, Any], sources: Sources) -> Marks:
    marks: Marks = {}
    fingerprint = Fingerprint(Sources([]), by_name=sources.modules)
    for place, value in values.items():
        try:
            marks[place] = fingerprint.of(value)
        except Exception:  # each object refuses in its own way
            marks[place] = None
            fingerprint = Fingerprint(Sources([]), by_name=sources.modules)
    return marks


def _fresh_marks(names: list[str], sources: Sources) -> Marks:
    """Of the modules as importing leaves them. The caller's own are not touched."""
    held = {name: sys.modules.pop(name) for name in _with_packages(sources) if name in sys.modules}
    path, silence = sys.path.copy(), io.StringIO()
    try:
        with importing_from(sources), redirect_stdout(silence), redirect_stderr(silence):
            for name in names:
                import_module(name)
        return _marks(_values(names, sources), sources)
    except (Exception, SystemExit) as error:
        raise ImportError(f"importing {name} a second time raised {error!r}") from error
    finally:
        for name in _with_packages(sources):
            sys.modules.pop(name, None)
        sys.modules.update(held)
        sys.path[:] = path


def _with_packages(sources: Sources) -> set[str]:
    """Its local modules, and the packages without a file that hold them."""
    names = [name.split(".") for name, path in sources.modules.items() if is_local(name, path)]
    return {".".join(parts[:depth]) for parts in names for depth in range(1, len(parts) + 1)}
