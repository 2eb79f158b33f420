"""Hears which files in some folders are read, by any program. Only Linux can tell."""

import ctypes
import os
import select
import struct
from collections.abc import Iterable

_READ = 0x1 | 0x10  # inotify: accessed, and closed without writing
_FOLDER = 0x40000000
_EVENT = struct.Struct("iIII")  # the watch, what happened, a cookie, the length of the name
_libc = ctypes.CDLL(None)


class Readers:
    """Without inotify it hears nothing."""

    def __init__(self, folders: Iterable[str]) -> None:
        self.folders: dict[int, str] = {}
        self.poll = select.poll()
        self.events = _libc.inotify_init1(os.O_CLOEXEC) if hasattr(_libc, "inotify_init1") else -1
        if self.events >= 0:
            self.poll.register(self.events, select.POLLIN)
            for folder in folders:
                self.folders[_libc.inotify_add_watch(self.events, os.fsencode(folder), _READ)] = (
                    folder
                )

    def take(self) -> set[str]:
        """The files that have been read since the last call."""
        paths = set()
        while self.poll.poll(0):
            events, at = os.read(self.events, 2**16), 0
            while at < len(events):
                watch, what, _, length = _EVENT.unpack_from(events, at)
                at += _EVENT.size + length
                if length and not what & _FOLDER:
                    name = os.fsdecode(events[at - length : at].rstrip(b"\0"))
                    paths.add(f"{self.folders[watch]}/{name}")
        return paths
