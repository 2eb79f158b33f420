"""The settings of a process and of common libraries, which a trial may change in passing."""

import _signal  # without the enums, which cost microseconds
import _thread
import decimal
import gc
import logging
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.random import mtrand

from sweeps.worker.memory import Tracked

LIBRARIES = ("torch", "jax", "matplotlib", "pandas")


def of_any_thread() -> Iterator[Tracked]:
    """The settings that can be put back from any thread."""
    yield Tracked(_working_folder, os.chdir)
    yield Tracked(os.environ._data.copy, _set_environment)  # type: ignore[attr-defined]
    yield Tracked(lambda: (sys.path[:], sys.argv[:], warnings.filters[:]), _set_lists)
    yield Tracked(partial(attrgetter("stdin", "stdout", "stderr"), sys), _set_streams)
    yield Tracked(sys.getrecursionlimit, sys.setrecursionlimit)
    yield Tracked(lambda: decimal.getcontext().prec, partial(setattr, decimal.getcontext(), "prec"))
    yield Tracked(gc.isenabled, lambda was: gc.enable() if was else gc.disable())
    yield Tracked(partial(getattr, logging.root.manager, "disable"), logging.disable)
    yield Tracked(mtrand.get_bit_generator, mtrand.set_bit_generator)
    yield Tracked(np.geterr, lambda was: np.seterr(**was))
    yield Tracked(np.get_printoptions, lambda was: np.set_printoptions(**was))


def of_process() -> Iterator[Tracked]:
    yield from of_any_thread()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGALRM):
        yield Tracked(partial(_signal.getsignal, number), partial(_signal.signal, number))
    yield Tracked(partial(signal.getitimer, signal.ITIMER_REAL), lambda _: signal.alarm(0))
    usual = os.umask(0o77)
    os.umask(usual)
    yield Tracked(partial(os.umask, usual), None)  # reading it also puts it back
    streams = sys.stdin, sys.stdout, sys.stderr
    yield Tracked(lambda: streams[0].closed or streams[1].closed or streams[2].closed, None)
    yield Tracked(_threads, None)
    yield Tracked(_has_children, None)


def of_library(name: str) -> Iterator[Tracked]:
    """Of one of LIBRARIES, which has been imported."""
    library = sys.modules[name]
    if name == "torch":
        yield Tracked(library.get_default_dtype, library.set_default_dtype)
        yield Tracked(library.is_grad_enabled, library.set_grad_enabled)
        yield Tracked(library.get_num_threads, library.set_num_threads)
        yield Tracked(library.get_default_device, None)
        yield Tracked(library.is_anomaly_enabled, None)
        yield Tracked(library.are_deterministic_algorithms_enabled, None)
        yield Tracked(library.get_float32_matmul_precision, library.set_float32_matmul_precision)
        for flag in ("benchmark", "deterministic"):
            cudnn = library.backends.cudnn
            yield Tracked(partial(getattr, cudnn, flag), partial(setattr, cudnn, flag))
    elif name == "jax":
        for flag in ("jax_enable_x64", "jax_default_matmul_precision", "jax_debug_nans"):
            config = library.config
            yield Tracked(partial(getattr, config, flag), partial(config.update, flag))
    elif name == "matplotlib":
        yield _entries(library.rcParams, ignored="backend")
        yield Tracked(_open_figures, lambda _: sys.modules["matplotlib.pyplot"].close("all"))
    elif name == "pandas":
        for group in ("mode", "compute", "future", "display"):
            yield _entries(getattr(library.options, group).d)


class Loggers:
    """A handler that one trial adds would otherwise write the next one's lines to its file."""

    def __init__(self, is_library: Callable[[str], bool]) -> None:
        self.is_library = is_library
        self.known = 0
        self.loggers: list[logging.Logger] = [logging.root]
        self.start = {logger: (logger.level, logger.handlers[:]) for logger in self._users()}

    def restore(self) -> None:
        for logger in self._users():
            level, handlers = self.start.get(logger, (logging.NOTSET, []))
            if logger.level != level:
                logger.setLevel(level)
            if logger.handlers != handlers:
                for handler in set(logger.handlers) - set(handlers):
                    handler.close()
                logger.handlers = handlers[:]

    def _users(self) -> list[logging.Logger]:
        if len(named := logging.root.manager.loggerDict) != self.known:
            self.known = len(named)
            self.loggers[1:] = [
                logger
                for name, logger in named.items()
                if isinstance(logger, logging.Logger) and not self.is_library(name.split(".")[0])
            ]
        return self.loggers


def _entries(options: dict[str, Any], ignored: str = "") -> Tracked:
    def read() -> dict[str, Any]:
        return dict(dict.items(options)) | {ignored: None}

    return Tracked(read, lambda was: dict.update(options, {k: was[k] for k in was if k != ignored}))


def _open_figures() -> list[int]:
    pyplot = sys.modules.get("matplotlib.pyplot")
    return pyplot.get_fignums() if pyplot else []


def _working_folder() -> str | None:
    try:
        return os.getcwd()  # noqa: PTH109
    except FileNotFoundError:  # the trial's own, which has been removed
        return None


def _set_environment(was: dict[bytes, bytes]) -> None:
    for name in os.environb.keys() - was.keys():
        del os.environb[name]
    os.environb.update(was)


def _set_lists(was: tuple[list[str], list[str], list[Any]]) -> None:
    warnings.resetwarnings()  # also forgets which have been shown
    sys.path[:], sys.argv[:], warnings.filters[:] = was  # type: ignore[index]


def _set_streams(was: tuple[Any, Any, Any]) -> None:
    sys.stdin, sys.stdout, sys.stderr = was


def _threads() -> int:
    """Without the one that tqdm leaves behind, which is harmless and would cost the caches."""
    if not (count := _thread._count()):
        return 0
    return count - sum(type(each).__module__.startswith("tqdm") for each in threading.enumerate())


def _has_children() -> bool:
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return False
    return True
