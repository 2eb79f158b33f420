"""Keeps the private Ray between sweeps, so that the next one in this process starts at once.

It ends when it has been idle for a while, at exit, and before anything that it would disturb:
the user's own `ray.init`, or a fork.
"""

import atexit
import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from sweeps.compute import limits
from sweeps.compute.local import LocalRay, hidden_until_init

IDLE_SECONDS = 120
LOOK_SECONDS = 1


class Keeper:
    """The owner of this process's private Ray."""

    def __init__(self) -> None:
        self.turn = threading.Lock()  # held by the sweep that is running
        self._lock = threading.RLock()  # for the fields below
        self._kept: LocalRay | None = None
        self._started_under: object = None
        self._idle = ExitStack()  # undoes all that goes with being kept

    @contextmanager
    def lend(self, workers: int) -> Iterator[LocalRay]:
        """The kept Ray, or a new one. After an error or Ctrl-C, it is not kept."""
        with self.turn:
            local = self._take() or self._start(workers)
            try:
                yield local
            except BaseException:
                local.close()
                raise
            self._keep(local)

    def release(self) -> None:
        """End the kept Ray, if there is one."""
        with self._lock:
            local, self._kept = self._kept, None
            if local:
                with self._idle:  # last, so that a `ray.init` in another thread waits for this
                    local.close()

    def _start(self, workers: int) -> LocalRay:
        self._started_under = _circumstances()
        return LocalRay(workers)

    def _take(self) -> LocalRay | None:
        with self._lock:
            if self._kept and not (self._kept.alive and self._started_under == _circumstances()):
                self.release()
            local, self._kept = self._kept, None
            self._idle.close()
            return local

    def _keep(self, local: LocalRay) -> None:
        with self._lock:
            self._kept, taken = local, threading.Event()
            self._idle.enter_context(hidden_until_init(self.release))
            self._idle.callback(taken.set)
            threading.Thread(target=self._watch, args=(local, taken), daemon=True).start()

    def _watch(self, local: LocalRay, taken: threading.Event) -> None:
        deadline = time.monotonic() + IDLE_SECONDS
        while local.alive and time.monotonic() < deadline:
            if taken.wait(LOOK_SECONDS):
                return
        with self._lock:
            if not taken.is_set():
                self.release()


def _circumstances() -> object:
    """What Ray's processes take from this one when they start, and a job cannot change later."""
    variables = {
        name: value
        for name, value in os.environ.items()
        if name.startswith("RAY_") or name.endswith("VISIBLE_DEVICES") or name == "TMPDIR"
    }
    return variables, limits.cpu_set()


keeper = Keeper()
atexit.register(keeper.release)  # runs before Ray's own, which sleeps for half a second
os.register_at_fork(before=keeper.release)
