"""A worker's clock, its time limit, and the record that it leaves if it dies.

Compiled code cannot be interrupted, so the limit is an alarm signal that ends the process. A
small file then tells the driver which trial was running, and where.
"""

import faulthandler
import mmap
import os
import signal
import struct
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

POSITION = struct.Struct("qq")  # the pack's number, and the trial's place in it


class Clock:
    """Times one trial at a time, and stands still while Numba compiles or loads its cache."""

    def __init__(self, limit: float | None) -> None:
        self.limit = limit
        self.spent = 0.0
        self.since: float | None = None
        self.compiling = 0
        self.interrupted = False
        self.listening = False

    def start(self) -> None:
        if not self.listening and "numba" in sys.modules:
            self._listen()
        self.spent = 0.0
        self._resume()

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

    def _listen(self) -> None:
        from numba.core import entrypoints, event

        entrypoints.init_all()  # or the first call would scan for plug-ins on the clock
        clock, self.listening = self, True

        class Listener(event.Listener):
            def on_start(self, _: Any) -> None:
                clock.compiling += 1
                if clock.compiling == 1:
                    clock.interrupted = clock.since is not None
                    clock.stop()

            def on_end(self, _: Any) -> None:
                clock.compiling -= 1
                if clock.compiling == 0 and clock.interrupted:
                    clock._resume()

        event.register("numba:compiler_lock", Listener())


class BlackBox:
    def __init__(self, folder: str) -> None:
        descriptor, self.path = tempfile.mkstemp(prefix="box-", dir=folder)
        self.file = os.fdopen(descriptor, "r+b", buffering=0)
        self.file.write(POSITION.pack(-1, -1))
        self.memory = mmap.mmap(descriptor, POSITION.size)
        faulthandler.enable(self.file)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        faulthandler.register(signal.SIGALRM, self.file, chain=True)

    def mark(self, pack: int, place: int) -> None:
        POSITION.pack_into(self.memory, 0, pack, place)


class LastWords(NamedTuple):
    pack: int
    place: int
    timed_out: bool
    stack: str


def last_words(path: str) -> LastWords:
    """Read a dead worker's black box, on its node."""
    content = Path(path).read_bytes()
    dump = content[POSITION.size :].decode(errors="replace")
    crash = dump.partition("\n")[0] if dump.startswith("Fatal") else ""
    ours = str(Path(__file__).with_name("runner.py"))
    thread = next((block for block in dump.split("\n\n") if ours in block), "")
    frames = thread.partition(f'  File "{ours}"')[0].splitlines()[1:]
    stack = "\n".join(filter(None, [*reversed(frames), crash]))
    pack, place = POSITION.unpack_from(content)
    return LastWords(pack, place, bool(dump) and not crash, stack)
