"""What surrounds the user's code in a trial's process, and in each Python process that it starts.

Imports lead into the worker's copy, libraries are seeded as they are imported, and what the code
reads is reported to the driver.
"""

import json
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar, NamedTuple

from sweeps.code.observing import COMPILED, SPENT, Observation, Observer, announce_reads
from sweeps.code.snapshot import Layout
from sweeps.code.sources import is_installed
from sweeps.masking import Secrets
from sweeps.protocol import SANDBOX_VARIABLE
from sweeps.worker import children, generators
from sweeps.worker.addresses import original_of
from sweeps.worker.import_hook import ImportHook
from sweeps.worker.position import Goal
from sweeps.worker.scratch import HAS_CHILDREN, OBSERVED, Scratch


class Description(NamedTuple):
    """All that is needed to make a `Sandbox`."""

    scratch: str
    address: str  # of the copy; it may be an alias by now
    layout: Layout
    variables: list[str]  # the names of the spec's `env_vars`
    env_files: list[str]
    began: int  # when the job did, in nanoseconds
    generation: int = 0  # see `Job`
    goal: Goal = Goal()

    @classmethod
    def inherited(cls) -> "Description":
        scratch, address, (home, roots, shared), *rest, goal = json.loads(
            os.environ[SANDBOX_VARIABLE]
        )
        layout = Layout(home, tuple(roots), tuple(shared))
        return cls(scratch, address, layout, *rest)._replace(goal=Goal(*goal))


class Sandbox:
    """One process's."""

    installed: ClassVar["Sandbox | None"] = None

    def __init__(self, description: Description) -> None:
        self.description, self.layout = description, description.layout
        self.scratch = Scratch(Path(description.scratch))
        declared = {name: os.environ.get(name, "") for name in description.variables}
        self.secrets = Secrets(declared, description.env_files, os.environ.copy())
        self.observer = Observer(self.layout, description.began, self._locate, self._send)
        self.observer.on_process = self._note_children
        self.open_files: list[Any] = []  # such as a log that was opened on import
        self.seed: int | None = None  # for the libraries that are yet to be imported
        self.after_import: dict[str, Callable[[ModuleType], None]] = {}  # by module
        self.spent: dict[str, float] = defaultdict(float)  # seconds that were not training
        self.import_depth = 0
        self.hook = ImportHook(self.in_copy, self._around_import)

    def enter(self, seed: int) -> None:
        """In the template: have it, and all that it starts, work in the copy."""
        os.chdir(self.description.address + self.layout.home)
        for name in os.environ.keys() & {"PATH", "PYTHONPATH"}:
            os.environ[name] = os.pathsep.join(
                map(self.in_copy, os.environ[name].split(os.pathsep))
            )
        paths = filter(None, [str(Path(__file__).with_name("startup")), os.getenv("PYTHONPATH")])
        os.environ[SANDBOX_VARIABLE] = json.dumps(self.description)
        os.environ.update(PYTHONPATH=os.pathsep.join(paths), PWD=os.getcwd())  # noqa: PTH109
        self.observer.importing = True
        self.secrets.load()  # once, for all forks
        self.install(seed)

    def install(self, seed: int | None) -> None:
        Sandbox.installed, self.seed = self, seed
        if seed is not None:
            generators.seed(seed)
        sys.path[:] = map(self.in_copy, sys.path)
        if sys.version_info < (3, 13) and (cpus := os.getenv("PYTHON_CPU_COUNT", "")).isdecimal():
            os.cpu_count = lambda: int(cpus)  # as later versions do themselves
        if module := sys.modules.get("multiprocessing.process"):
            children.seed_processes(module)
        else:
            self.after_import["multiprocessing.process"] = children.seed_processes
        self.hook.install()
        if self.layout.roots:  # a built-in reads no files
            self.observer.install()

    def in_copy(self, path: str) -> str:
        """The copy of one of the project's files or folders. Any other path stays as it is."""
        if not self.layout.copies(path) or is_installed(path):
            return path
        with self.observer.paused():
            copy = self.description.address + path
            is_linked = original_of(os.path.realpath(copy)) is None  # a virtual environment
            return copy if os.path.exists(copy) and not is_linked else path  # noqa: PTH110

    def mask(self, text: str) -> str:
        with self.observer.paused():  # the first call may read `.env`
            return self.secrets.mask(text)

    def report(self) -> None:
        """Send what has been gathered since the last call."""
        self.observer.report()
        if self.spent:
            self._send([Observation(SPENT, *each) for each in self.spent.items()])
            self.spent.clear()

    def leave(self) -> None:
        """The last thing before a process exits."""
        self.report()
        self.observer.close()
        self.open_files.clear()
        self.after_import.clear()

    def _send(self, observations: list[Observation]) -> None:
        self.scratch.send(OBSERVED, observations)

    def _note_children(self) -> None:
        self.scratch.flags[HAS_CHILDREN] = True

    def _locate(self, path: str) -> tuple[str, bool] | None:
        if (original := original_of(path)) is not None:
            return original, True
        return None if path.startswith(self.description.scratch) else (path, False)

    def _around_import(self, name: str) -> AbstractContextManager[None] | None:
        special = name in self.after_import or name in COMPILED or name in generators.LIBRARIES
        timed = not (self.import_depth or self.observer.importing)
        return self._importing(name, timed) if special or timed else None

    @contextmanager
    def _importing(self, name: str, timed: bool) -> Iterator[None]:
        began = time.perf_counter()
        self.import_depth += 1
        try:
            yield
        finally:
            self.import_depth -= 1
            if timed:
                self.spent["importing"] += time.perf_counter() - began
        if name in COMPILED:
            announce_reads(name)
        if self.seed is not None:
            generators.seed_library(name, self.seed)
        if name in self.after_import:
            self.after_import[name](sys.modules[name])
