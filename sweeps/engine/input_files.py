"""The single files that trials depend on, each with its mark (see `marks`).

A file that trials met in their copies is marked from the snapshot, and cannot change during a
run. A *real* one, which they reached by an absolute path, is marked from the disk and is looked
at again and again.
"""

import os
from collections.abc import Iterator

from sweeps.code.snapshot import FOLDER, Snapshot, holder
from sweeps.engine import marks
from sweeps.engine.collisions import Collisions
from sweeps.engine.marks import ABSENT, UNKNOWN
from sweeps.engine.places import Places
from sweeps.storage.manifest import Manifest


class InputFiles:
    """Paths that trials write are `outputs`, unless they had read what was there before."""

    def __init__(self, snapshot: Snapshot, places: Places, collisions: Collisions) -> None:
        self.snapshot, self.places, self.collisions = snapshot, places, collisions
        self.marks: dict[str, str] = {}
        self.stamps: dict[str, marks.Stamp | None] = {}  # of the real files
        self.read: set[str] = set()  # real ones that a trial has opened, in this run or earlier
        self.outputs: set[str] = set()
        self.appeared: set[str] = set()  # in this run, where a trial had looked in vain

    def recall(self, manifest: Manifest) -> Iterator[tuple[str, str]]:
        """Watch what the stored trials depended on. Yields each path that has changed, and how."""
        real, read = (set(manifest.code.get(key, ())) for key in ("real", "read"))
        for name, was in manifest.watched.items():
            path = self.places.stored_path(name)
            if was is None:
                self.outputs |= {path} if name not in manifest.unsteady else set()
            elif self.places.can_be_input(path):
                self._mark(path, name in real or not self.snapshot.layout.copies(path), was)
                self.read |= {path} if name in read else set()
                if not marks.is_same(path, was, now := self.marks[path]):
                    yield path, " (new)" if was == ABSENT else " (gone)" if now == ABSENT else ""

    def save(self, manifest: Manifest) -> None:
        name = self.places.name
        manifest.watched = dict.fromkeys(map(name, sorted(self.outputs)))
        manifest.watched |= {name(path): mark for path, mark in self.marks.items()}
        manifest.code["real"] = sorted(map(name, self.stamps))
        manifest.code["read"] = sorted(map(name, self.read))

    def add_copied(self, path: str, read: bool = True) -> None:
        """It was read in a copy, or only looked for."""
        if self._is_news(path, read):
            self._mark(path, path in self.stamps, "" if read else ABSENT)

    def add_named(self, path: str) -> None:
        """A real file that any program may read unseen, since the spec names it."""
        if path not in self.outputs and self._is_news(path, read=True):
            self._mark(path, real=True)

    def add_probe(self, path: str, found: object) -> None:
        """A trial has looked for a real file. `found` is as in `Observation`."""
        is_output = path in self.outputs or self.collisions.writers_of(path)
        if found != FOLDER and not is_output and self._is_news(path, read=False):
            self._mark(path, True, ABSENT)
            if found is None and self.marks[path] != ABSENT:
                self.marks[path], self.stamps[path] = ABSENT, (0, 0, 0)  # and has come since

    def add_read(self, trial: str, path: str, seen: tuple[int, int]) -> None:
        """A trial has opened a real file, which then had this size and time."""
        writers, now = self.collisions.writers_of(path), marks.stamp(path)
        if trial in writers or (path in self.outputs and not writers):
            self._take_for_output(path)  # its own, also where it resumes in a later run
            return
        self.read.add(path)
        if not writers and (path in self.appeared or self.marks.get(path) == ABSENT):
            self.marks[path], self.stamps[path] = UNKNOWN, None
        elif self._is_news(path, read=True) or path not in self.stamps:
            if now and now[:2] != seen and now[2] >= self.collisions.began:
                self.marks[path], self.stamps[path] = UNKNOWN, None
            elif now:  # else it was a temporary file, or only the worker's machine has it
                self._mark(path, real=True)
            else:
                self.read.discard(path)

    def add_write(self, path: str) -> None:
        """A trial has written a real file."""
        if path in self.stamps and path not in self.read:
            self._take_for_output(path)
        elif path not in self.marks and self.snapshot.layout.copies(path):
            self.outputs.add(path)  # or it would be a new file in the next snapshot

    def look(self) -> Iterator[str]:
        """The real files that have changed since they were marked."""
        for path, was in list(self.stamps.items()):
            if (now := marks.stamp(path)) == was and self.marks[path] != UNKNOWN:
                continue
            mark = self.marks[path]
            if marks.is_same(path, mark, marks.file_mark(path, mark)):
                self.stamps[path] = now
            elif not marks.is_of_content(mark):  # a lock or a signal, unless a trial now reads it
                self._forget(path)
                self.appeared |= {path} if mark == ABSENT else set()
            elif now is None and (was is None or was[2] >= self.collisions.began):
                self._forget(path)  # it came and went within the run
            else:
                yield path

    def _is_news(self, path: str, read: bool) -> bool:
        known = path in self.marks and (not read or marks.is_of_content(self.marks[path]))
        return not known and self.places.can_be_input(path)

    def _mark(self, path: str, real: bool, earlier: str = "") -> None:
        if not real:
            self.marks[path] = marks.snapshot_mark(self.snapshot, path, earlier)
        elif holder(path, self.snapshot.layout.shared) and marks.is_of_content(earlier):
            self.marks[path] = marks.file_mark(path, earlier)  # during a run, `sharing` has it
        else:
            self.stamps[path] = marks.stamp(path)
            self.marks[path] = marks.file_mark(path, earlier)
        self.outputs.discard(path)

    def _take_for_output(self, path: str) -> None:
        self._forget(path)
        if os.path.lexists(path):
            self.outputs.add(path)

    def _forget(self, path: str) -> None:
        self.marks.pop(path, None)
        self.stamps.pop(path, None)
        self.read.discard(path)
