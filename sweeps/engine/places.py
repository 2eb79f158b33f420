"""Which paths can be a sweep's inputs, and what the manifest calls them."""

import os
import re
import sys
import tempfile
from fnmatch import fnmatchcase
from pathlib import Path

from sweeps.code.project import joined
from sweeps.code.snapshot import holder
from sweeps.planning.plan import Plan

# What libraries read for themselves: the system's files, and keys that are renewed.
SYSTEM = re.compile(
    r"/(dev(?!/shm)|etc|lib|lib64|bin|sbin|System|Library|var/(cache|log)|(var/)?run/secrets)/"
    r"|/usr/(local/)?(lib|lib64|share|bin|sbin|include|cuda)|/dev/shm/(sem\.|psm_|torch_|joblib)"
)
ANYWHERE = re.compile(
    r"/(\.git|__pycache__|torchinductor_\w+|rnn_kernels)(/|$)|\.nb[ic]$|/\.DS_Store$"
)
# A program that is not Python is taken not to have looked for these, unless it is seen to read one.
NOTES = (".py", ".ipynb", ".md", ".rst", ".log", ".out")


class Places:
    """Names are relative within the spec's folder, so that the project can be moved."""

    def __init__(self, plan: Plan, results: Path, earlier_root: str | None) -> None:
        self.root, self.layout = str(plan.origin.home), plan.snapshot.layout
        self.earlier_root = earlier_root or self.root
        self.results = (str(results.absolute()), str(results.resolve()))
        self.outputs = [self.path(each) for each in plan.spec.outputs]
        # The spec decides which trials there are, and not what any of them gives.
        script = getattr(sys.modules["__main__"], "__file__", None)
        self.specs = {os.path.abspath(file) for file in (plan.origin.file, script) if file}  # noqa: PTH100
        self.specs -= plan.program.sources.files.keys()

    def name(self, path: str) -> str:
        return "." if path == self.root else path.removeprefix(f"{self.root}/")

    def path(self, name: str) -> str:
        return joined(self.root, name)

    def stored_path(self, name: str) -> str:
        """Of a name in the manifest. What was beside the spec may have moved with it."""
        if name.startswith("/") and self.earlier_root != self.root:
            moved = self.path(os.path.relpath(name, self.earlier_root))
            if self.layout.copies(moved) or os.path.lexists(moved):
                return moved
        return self.path(name)

    def can_be_input(self, path: str) -> bool:
        if path in self.specs or holder(path, self.results) or ANYWHERE.search(path):
            return False
        if any(fnmatchcase(path, each) or fnmatchcase(path, f"{each}/*") for each in self.outputs):
            return False
        if holder(path, (self.root, *self.layout.roots, *self.layout.shared)):
            return True
        python = holder(path, (f"{sys.base_prefix}/lib", f"{sys.prefix}/bin"))
        return not (python or SYSTEM.match(f"{path}/"))

    def is_common(self, folder: str) -> bool:
        """Whether all sorts of programs keep their files there."""
        common = ("/", "/dev/shm", tempfile.gettempdir(), str(Path.home()))
        return folder != self.root and folder in common
