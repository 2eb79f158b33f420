"""Tells, in one system call, whether a trial was signalled or touched its workspace."""

import ctypes
import os
import select
import signal
from contextlib import suppress

FROM_OUTSIDE = frozenset({signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGKILL})
_CHANGES = 0x2 | 0x4 | 0x40 | 0x80 | 0x100 | 0x200  # inotify: modify, attrib, move, create, delete
_libc = ctypes.CDLL(None)


class Alarms:
    """Without inotify, as on macOS, every trial is taken to have touched its workspace."""

    def __init__(self) -> None:
        # Python writes each signal there, whichever handler the user's code has installed.
        self.signals, self.wakeup = os.pipe()
        os.set_blocking(self.wakeup, False)
        signal.set_wakeup_fd(self.wakeup)
        self.changes = _libc.inotify_init() if hasattr(_libc, "inotify_init") else -1
        self.watching = self.changes >= 0
        self.poll = select.poll()
        for descriptor in (self.signals, self.changes) if self.watching else (self.signals,):
            os.set_blocking(descriptor, False)
            self.poll.register(descriptor, select.POLLIN)

    def watch(self, folders: list[str]) -> None:
        """Also forgets the changes so far."""
        for folder in folders if self.watching else ():
            if _libc.inotify_add_watch(self.changes, os.fsencode(folder), _CHANGES) < 0:
                self.watching = False
        if self.changes >= 0:
            _drain(self.changes)

    def take(self) -> tuple[int | None, bool]:
        """The signal that came from outside, if any, and whether files may have changed."""
        if not (ready := self.poll.poll(0)):
            return None, not self.watching
        heard = FROM_OUTSIDE.intersection(_drain(self.signals))
        touched = not self.watching or any(descriptor == self.changes for descriptor, _ in ready)
        return min(heard, default=None), touched


def _drain(descriptor: int) -> bytes:
    content = b""
    with suppress(BlockingIOError):
        while True:
            content += os.read(descriptor, 2**16)
    return content
