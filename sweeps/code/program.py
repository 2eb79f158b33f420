"""The function or command that a spec names, in a form that can be sent to a worker."""

import os
import pickle
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from importlib import import_module, invalidate_caches
from pathlib import Path
from types import ModuleType
from typing import Any

from sweeps.catalog import EARLIER, EXPERIMENTS
from sweeps.code import by_value, importing
from sweeps.code.assignments import Assignments, assignments_in
from sweeps.code.command import Command
from sweeps.code.fingerprint import Fingerprint, pickled
from sweeps.code.released import ReleasedFingerprint, ReleasedSources
from sweeps.code.scripts import scripts_in
from sweeps.code.sources import OURS, Sources
from sweeps.errors import SpecError, brief, suggestion
from sweeps.protocol import Options
from sweeps.values import digest


@dataclass(frozen=True)
class Program:
    """What each trial runs, with a snapshot of the user's code that it needs."""

    name: str
    reference: str | bytes  # "module:function", or a pickled callable
    sources: Sources
    entry: str = ""  # where it is defined, which tells it from another of the same name
    fingerprint: str = ""  # of a live function, or of a command's words
    homes: frozenset[str] = frozenset()  # the modules that were pickled by value
    paths: frozenset[str] = frozenset()  # that those have made from `__file__`; see `by_value`
    assignments: Assignments = Assignments()
    command: Command | None = None  # in place of a function
    cwd: str = "."  # where its trials start, from the spec's folder
    # These stay in the process that found it.
    live: Any = None  # the callable itself
    folder: Path | None = None  # of the spec

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, tuple(getattr(self, field.name) for field in fields(self)[:-2])

    def load(self) -> Callable[..., Any]:
        """In a worker, `sources` must have been installed."""
        if self.live:
            return self.live
        if isinstance(self.reference, bytes):
            function = pickle.loads(self.reference)
        else:
            module_name, _, name = self.reference.partition(":")
            function = _function_in(self._import(module_name), name)
        if not self.folder:
            self.assignments.apply()
        return function

    def _import(self, module: str) -> ModuleType:
        try:
            if self.folder:
                return importing.import_entry(module, self.sources, self.folder)
            return import_module(module)
        except SpecError:
            raise
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            own = [frame for frame in frames if frame.filename in self.sources.files]
            place = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
            advice = importing.advice_on_src(str(error), Path.cwd())
            raise SpecError(f"importing {module} raised {error!r}{place}{advice}") from error

    def prepared(self, workdir: Path, variables: Mapping[str, str]) -> "Program":
        """Imported as a worker would, and with what the calling script has set in its modules."""
        if self.command:
            return self
        outside, held = os.environ.copy(), dict(sys.modules)
        with importing.as_in_a_trial(workdir, variables):
            with importing.own_arguments_hidden():
                loaded = replace(self, live=self.load())
            if self.folder and any(held.get(name) for name in self.sources.modules):
                return replace(
                    loaded, assignments=assignments_in(self.sources, self.homes, outside)
                )
        return loaded

    @property
    def is_built_in(self) -> bool:
        return isinstance(self.reference, str) and self.reference.startswith("sweeps.")

    @property
    def entry_file(self) -> str | None:
        """The file that the spec names the function in."""
        return (
            None
            if self.fingerprint
            else self.sources.modules.get(str(self.reference).split(":")[0])
        )

    def moved(self, move: Callable[[str], str]) -> "Program":
        return replace(self, sources=self.sources.moved(move))

    def at_revision(self, revision: str) -> "Program":
        """A built-in as it was at an earlier revision, if that can still be computed; else self."""
        earlier = EARLIER.get((self.name, revision))
        if earlier and self.reference == EXPERIMENTS[self.name]:
            return replace(self, reference=earlier, live=None)
        return self

    def digest(self) -> str:
        """Of all the code that is known before a trial runs, and of where it runs."""
        moved = [self.cwd] if self.cwd != "." else []
        return digest(" ".join([self.fingerprint, *sorted(self.sources.marks().values()), *moved]))

    def revision(self, options: Options) -> str:
        if options.revision is not None:
            return str(options.revision)
        return digest(" ".join([self.digest(), *self.assignments.marks.values()]))


def options_of(function: Callable[..., Any]) -> Options:
    options = getattr(bare(function), "sweep_options", Options())
    # A declared revision would not cover what a partial has bound.
    return replace(options, revision=None) if isinstance(function, partial) else options


def find(given: Any, folder: Path, key: str = "experiment", more: Iterable[str] = ()) -> Program:
    """From a built-in's name, file.py:function, package.module:function, or a callable.

    more: further folders to import from.
    """
    invalidate_caches()  # a notebook may have written the file a moment ago
    if callable(given) and _is_built_in(given):
        given = given.__name__
    if isinstance(given, str) and given in EXPERIMENTS:
        return Program(given, EXPERIMENTS[given], Sources([]), given)
    sources = Sources(_search_path(folder, more))
    if callable(given):
        return _live(given, sources, folder)
    module, name = _add_named(given, sources, folder, key)
    file = sources.modules.get(module)
    place = os.path.relpath(file, folder) if file and ".py:" in given else module
    return Program(name, f"{module}:{name}", sources, f"{place}:{name}", folder=folder)


def of_spec(spec: Mapping[str, Any], folder: Path, more: Sequence[str] = ()) -> Program:
    """From a spec's keys, as they are given or as a results folder keeps them.

    folder: the spec's. more: further folders to import from.
    """
    cwd = spec.get("cwd") or "."
    if spec.get("command") is None:
        return replace(find(spec["experiment"], folder, more=more), cwd=cwd)
    command = Command.parse(spec["command"], spec.get("metrics") or {}, spec.get("logs") or ())
    return of_command(command, folder, more, cwd)


def of_command(command: Command, folder: Path, more: Sequence[str] = (), cwd: str = ".") -> Program:
    """more: further folders that its scripts import from."""
    patterns = {name: pattern.pattern for name, pattern in sorted(command.patterns.items())}
    texts = [*command.words, " ".join(command.words)]
    sources = scripts_in(texts, workdir_of(folder, cwd), _search_path(folder, more))
    sources.texts |= command.texts
    facts = [command.words, patterns]
    if command.logs or cwd != ".":  # without them, the mark is that of earlier versions
        facts += [tuple(pattern.text for pattern in command.logs), (cwd,)]
    mark = digest(repr(tuple(facts)))
    folders = more[1:] if cwd != "." else more  # `Spec.python_path` begins with any `cwd`
    imported_from = (str((folder / each).resolve()) for each in folders)
    command = replace(command, python_path=tuple(imported_from))
    return Program("command", "", sources, "command", mark, command=command, cwd=cwd)


def workdir_of(folder: Path, cwd: str) -> Path:
    """Where the trials of a spec in this folder start."""
    return folder if cwd == "." else (folder / cwd).resolve()


def released_revision(given: Any, folder: Path) -> str:
    """The revision that format 1 has for a function that declares none."""
    sources, mark = ReleasedSources(_search_path(folder)), ""
    if callable(given):
        mark = ReleasedFingerprint(sources).of(given)
    else:
        _add_named(given, sources, folder, "experiment")
    return digest(" ".join([mark, *sources.digests()]))


def bare(function: Any) -> Any:
    return bare(function.func) if isinstance(function, partial) else function


def name_of(function: Any) -> str:
    function = bare(function)
    return getattr(function, "__name__", type(function).__name__).strip("<>")


def _search_path(folder: Path, more: Iterable[str] = ()) -> list[str]:
    paths = [folder, *(folder / entry for entry in more), *map(Path, importing.callers_path())]
    return list(dict.fromkeys(str(path.resolve()) for path in paths))


def _is_built_in(function: Callable[..., Any]) -> bool:
    name = getattr(function, "__name__", "")
    return EXPERIMENTS.get(name) == f"{getattr(function, '__module__', None)}:{name}"


def _add_named(given: Any, sources: Sources, folder: Path, key: str) -> tuple[str, str]:
    """Add the module that a text names. Returns its name and the function's."""
    module, _, name = str(given).rpartition(":")
    if not module or not name.isidentifier():
        raise SpecError(
            f"{key} = {brief(given)}: write file.py:function, package.module:function or a "
            f"built-in; {suggestion(given, EXPERIMENTS)}"
        )
    if not module.endswith(".py"):
        sources.add_import(module, installed_too=not module.startswith("sweeps."))
        return module, name
    path = (folder / Path(module).expanduser()).resolve()
    if not path.is_file():
        near = suggestion(path.name, [file.name for file in path.parent.glob("*.py")])
        raise SpecError(f"{key} = {given!r}: there is no file {path}; {near}")
    sources.search_path.insert(0, str(path.parent))
    taken = path.stem in sys.stdlib_module_names or path.stem in OURS
    module = path.stem.replace(".", "_") + ("_" if taken else "")
    sources.add_file(module, str(path))
    return module, name


def _function_in(module: ModuleType, name: str) -> Callable[..., Any]:
    if not callable(function := getattr(module, name, None)):
        names = [key for key, value in vars(module).items() if callable(value)]
        raise SpecError(f"{module.__name__} has no function {name!r}; {suggestion(name, names)}")
    return function


def _live(function: Callable[..., Any], sources: Sources, folder: Path) -> Program:
    name, fingerprint = name_of(function), Fingerprint(sources)
    try:
        mark = fingerprint.of(function)
        homes = frozenset(fingerprint.homes)
        content = pickled(function, homes)
    except (TypeError, RecursionError, pickle.PicklingError) as error:
        raise SpecError(f"experiment {name} cannot be sent to a worker: {error}") from error
    module = getattr(bare(function), "__module__", "")
    if module == "__main__":
        module = Path(getattr(bare(function), "__globals__", {}).get("__file__", module)).name
    paths = by_value.paths_from_files({"__main__", *homes, *sources.modules})
    entry = f"{module}:{name}"
    return Program(name, content, sources, entry, mark, homes, paths, live=function, folder=folder)
