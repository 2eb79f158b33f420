"""A user's source files: finding them through their imports, and importing exactly those bytes."""

import os
import sys
import sysconfig
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from sweeps.code.syntax import Outline, mark_of, outline
from sweeps.errors import SpecError

OURS = ("sweeps", "rnn_kernels")
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


def is_local(module: str, file: str | None) -> bool:
    """Whether a module is the user's own, not Python's, a library's or ours."""
    if not file or not file.endswith(".py") or module.partition(".")[0] in OURS:
        return False
    return not is_installed(file)


def is_installed(path: str) -> bool:
    """Whether a file or folder is Python's or a library's."""
    installed = "/site-packages/" in f"{path}/" or "/dist-packages/" in f"{path}/"
    return installed or path.startswith(_STANDARD_LIBRARY)


def file_of(module: ModuleType | None) -> str | None:
    """Without waking a module that loads itself on first use."""
    return getattr(module, "__dict__", {}).get("__file__")


@dataclass(eq=False)
class Sources:
    """The code that is known before a trial runs, as it was when it was found."""

    search_path: list[str]
    files: dict[str, bytes] = field(default_factory=dict)  # by path
    modules: dict[str, str] = field(default_factory=dict)  # name -> path
    libraries: set[str] = field(default_factory=set)  # the top-level names that they import
    texts: set[str] = field(default_factory=set)  # string literals, which may name data files

    def add_file(self, module: str, path: str, source: bytes | None = None) -> None:
        """Add a module, and the local ones that it imports."""
        if module in self.modules:
            return
        self.modules[module] = path
        self.files[path] = Path(path).read_bytes() if source is None else source
        self.texts |= self.outline(module).texts
        for name in self.imports(module):
            self.add_import(name)

    def add_import(self, dotted: str, installed_too: bool = False) -> None:
        """Add a module and the packages above it, if they are local. Nothing is executed."""
        parts, path = dotted.split("."), self.search_path
        self.libraries.add(parts[0])
        for depth, part in enumerate(parts, 1):
            name = ".".join(parts[:depth])
            file = self.modules.get(name) or self._locate(name, path)
            if file and (is_local(name, file) or (installed_too and name == dotted)):
                self.add_file(name, file)
            elif file and not installed_too:
                return
            if file:
                path = [str(Path(file).parent)] if file.endswith("__init__.py") else []
            else:  # perhaps a package without __init__.py
                path = [str(Path(folder, part)) for folder in path if Path(folder, part).is_dir()]

    def outline(self, module: str) -> Outline:
        path = self.modules[module]
        try:
            return outline(self.files[path])
        except SyntaxError as error:
            place = f"{path}, line {error.lineno}" if error.lineno else path
            raise SpecError(f"{place}: {error.msg}") from None
        except ValueError as error:
            raise SpecError(f"{path}: {error}") from None

    def imports(self, module: str) -> list[str]:
        """The names in a module's import statements."""
        package = module.split(".")[: None if self.modules[module].endswith("__init__.py") else -1]
        return list(dict.fromkeys(each.absolute(package) for each in self.outline(module).imports))

    def marks(self) -> dict[str, str]:
        """By path: digests that leave out comments, docstrings and formatting."""
        return {path: mark_of(path, source) for path, source in self.files.items()}

    def moved(self, move: Callable[[str], str]) -> "Sources":
        """The same, with each path as `move` gives it."""
        return replace(
            self,
            search_path=list(map(move, self.search_path)),
            files={move(path): content for path, content in self.files.items()},
            modules={name: move(path) for name, path in self.modules.items()},
        )

    def install(self) -> None:
        """Make the next import of these modules use these bytes."""
        sys.path[:] = dict.fromkeys([*self.search_path, *sys.path])
        others = [finder for finder in sys.meta_path if not isinstance(finder, Sources)]
        sys.meta_path[:] = [self, *others]

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> Any:
        """As a finder on `sys.meta_path`. Other local modules are read now."""
        if file := self.modules.get(name):
            source = self.files[file]
        elif file := _local_file(name, path):
            source = Path(file).read_bytes()
        else:
            return None
        spec = ModuleSpec(name, Loader(name, file, source), origin=file)
        spec.has_location = True
        if file.endswith("__init__.py"):
            spec.submodule_search_locations = [str(Path(file).parent)]
        return spec

    def _locate(self, name: str, path: list[str]) -> str | None:
        """A module's file: on the path, through an editable install, or as the caller has it."""
        if (file := file_on(path, name)) or "." in name or name in sys.stdlib_module_names:
            return file
        for finder in sys.meta_path:
            if finder is not PathFinder and "editable" in repr(finder).lower():
                spec = finder.find_spec(name, None)
                if spec and spec.origin:
                    return spec.origin
        module = sys.modules.get(name)
        if name == "__main__" or isinstance(getattr(module, "__loader__", None), Loader):
            return None
        file = file_of(module)
        return file if file and Path(file).is_file() else None


class Loader(SourceFileLoader):
    """Runs given bytes. It skips the bytecode cache, which misses an edit within a second."""

    def __init__(self, name: str, path: str, source: bytes) -> None:
        super().__init__(name, path)
        self.source = source

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.source, self.path)


def file_on(path: list[str], name: str) -> str | None:
    spec = PathFinder.find_spec(name.rpartition(".")[2], path)
    return os.path.normpath(spec.origin) if spec and spec.origin else None


def _local_file(name: str, path: Sequence[str] | None) -> str | None:
    if name.partition(".")[0] in sys.stdlib_module_names:
        return None
    if path is not None and not any(is_local(name, f"{folder}/.py") for folder in path):
        return None
    file = file_on(sys.path if path is None else list(path), name)
    return file if is_local(name, file) else None
