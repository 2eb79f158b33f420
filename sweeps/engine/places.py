"""Which paths can be a sweep's inputs, and what the manifest calls them."""

import os
import re
import sys
import tempfile
from fnmatch import fnmatchcase
from pathlib import Path

from sweeps.planning.inputs import joined
from sweeps.planning.plan import Plan
from sweeps.storage.manifest import MANIFEST

# What libraries read for themselves: the system's files, caches, and keys that are renewed.
SYSTEM = re.compile(
    r"/(dev(?!/shm)|etc|run|lib|lib64|bin|sbin|System|Library|var/(run|lib|cache|log))/"
    r"|/usr/(local/)?(lib|lib64|share|bin|include|cuda)"
)
IN_HOME = re.compile(
    r"\.(cache|config|local|aws|ssh|netrc|ray|nv|triton|matplotlib|keras)|Library/"
)
ANYWHERE = re.compile(r"/(\.git|__pycache__|torchinductor_\w+)(/|$)|\.nb[ic]$|/\.DS_Store$")


class Places:
    """Names are relative within the project, so that its folder can be moved."""

    def __init__(self, plan: Plan, results: Path, earlier_root: str | None) -> None:
        self.root = str(plan.origin.workdir)
        self.earlier_root = earlier_root or self.root
        self.results = (f"{results.absolute()}/", f"{results.resolve()}/")
        self.outputs = [self.path(each) for each in plan.spec.outputs]
        # The spec decides which trials there are, and not what any of them gives.
        script = getattr(sys.modules["__main__"], "__file__", None)
        self.specs = {os.path.abspath(file) for file in (plan.origin.file, script) if file}  # noqa: PTH100
        self.specs -= plan.program.sources.files.keys()

    def name(self, path: str) -> str:
        return path.removeprefix(f"{self.root}/")

    def path(self, name: str) -> str:
        return joined(self.root, name)

    def stored_path(self, name: str) -> str:
        """Of a name in the manifest. What was beside the project may have moved with it."""
        if name.startswith("/") and self.earlier_root != self.root:
            moved = self.path(os.path.relpath(name, self.earlier_root))
            if os.path.lexists(moved):
                return moved
        return self.path(name)

    def is_inside(self, path: str) -> bool:
        return path.startswith(f"{self.root}/")

    def can_be_input(self, path: str) -> bool:
        if path in self.specs or f"{path}/".startswith(self.results) or ANYWHERE.search(path):
            return False
        if any(fnmatchcase(path, each) or fnmatchcase(path, f"{each}/*") for each in self.outputs):
            return False
        if self.is_inside(path):
            return True
        home = f"{Path.home()}/"
        personal = path.startswith(home) and IN_HOME.match(path, len(home))
        return not (
            personal or SYSTEM.match(f"{path}/") or path.startswith(f"{sys.base_prefix}/lib")
        )

    def is_common(self, folder: str) -> bool:
        """Whether all sorts of programs keep their files there."""
        return folder != self.root and folder in ("/", tempfile.gettempdir(), str(Path.home()))

    def holds_results(self, path: Path) -> bool:
        """Whether it is a results folder or leads to one, as `results` does."""
        if any(each.startswith(f"{path}/") for each in self.results):
            return True
        return path.is_dir() and ((path / MANIFEST).exists() or path.name == "results")


class Outputs:
    """The files and folders that trials write."""

    def __init__(self) -> None:
        self.written: set[str] = set()  # in this run, and outside their workspaces
        self.kept: set[str] = set()  # in the manifest: those that might be taken for inputs

    def is_written(self, path: str) -> bool:
        return _is_within(path, self.written)

    def is_kept(self, path: str) -> bool:
        return _is_within(path, self.kept)


def _is_within(path: str, holders: set[str]) -> bool:
    while holders and path:
        if path in holders:
            return True
        path = path.rpartition("/")[0]
    return False
