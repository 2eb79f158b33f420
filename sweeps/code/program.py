"""The function that a spec names, in a form that can be sent to a worker."""

import pickle
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module, invalidate_caches
from pathlib import Path
from typing import Any

from sweeps.catalog import EARLIER, EXPERIMENTS
from sweeps.code.command import Command
from sweeps.code.sources import OURS, Sources
from sweeps.errors import SpecError, brief, suggestion
from sweeps.protocol import Options
from sweeps.values import digest


@dataclass(frozen=True)
class Program:
    name: str
    reference: str | bytes  # "module:function", or a pickled callable
    sources: Sources
    fingerprint: str = ""
    homes: frozenset[str] = frozenset()  # the modules that were pickled by value
    command: Command | None = None  # in place of a function
    live: Any = None  # that callable itself, in the process that it came from

    def __reduce__(self) -> tuple[Any, ...]:
        fields = self.name, self.reference, self.sources, self.fingerprint, self.homes
        return Program, (*fields, self.command)

    def load(self) -> Callable[..., Any]:
        if self.live:
            return self.live
        self.sources.install()
        if isinstance(self.reference, bytes):
            return pickle.loads(self.reference)
        self.sources.forget_other_versions()
        module_name, _, name = self.reference.partition(":")
        try:
            module = import_module(module_name)
        except (Exception, SystemExit) as error:
            steps = traceback.extract_tb(error.__traceback__)
            own = [
                f" ({s.filename}, line {s.lineno})"
                for s in steps
                if s.filename in self.sources.files
            ]
            raise SpecError(
                f"importing {module_name} raised {error!r}{''.join(own[-1:])}"
            ) from error
        if not callable(function := getattr(module, name, None)):
            names = [key for key, value in vars(module).items() if callable(value)]
            raise SpecError(f"{module_name} has no function {name!r}; {suggestion(name, names)}")
        return function

    def moved(self, old: Path, new: Path) -> "Program":
        return replace(self, sources=self.sources.moved(old, new))

    def at_revision(self, revision: str) -> "Program":
        """A built-in as it was at an earlier revision, if that can still be computed; else self."""
        earlier = EARLIER.get((self.name, revision))
        if earlier and self.reference == EXPERIMENTS[self.name]:
            return replace(self, reference=earlier)
        return self

    def revision(self, options: Options) -> str:
        if options.revision is not None:
            return str(options.revision)
        return digest(
            " ".join([self.fingerprint, *sorted(map(digest, self.sources.files.values()))])
        )


def options_of(function: Callable[..., Any]) -> Options:
    options = getattr(bare(function), "sweep_options", Options())
    # A declared revision would not cover what a partial has bound.
    return replace(options, revision=None) if isinstance(function, partial) else options


def find(given: Any, folder: Path, key: str = "experiment") -> Program:
    """From a built-in's name, file.py:function, package.module:function, or a callable."""
    search_path = list(dict.fromkeys(str(Path(p).resolve()) for p in [str(folder), *sys.path]))
    sources = Sources(search_path)
    invalidate_caches()  # a notebook may have written the file a moment ago
    if callable(given):
        return _live(given, sources)
    if isinstance(given, str) and given in EXPERIMENTS:
        return Program(given, EXPERIMENTS[given], Sources([]))
    module, _, name = str(given).rpartition(":")
    if not module or not name.isidentifier():
        raise SpecError(
            f"{key} = {brief(given)}: write file.py:function, package.module:function or a "
            f"built-in; {suggestion(given, EXPERIMENTS)}"
        )
    if module.endswith(".py"):
        path = (folder / Path(module).expanduser()).resolve()
        if not path.is_file():
            near = suggestion(path.name, [file.name for file in path.parent.glob("*.py")])
            raise SpecError(f"{key} = {given!r}: there is no file {path}; {near}")
        search_path.insert(0, str(path.parent))
        taken = path.stem in sys.stdlib_module_names or path.stem in OURS
        module = path.stem.replace(".", "_") + ("_" if taken else "")
        sources.add_file(module, str(path))
    else:
        sources.add_import(module, installed_too=not module.startswith("sweeps."))
    return Program(name, f"{module}:{name}", sources)


def of_command(command: Command, folder: Path) -> Program:
    mark = digest(repr((command.words, sorted(command.patterns.items()))))
    return Program("command", "", Sources([str(folder)]), mark, command=command)


def _live(function: Callable[..., Any], sources: Sources) -> Program:
    from sweeps.code.fingerprint import Fingerprint, pickled

    name = name_of(function)
    if EXPERIMENTS.get(name) == f"{getattr(function, '__module__', None)}:{name}":
        return find(name, Path())
    fingerprint = Fingerprint(sources)
    try:
        mark = fingerprint.of(function)
        homes = frozenset(fingerprint.homes)
        return Program(name, pickled(function, homes), sources, mark, homes, live=function)
    except (TypeError, RecursionError, pickle.PicklingError) as error:
        raise SpecError(f"experiment {name} cannot be sent to a worker: {error}") from error


def bare(function: Any) -> Any:
    return bare(function.func) if isinstance(function, partial) else function


def name_of(function: Any) -> str:
    function = bare(function)
    return getattr(function, "__name__", type(function).__name__).strip("<>")
