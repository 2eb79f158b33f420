"""Which files of a worker's copy any program has read or written, as Linux's inotify tells it."""

import sys
from collections.abc import Iterable
from multiprocessing.connection import wait
from typing import Any, NamedTuple

if sys.platform == "linux":
    from inotify_simple import INotify, flags

    _READ = flags.ACCESS | flags.CLOSE_NOWRITE | flags.MOVED_FROM  # it may be read elsewhere then
    _CHANGED = flags.MODIFY | flags.ATTRIB | flags.MOVED_FROM | flags.MOVED_TO
    _CHANGED |= flags.CREATE | flags.DELETE | flags.DELETE_SELF


class Touched(NamedTuple):
    """Files by their original paths."""

    read: set[str]  # before any change to them
    read_later: set[str]
    changed: set[str]
    opened_to_write: set[str]  # through a memory map, neither reads nor writes are heard


class Activity:
    """`complete` is False once something may have been missed, or if there is no inotify."""

    def __init__(self) -> None:
        self.inotify: Any = None
        self.folders: dict[int, str] = {}
        self.touched = Touched(set(), set(), set(), set())
        self.complete = False
        if sys.platform == "linux":
            try:
                self.inotify, self.complete = INotify(), True
            except OSError:  # a user has only so many
                return

    def watch(self, address: str, folders: Iterable[str]) -> None:
        for folder in folders if self.inotify else ():
            try:
                mask = _READ | _CHANGED | flags.CLOSE_WRITE
                self.folders[self.inotify.add_watch(address + folder, mask)] = folder
            except OSError:
                self.complete = False

    def has_news(self) -> bool:
        return bool(self.inotify and wait([self.inotify], 0))

    def listen(self) -> None:
        """Take in the events so far. The system holds only some thousands."""
        read, read_later, changed, opened_to_write = self.touched
        for watch, mask, _, name in self.inotify.read(0) if self.inotify else ():
            if mask & flags.Q_OVERFLOW:
                self.complete = False
            elif watch in self.folders and name != "__pycache__":
                path = f"{self.folders[watch]}/{name}".rstrip("/")
                if mask & _READ and not mask & flags.ISDIR:
                    (read_later if path in changed else read).add(path)
                if mask & _CHANGED:
                    changed.add(path)
                if mask & flags.CLOSE_WRITE:
                    opened_to_write.add(path)

    def take(self) -> Touched:
        self.listen()
        touched, self.touched = self.touched, Touched(set(), set(), set(), set())
        return touched

    def forget(self) -> None:
        """What the worker has done itself."""
        if self.inotify:
            self.inotify.read(0)

    def close(self) -> None:
        if self.inotify:
            self.inotify.close()
