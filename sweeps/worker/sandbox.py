"""What surrounds the user's code in any process: its workspace, and the watch on what it reads."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

from sweeps.code.observing import COMPILED, Observer, announce_reads
from sweeps.errors import masker
from sweeps.worker import generators, links
from sweeps.worker.imports import ImportHook
from sweeps.worker.scratch import OBSERVED, Scratch
from sweeps.worker.workspace import Workspace

SANDBOX_VARIABLE = "SWEEPS_SANDBOX"  # how a Python child process finds it


class Sandbox:
    """One worker's. Each process that runs the user's code makes it from `description`."""

    def __init__(
        self, scratch: str, workdir: str, secrets: list[str], shipped: list[str] | None = None
    ) -> None:
        """secrets: names of variables. shipped: a folder here, and the driver's that it copies."""
        self.description = json.dumps([scratch, workdir, secrets, shipped])
        self.scratch = Scratch(Path(scratch))
        self.workspace = Workspace(self.scratch.work, Path(workdir))
        self.mask = masker({name: os.environ.get(name, "") for name in secrets})
        self.shipped = shipped
        self.observer = Observer(self._locate, partial(self.scratch.send, OBSERVED))
        self.open_files: list[Any] = []  # such as a log that was opened on import
        self.observing = True  # False while the worker itself handles files
        self.seed: int | None = None  # for the libraries that a trial is first to import
        self.on_library: Callable[[str], None] = lambda _: None

    def enter(self) -> None:
        """Make the workspace, and have this process and those that it starts work there."""
        self.workspace.build()
        self.workspace.settle()
        os.chdir(self.workspace.folder)
        paths = filter(None, [str(Path(__file__).with_name("startup")), os.getenv("PYTHONPATH")])
        os.environ[SANDBOX_VARIABLE] = self.description
        os.environ.update(PYTHONPATH=os.pathsep.join(paths), PWD=str(self.workspace.folder))

    def install(self, more_libraries: tuple[str, ...] = ()) -> None:
        """Guard the workspace's links, and seed libraries as they are imported."""
        libraries = {*generators.LIBRARIES, *COMPILED, *more_libraries}

        def surround(spec: ModuleSpec) -> AbstractContextManager[None] | None:
            return self._importing(spec.name) if spec.name in libraries else None

        links.guard(self.workspace.tree)
        self.hook = ImportHook(surround)
        self.hook.install()
        if "torch" in sys.modules:
            links.announce_torch_saves(sys.modules["torch"])

    def uninstall(self) -> None:
        links.guarded.remove(self.workspace.tree)
        sys.meta_path.remove(self.hook)
        self.scratch.close()

    def report(self) -> None:
        observing, self.observing = self.observing, True
        self.observer.report()
        self.observing = observing

    def driver_path(self, path: str) -> str:
        if self.shipped and Path(path).is_relative_to(self.shipped[0]):
            return str(Path(self.shipped[1], Path(path).relative_to(self.shipped[0])))
        return path

    def _locate(self, path: str) -> str | None:
        original = self.workspace.original_of(path) if self.observing else None
        if original is None or original.startswith(str(self.scratch.path)):
            return None
        return self.driver_path(original)

    @contextmanager
    def _importing(self, name: str) -> Iterator[None]:
        yield
        if name in COMPILED:
            announce_reads(name)
        if name == "torch":
            links.announce_torch_saves(sys.modules[name])
        if self.seed is not None:
            generators.seed_library(name, self.seed)
        self.on_library(name)
