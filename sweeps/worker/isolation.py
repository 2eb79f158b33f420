"""Makes a process as good as new after a trial, or says that it must be replaced.

A new process would be simpler, but would lose `functools` caches and compiled code, and would cost
hundreds of times what a quick trial does. So the process is replaced when a trial left something
that cannot be undone, and also after a long trial if there is nothing to lose.
"""

import gc
import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import psutil

from sweeps.code.sources import OURS, is_local
from sweeps.worker import generators, settings
from sweeps.worker.memory import Memory, Snapshot

LONG_SECONDS = 1.0  # beside which a fork costs nothing
FORK_SECONDS = 0.01
MEMORY_SECONDS = 0.05  # between looks at the size of the process
MAX_GROWTH = 2**28  # bytes, or half its size


class Isolation:
    """The state of a process after the user's code was imported, to which each trial returns."""

    def __init__(self, function: Any, compilations: Callable[[], int]) -> None:
        self.function, self.compilations = function, compilations
        self.modules = _users_modules() | _package_of(function)
        self.settings: list[Snapshot] = []
        self._remember_modules()

    def begin(self, forked: bool) -> None:
        """In the process that is to run the trials."""
        self.forked = forked
        self.known = set(sys.modules)
        self.imported: list[str] = []  # libraries that trials have imported
        self.settings = [Snapshot(settings.of_process())]
        for name in settings.LIBRARIES:
            self.track_library(name)
        self.loggers = settings.Loggers(lambda name: name in sys.modules and not _is_users(name))
        self.first_stock = self.stock = self._stock()
        self.size, self.size_due = math.inf, 0.0

    def track_library(self, name: str) -> None:
        if name in sys.modules:
            self.settings.append(Snapshot(settings.of_library(name)))

    @contextmanager
    def importing(self, name: str) -> Iterator[None]:
        """Around a trial's import of one of the user's modules.

        It stays, with its caches, only if it can neither have seen nor changed the trial's state.
        Otherwise the next trial imports it anew.
        """
        pristine, drawn = not self._changed(), generators.state()
        yield
        after = generators.state()
        if pristine and not self._changed() and all(after[k] == drawn[k] for k in drawn):
            parent, _, child = name.rpartition(".")
            if parent:
                setattr(sys.modules[parent], child, sys.modules[name])
            self.modules.add(name)
            self._remember_modules()

    def restore(self, seconds: float) -> bool:
        """After a trial of that length. Returns whether this process can run another."""
        if len(sys.modules) != len(self.known):
            self._forget_imports()
        self.loggers.restore()
        costly = seconds > LONG_SECONDS or self.check_seconds > FORK_SECONDS
        if costly and self.forked and not self._holds_anything_costly():
            return False
        for snapshot in self.settings:
            if not snapshot.restore():
                return False
        return self.memory.restore() and not self._has_grown()

    def _remember_modules(self) -> None:
        modules = [sys.modules[name] for name in self.modules if name in sys.modules]
        self.memory = Memory([self.function, *modules], self.modules)
        began = time.process_time()
        self.memory.changed()
        self.check_seconds = time.process_time() - began

    def _changed(self) -> bool:
        return self.settings[0].changed() or self.memory.changed()

    def _forget_imports(self) -> None:
        for name in [name for name in sys.modules if name not in self.known]:
            if not _is_users(name):
                self.imported.append(name)
            elif name not in self.modules:
                _forget(name)
        self.known = set(sys.modules)

    def _stock(self) -> tuple[int, int]:
        return self.memory.cached(), self.compilations()

    def _holds_anything_costly(self) -> bool:
        torch = sys.modules.get("torch")
        compilers = "jax" in sys.modules or "torch._inductor.compile_fx" in sys.modules
        on_device = bool(torch and torch.cuda.is_initialized())
        return self._stock() != self.first_stock or compilers or on_device

    def _has_grown(self) -> bool:
        """By more than caches, compiled code and imports explain."""
        if time.monotonic() < self.size_due:
            return False
        self.size_due = time.monotonic() + MEMORY_SECONDS
        process, stock = psutil.Process(), (*self._stock(), len(self.known))
        if stock != self.stock:
            self.stock, self.size = stock, process.memory_info().rss  # type: ignore[assignment]
        limit = self.size + max(MAX_GROWTH, self.size / 2)
        if process.memory_info().rss > limit:
            gc.collect()
        return process.memory_info().rss > limit


@contextmanager
def undoing(function: Any) -> Iterator[None]:
    """For a process that cannot be replaced: put back what the block changes, as far as can be."""
    modules = _users_modules()
    memory = Memory([function], modules)
    snapshot = Snapshot(settings.of_any_thread())
    try:
        yield
    finally:
        for name in _users_modules() - modules:
            _forget(name)
        snapshot.restore()
        memory.restore()


def _forget(module: str) -> None:
    """So that the next import runs it anew."""
    parent, _, child = module.rpartition(".")
    del sys.modules[module]
    if parent in sys.modules:
        vars(sys.modules[parent]).pop(child, None)


def _package_of(function: Any) -> set[str]:
    """The modules of its package, which is the user's also where pip has installed it."""
    package = (getattr(function, "__module__", None) or "").partition(".")[0]
    if package in (*OURS, *sys.stdlib_module_names, "__main__"):
        return set()
    return {name for name in sys.modules if name.partition(".")[0] == package}


def _users_modules() -> set[str]:
    return set(filter(_is_users, list(sys.modules)))


def _is_users(name: str) -> bool:
    file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
    return name != "__main__" and isinstance(file, str) and is_local(name, file)
