"""A trial's clock and time limit.

Compiled code cannot be interrupted, so the limit is an alarm signal that ends the process.
"""

import faulthandler
import os
import signal
import time
from pathlib import Path
from typing import Any

EXIT_SECONDS = 2.0  # the least that a trial gets for that, however close to its limit it ended


class Clock:
    """Times one trial at a time, and stands still while Numba compiles or loads its cache."""

    def __init__(self, limit: float | None) -> None:
        self.limit = limit
        self.spent = 0.0
        self.since: float | None = None
        self.compiling = 0
        self.interrupted = False
        self.compiling_seconds = 0.0  # in the present trial

    def start(self) -> None:
        self.spent = self.compiling_seconds = 0.0
        self._resume()

    def go_on(self) -> None:
        """After the function has returned, for the process to exit."""
        self.spent = min(self.spent, (self.limit or 0) - EXIT_SECONDS)
        self._resume()

    def read(self) -> float:
        return self.spent + (time.perf_counter() - self.since if self.since else 0)

    def stop(self) -> float:
        if self.since is not None:
            self.spent += time.perf_counter() - self.since
            self.since = None
            if self.limit:
                signal.setitimer(signal.ITIMER_REAL, 0)
        return self.spent

    def _resume(self) -> None:
        if self.limit:
            signal.setitimer(signal.ITIMER_REAL, max(self.limit - self.spent, 1e-3))
        self.since = time.perf_counter()

    def listen_to_numba(self) -> None:
        from numba.core import entrypoints, event

        entrypoints.init_all()  # or the first call would scan for plug-ins on the clock
        clock = self

        class Listener(event.Listener):
            def on_start(self, _: Any) -> None:
                clock.compiling += 1
                if clock.compiling == 1:
                    clock.interrupted = clock.since is not None
                    clock.stop()
                    self.began = time.perf_counter()

            def on_end(self, _: Any) -> None:
                clock.compiling -= 1
                if clock.compiling == 0 and clock.interrupted:
                    clock.compiling_seconds += time.perf_counter() - self.began
                    clock._resume()

        event.register("numba:compiler_lock", Listener())


def record_stacks(path: Path) -> None:
    """Have a crash, or the time limit, leave the stack in a file before it ends the process."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    faulthandler.enable(descriptor)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    faulthandler.register(signal.SIGALRM, descriptor, chain=True)


def recorded_stack(path: Path) -> str:
    """The user's frames, innermost last, as in a traceback."""
    dump = path.read_text(errors="replace") if path.exists() else ""
    crash = dump.partition("\n")[0] if dump.startswith("Fatal") else ""
    ours = f'  File "{Path(__file__).parents[1]}/'
    worker = tuple(f"{ours}{part}/" for part in ("worker", "code"))
    thread = next((block for block in dump.split("\n\n") if worker[0] in block), "")
    frames = [line for line in thread.splitlines()[1:] if not line.startswith(worker)][:-1]
    return "\n".join(filter(None, [*reversed(frames), crash]))
