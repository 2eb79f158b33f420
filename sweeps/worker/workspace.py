"""A worker's real copy of the snapshot: making it, taking a trial's files out, and resetting it."""

import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from sweeps.code.snapshot import FILE, FOLDER, GUARD, LINK, Entry, Snapshot, holder
from sweeps.errors import SweepError
from sweeps.worker.activity import Activity
from sweeps.worker.addresses import Addresses, remove
from sweeps.worker.differences import OURS, Differences, differences
from sweeps.worker.files import Files

# Every guard is a link to this link, which leads to itself. So following one fails in any program,
# and the system notes it in this link's time of last access.
LOOP = f"{OURS}outside"


class Used(NamedTuple):
    """What was done with the snapshot's own files."""

    read: set[str] | None  # None if any may have been
    changed: set[str]


class Workspace:
    """Paths are the originals' throughout; `place` gives the copy's."""

    def __init__(self, snapshot: Snapshot, home: Path) -> None:
        """home: the worker's own folder, beside which the copy is made."""
        self.snapshot = snapshot
        self.entries = dict(snapshot.entries)  # what a trial is to find; see `keep`
        self.addresses = Addresses(home)
        self.top = os.open(self.addresses.real, os.O_RDONLY)  # wherever it moves
        self.activity = Activity() if snapshot.entries else None

    def build(self) -> None:
        links = [entry.target for entry in self.entries.values()]
        for path in self.snapshot.layout.shared:
            if path in links and not Path(path).exists():
                raise SweepError(
                    f"shared: {os.uname().nodename} has no {path}. What is shared must be at the "
                    "same path on every node; to ship it, take it out of `shared`"
                )
        self._make_link(LOOP, LOOP[1:])
        self._make(self.entries)

    def place(self, path: str) -> Path:
        return Path(self.addresses.real + path)

    def differences(self) -> Differences:
        return differences(self.addresses.real, self.entries)

    def keep(self, found: Differences) -> None:
        """Leave these as they are from now on: a process that lives on has made or opened them."""
        self.entries |= found.found
        for path in found.missing:
            del self.entries[path]
        if self.activity:
            folders = (path for path, entry in found.found.items() if entry.kind == FOLDER)
            self.activity.watch(self.addresses.real, folders)

    def keep_nothing(self) -> None:
        """That process has ended."""
        if self.entries != self.snapshot.entries:
            self.entries = dict(self.snapshot.entries)
            self._reset(self.differences())

    def collect(self, files: Files | None, still_open: Collection[str] = ()) -> Used:
        """Hand what a trial has written to `files`, and put all else back as it was."""
        if not self.activity:
            return Used(set(), set())
        touched, original = self.activity.take(), self.snapshot.entries
        written = touched.changed | touched.opened_to_write
        read = touched.read | (touched.opened_to_write - touched.changed)
        read |= {path for path in touched.read_later if self._begins_as_it_did(path)}
        changed: set[str] = set()
        if written or not self.activity.complete:
            found, missing = self._unlocked_differences(written if self.activity.complete else None)
            for path in (touched.changed & original.keys()) - found.keys() - set(missing):
                if original[path].kind == FILE and not self._is_as_it_was(path):
                    found[path] = original[path]  # written, and its time was then put back
            changed = {*found, *missing} & original.keys()
            # What a process that lives on has open, or made on import, stays where it is.
            staying = {
                path: entry
                for path, entry in found.items()
                if any(holder(each, [path]) for each in still_open)
                or (entry.kind == FILE and self.entries.get(path) != original.get(path))
            }
            if files is not None:
                self._hand_over(found, read, staying, files)
            self.keep(Differences(staying, []))
            self._reset(Differences({k: v for k, v in found.items() if k not in staying}, missing))
        self.activity.forget()
        return Used(read & original.keys() if self.activity.complete else None, changed)

    def followed_guard(self) -> str | None:
        """The path beside the project that some program has tried to reach, if any has."""
        if not os.lstat(LOOP[1:], dir_fd=self.top).st_atime_ns:
            return None
        guards = [path for path, entry in self.entries.items() if entry.kind == GUARD]
        return max(guards, key=lambda path: os.lstat(path[1:], dir_fd=self.top).st_atime_ns)

    def close(self) -> None:
        os.close(self.top)
        self.addresses.close()
        if self.activity:
            self.activity.close()

    def _hand_over(
        self, found: dict[str, Entry], read: set[str], staying: Collection[str], files: Files
    ) -> None:
        real = self.addresses.real
        for path, entry in sorted(found.items(), key=lambda item: item[1].kind == FILE):
            place, name = self.place(path), self._name(path)
            if entry.kind == LINK:  # first, while the files are still there
                target = os.path.normpath(place.parent / entry.target)
                if found.get(target.removeprefix(real), Entry("")).kind == FILE:
                    files.take(name, Path(target), how="link")
            elif entry.kind == FILE:
                was = self.snapshot.entries.get(path)
                only_opened = path in read or (was and was.time == entry.time)
                if not (only_opened and self._is_as_it_was(path)):
                    files.take(name, place, how="copy" if path in staying else "move")

    def _name(self, path: str) -> str:
        """What a written file is called in the results."""
        parts = Path(os.path.relpath(path, self.snapshot.layout.home)).parts
        return "/".join("_parent" if part == ".." else part for part in parts)

    def _unlocked_differences(self, touched: set[str] | None) -> Differences:
        """A trial may have left folders that cannot be read or emptied."""
        while True:
            now = differences(self.addresses.real, self.entries, touched)
            locked = [p for p, entry in now.found.items() if entry.kind == FOLDER and entry.mode]
            if not locked:
                return now
            for path in locked:
                self.place(path).chmod(0o755)

    def _reset(self, now: Differences) -> None:
        for path, entry in reversed(now.found.items()):
            if entry.kind == FOLDER:
                remove(self.place(path))
            else:
                self.place(path).unlink(missing_ok=True)
        for path in [*now.found, *now.missing]:
            if path.endswith(".py"):  # its bytecode goes by the second in which it was written
                shutil.rmtree(self.place(path).with_name("__pycache__"), ignore_errors=True)
        self._make(sorted(self.entries.keys() & {*now.found, *now.missing}))

    def _make(self, paths: Iterable[str]) -> None:
        folders = []
        for path in list(paths):
            entry, place = self.entries[path], self.place(path)
            if entry.kind == FOLDER:
                place.mkdir(exist_ok=True)
                folders.append(path)
            elif entry.kind == GUARD:
                self._make_link(path, os.path.relpath(LOOP, Path(path).parent))
            elif entry.kind == LINK:
                place.symlink_to(entry.target)
            elif entry == self.snapshot.entries.get(path):
                place.write_bytes(self.snapshot.read(path))
                place.chmod(entry.mode)
                os.utime(place, ns=(entry.time, entry.time))
            else:  # made on import by a process that lives on, and removed since
                del self.entries[path]
        if self.activity:
            self.activity.watch(self.addresses.real, ["", *folders])
            self.activity.forget()

    def _make_link(self, path: str, target: str) -> None:
        self.place(path).symlink_to(target)
        os.utime(self.place(path), ns=(0, 0), follow_symlinks=False)

    def _is_as_it_was(self, path: str) -> bool:
        size = self.snapshot.entries.get(path, Entry("")).size
        return self._begins_as_it_did(path) and self.place(path).stat().st_size == size

    def _begins_as_it_did(self, path: str) -> bool:
        if path not in self.snapshot.starts:
            return False
        try:
            with self.place(path).open("rb") as file:
                return file.read(self.snapshot.entries[path].size) == bytes(
                    self.snapshot.read(path)
                )
        except OSError:
            return False


@contextmanager
def copy_of(snapshot: Snapshot) -> Iterator[str]:
    """The address of a copy in which no trial runs."""
    with tempfile.TemporaryDirectory() as home, closing(Workspace(snapshot, Path(home))) as copy:
        copy.build()
        yield copy.addresses.real
