"""Lets the worker act just before and after a module is first imported."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType
from typing import Any

Surround = Callable[[ModuleSpec], AbstractContextManager[Any] | None]


class ImportHook:
    """A finder that finds nothing itself. `surround` gives a context to run a module in."""

    def __init__(self, surround: Surround) -> None:
        self.surround = surround

    def install(self) -> None:
        sys.meta_path[:] = [self, *(finder for finder in sys.meta_path if finder is not self)]

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (f.find_spec(name, path, target) for f in later if hasattr(f, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec and isinstance(spec.loader, SourceFileLoader) and (context := self.surround(spec)):
            loader = spec.loader

            def run_module(module: ModuleType) -> None:
                del loader.exec_module
                with context:
                    loader.exec_module(module)

            loader.exec_module = run_module  # type: ignore[method-assign]
        return spec
