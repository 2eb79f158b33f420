"""Whether a fork of this process would be as good as a new one that had done the same imports.

A fork copies memory and nothing else. Threads do not come along, and open files, shared memory,
child processes and temporary folders would be common to all forks.
"""

import functools
import inspect
import os
import stat
import sys
import threading
import time
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

from sweeps.code.sources import is_installed
from sweeps.worker.addresses import original_of
from sweeps.worker.descriptors import descriptors, numbers

HARMLESS_DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom", "/dev/tty")


def fork() -> int:
    """Without Python's warning of threads, for those that `has_threads` lets pass."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return os.fork()


def has_jemalloc() -> bool:
    """Whether the thread of PyArrow's allocator runs, of which Python warns at each fork."""
    return any(name.startswith("jemalloc") for name in _thread_names())


def has_threads() -> bool:
    """Such as CUDA's, JAX's or OpenMP's. Those of jemalloc and OpenBLAS are made to be forked."""
    if threading.active_count() > 1:
        return True
    if _other_threads():
        if not (child := fork()):  # OpenBLAS ends its own before a fork, and starts them on demand
            os._exit(0)
        os.waitpid(child, 0)
        time.sleep(0.01)
    return _other_threads()


class Import:
    """Made before the user's module is imported, to tell afterwards what that has left behind."""

    def __init__(self) -> None:
        self.ours = numbers()
        self.maps = _shared_memory()
        self.temporary: list[str] = []  # made by `tempfile`
        self.unseeded = False
        self.offsets: dict[int, int] = {}  # of files that are open for reading

    def watch_generators(self, module: Any) -> None:
        """`numpy.random`, whose generators draw their seed from the system if they get none."""
        make = module.default_rng

        @functools.wraps(make)
        def default_rng(seed: Any = None) -> Any:
            caller = inspect.currentframe().f_back.f_code.co_filename  # type: ignore[union-attr]
            self.unseeded |= seed is None and not is_installed(caller)  # SciPy makes one too
            return make(seed)

        module.default_rng = default_rng

    def obstacle(self) -> str | None:
        """What keeps this process from being forked, as the end of a sentence."""
        if sys.platform != "linux":
            return "forking is unsafe on this system"
        for each in descriptors(self.ours):
            name = os.readlink(f"/proc/self/fd/{each.number}")  # noqa: PTH115
            if each.is_file and not each.writable:
                self.offsets[each.number] = os.lseek(each.number, 0, os.SEEK_CUR)
            elif name not in HARMLESS_DEVICES and not stat.S_ISDIR(each.status.st_mode):
                return f"importing leaves {_shown(name)} open"
        if made := [path for path in self.temporary if os.path.lexists(path)]:
            return f"importing makes the temporary {made[0]}"
        if _shared_memory() - self.maps:
            return "importing makes shared memory"
        if self.unseeded:
            return "importing makes a NumPy generator without a seed"
        if _has_children():
            return "importing starts a process"
        if has_threads() or _has_numba_threads():
            return "importing starts threads, as CUDA, JAX and parallel loops do"
        return None

    def rewind(self) -> None:
        """In a fork: the one before it has moved the offsets, which forks share."""
        for number, offset in self.offsets.items():
            os.lseek(number, offset, os.SEEK_SET)


def held_files() -> set[str]:
    """The files of the copy that this process has open or mapped, by their original paths."""
    import psutil

    paths = [file.path for file in psutil.Process().open_files()]
    paths += [line.split(maxsplit=5)[-1] for line in _maps()]
    return set(filter(None, map(original_of, paths)))


def _other_threads() -> bool:
    return sum(not name.startswith("jemalloc") for name in _thread_names()) > 1


def _thread_names() -> list[str]:
    names = []
    for path in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):  # it has just ended
            names.append(path.read_text())
    return names


def _has_numba_threads() -> bool:
    """Its OpenMP layer aborts a fork that uses it, even where it has only one thread."""
    with suppress(KeyError, ValueError):
        return bool(sys.modules["numba"].threading_layer())
    return False


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _maps() -> list[str]:
    maps = Path("/proc/self/maps")
    return os.fsdecode(maps.read_bytes()).splitlines() if maps.exists() else []


def _shared_memory() -> set[str]:
    return {line for line in _maps() if line.split()[1] in ("rw-s", "rwxs")}


def _shown(name: str) -> str:
    return Path(name).name if original_of(name) else name
