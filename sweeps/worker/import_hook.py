"""A finder that leads imports into a worker's copy, and acts around a module's first import."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from types import ModuleType
from typing import Any

Surround = Callable[[str], AbstractContextManager[Any] | None]


class ImportHook:
    """It finds nothing itself, but asks the other finders."""

    def __init__(self, in_copy: Callable[[str], str], surround: Surround) -> None:
        """in_copy: gives the copy of a file. surround: gives a context to run a module in."""
        self.in_copy, self.surround = in_copy, surround

    def install(self) -> None:
        sys.meta_path[:] = [self, *(finder for finder in sys.meta_path if finder is not self)]

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (f.find_spec(name, path, target) for f in later if hasattr(f, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec and spec.origin and (copy := self.in_copy(spec.origin)) != spec.origin:
            spec = spec_from_file_location(name, copy)  # found through `pip install -e`, say
        if spec and isinstance(spec.loader, SourceFileLoader) and (context := self.surround(name)):
            loader = spec.loader

            def run_module(module: ModuleType) -> None:
                del loader.exec_module
                with context:
                    loader.exec_module(module)

            loader.exec_module = run_module  # type: ignore[method-assign]
        return spec
