"""A user's source files: finding them through their imports, and importing exactly those bytes."""

import ast
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import Any

from sweeps.errors import SpecError

OURS = ("sweeps", "rnn_kernels")


def is_local(module: str, file: str | None) -> bool:
    """Whether a module is the user's own, not Python's, a library's or ours."""
    if not file or not file.endswith(".py") or module.partition(".")[0] in OURS:
        return False
    installed = {"site-packages", "dist-packages"} & set(Path(file).parts)
    return not installed and not file.startswith(sysconfig.get_path("stdlib"))


@dataclass
class Sources:
    """A snapshot. Workers import from it, so an edit during a run cannot reach a late worker."""

    search_path: list[str]
    files: dict[str, bytes] = field(default_factory=dict)  # by path
    modules: dict[str, str] = field(default_factory=dict)  # name -> path
    libraries: set[str] = field(default_factory=set)  # other packages that they import
    texts: set[str] = field(default_factory=set)  # string literals, which may name data files

    def add_file(self, module: str, path: str) -> None:
        if module in self.modules:
            return
        self.modules[module] = path
        self.files[path] = Path(path).read_bytes()
        try:
            tree = ast.parse(self.files[path], path)
        except SyntaxError as error:
            raise SpecError(f"{path}, line {error.lineno}: {error.msg}") from None
        package = module.split(".")[: None if path.endswith("__init__.py") else -1]
        for node in ast.walk(tree):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                self.texts.add(node.value)
            for name in _imported(node, package):
                self.add_import(name)

    def add_import(self, dotted: str, installed_too: bool = False) -> None:
        """Add a module and the packages above it, if they are local. Nothing is executed."""
        parts, path = dotted.split("."), self.search_path
        self.libraries.add(parts[0])
        for depth, part in enumerate(parts, 1):
            name = ".".join(parts[:depth])
            spec = PathFinder.find_spec(part, path)
            if spec is None:
                return
            if spec.origin and (is_local(name, spec.origin) or (installed_too and name == dotted)):
                self.add_file(name, spec.origin)
            # A namespace package's own path object would look `part` up again on sys.path.
            path = [str(Path(folder, part)) for folder in path if Path(folder, part).is_dir()]

    def moved(self, old: Path, new: Path) -> "Sources":
        """The same, in a copy of the folder `old`."""

        def move(path: str) -> str:
            return str(new / Path(path).relative_to(old))

        return replace(
            self,
            search_path=[move(path) for path in self.search_path if Path(path).is_relative_to(old)],
            files={move(path): content for path, content in self.files.items()},
            modules={name: move(path) for name, path in self.modules.items()},
        )

    def install(self) -> None:
        """Make the next import of these modules use the snapshot."""
        sys.path[:] = dict.fromkeys([*self.search_path, *sys.path])
        others = [finder for finder in sys.meta_path if not isinstance(finder, Sources)]
        sys.meta_path[:] = [self, *others]

    def forget_other_versions(self) -> None:
        """A notebook may hold older modules. Current ones stay, and so do their classes."""
        loaded = {name: sys.modules[name] for name in self.modules if name in sys.modules}
        for name, module in loaded.items():
            loader, path = getattr(module, "__loader__", None), self.modules[name]
            if not (
                isinstance(loader, _Loader)
                and (loader.path, loader.source) == (path, self.files[path])
            ):
                for each in loaded:  # the others may refer to it
                    del sys.modules[each]
                return

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> Any:
        if (file := self.modules.get(name)) is None:
            return None
        package = file.endswith("__init__.py")
        spec = ModuleSpec(name, _Loader(name, file, self.files[file]), origin=file)
        spec.has_location = True
        spec.submodule_search_locations = [str(Path(file).parent)] if package else None
        return spec


class _Loader(SourceFileLoader):
    """Skips the bytecode cache too, which misses an edit within the same second."""

    def __init__(self, name: str, path: str, source: bytes) -> None:
        super().__init__(name, path)
        self.source = source

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.source, self.path)


def _imported(node: ast.AST, package: list[str]) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        base = package[: len(package) + 1 - node.level] if node.level else []
        for alias in node.names:  # each may be a submodule
            yield ".".join([*base, *filter(None, [node.module]), alias.name])
