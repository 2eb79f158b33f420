"""A private copy of the spec's folder, in which a trial reads the originals and writes its own.

Files are copied as far as a budget goes, which holds against any program that writes them. The
rest, and all around the folder, are links; `links.guard` replaces those before Python writes.
"""

import os
import pickle
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from sweeps.worker.links import is_kept_whole

MAX_ENTRIES = 2000  # files and folders that are copied
MAX_BYTES = 2**29
FOLDER, LINK = "folder", "link"

Stamp = str | tuple[int, int]  # FOLDER, LINK, or a file's size and time


class Workspace:
    """`tree` stands for the root of the file system, so `..` leads where it should."""

    def __init__(self, home: Path, original: Path) -> None:
        self.home, self.original = home, original
        self.tree = str(home / "tree")
        self.folder = Path(self.tree + str(original))
        self.start: dict[str, Stamp] = {}  # what each trial finds, by the original's path

    def build(self) -> None:
        self.folder.mkdir(parents=True)
        for parent in self.original.parents:
            for entry in _entries(parent):
                with suppress(FileExistsError):  # the way down to the folder
                    os.symlink(entry.path, self.tree + entry.path)  # noqa: PTH211
        fair_share = shutil.disk_usage(self.home).free // (4 * (os.cpu_count() or 1))
        entries, room = MAX_ENTRIES, min(MAX_BYTES, fair_share)
        # A folder is copied whole or linked whole, since `glob` and `walk` skip links within one.
        contents = [list(islice(_walk(e), MAX_ENTRIES + 1)) for e in _entries(self.original)]
        for content in sorted(contents, key=lambda content: (len(content), _size(content[0]))):
            if len(content) > entries:
                os.symlink(content[0].path, self.tree + content[0].path)  # noqa: PTH211
                continue
            entries -= len(content)
            for entry in content:
                room -= self._copy(entry, room)
        self.start = dict(self._scan())

    def settle(self) -> None:
        """Take what is there now as the start: importing the user's code may have written."""
        for path in self.written():
            (kept := Path(f"{self.home}/imported{path}")).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(self.tree + path, kept)
        self.start = dict(self._scan())
        (self.home / "start").write_bytes(pickle.dumps(self.start))

    def join(self) -> None:
        """From another process than the one that built it."""
        self.start = pickle.loads((self.home / "start").read_bytes())

    def folders(self) -> list[str]:
        return [self.tree + path for path, stamp in self.start.items() if stamp == FOLDER]

    def written(self) -> list[str]:
        """The files that the trial has made or changed, by the paths that they stand for."""
        changed = [path for path, stamp in self._scan() if stamp != self.start.get(path)]
        return sorted(path for path in changed if self._is_private_file(path))

    def name(self, path: str) -> str:
        """What a written file is called in the results."""
        parts = Path(os.path.relpath(path, self.original)).parts
        return "/".join("_parent" if part == ".." else part for part in parts)

    def original_of(self, path: str) -> str | None:
        """The real path that an absolute one stands for; None for a file of the trial's own."""
        if not path.startswith(self.tree + os.sep):
            return path
        original = path.removeprefix(self.tree)
        if self._is_private_file(original) and _stamp(os.lstat(path)) != self.start.get(original):
            return None
        return original

    def reset(self) -> None:
        now = dict(self._scan())
        for path in [path for path, stamp in now.items() if stamp == FOLDER]:
            Path(self.tree + path).chmod(0o700)  # nothing can be removed from a read-only one
        for path, stamp in reversed(now.items()):  # contents before their folder
            was = self.start.get(path)
            if stamp != was and not (isinstance(stamp, tuple) and isinstance(was, tuple)):
                (shutil.rmtree if stamp == FOLDER else os.unlink)(self.tree + path)
        for path, was in list(self.start.items()):
            if now.get(path) != was:
                self._put_back(path, was)

    def _put_back(self, path: str, was: Stamp) -> None:
        copy, imported = Path(self.tree + path), Path(f"{self.home}/imported{path}")
        if was == FOLDER:
            copy.mkdir(exist_ok=True)
        elif was == LINK:
            copy.symlink_to(path)
        elif imported.is_file() or Path(path).is_file():
            # In place, since a log that was opened on import is still open.
            shutil.copy2(imported if imported.is_file() else path, copy)
            self.start[path] = _stamp(copy.stat())
        else:  # the original has gone meanwhile
            copy.unlink(missing_ok=True)
            del self.start[path]

    def _copy(self, entry: os.DirEntry[str], room: int) -> int:
        """Returns the bytes that it took."""
        copy = Path(self.tree + entry.path)
        if _is_entered(entry):
            copy.mkdir()
            return 0
        if entry.is_file() and _size(entry) <= room:
            with suppress(PermissionError, FileNotFoundError):
                shutil.copy2(entry.path, copy)
                return _size(entry)
        copy.symlink_to(entry.path)
        return 0

    def _is_private_file(self, path: str) -> bool:
        real = Path(self.tree + path).resolve()
        return real.is_relative_to(self.tree) and real.is_file()

    def _scan(self, folder: str = "") -> Iterator[tuple[str, Stamp]]:
        for entry in _entries(self.tree + folder):
            path = f"{folder}/{entry.name}"
            if entry.is_symlink():
                yield path, LINK
            elif entry.is_dir():
                yield path, FOLDER
                yield from self._scan(path)
            else:
                with suppress(FileNotFoundError):  # a temporary file of a trial that is running
                    yield path, _stamp(entry.stat())


def remove(folder: Path) -> None:
    """With the read-only folders that a trial may have left in it."""
    for inner, _, _ in os.walk(folder):
        Path(inner).chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)


def _stamp(status: os.stat_result) -> Stamp:
    return LINK if stat.S_ISLNK(status.st_mode) else (status.st_size, status.st_mtime_ns)


def _entries(folder: str | Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return [entry for entry in entries if entry.name != "__pycache__"]
    except (PermissionError, FileNotFoundError):
        return []


def _is_entered(entry: os.DirEntry[str]) -> bool:
    return entry.is_dir(follow_symlinks=False) and not is_kept_whole(entry.path)


def _walk(entry: os.DirEntry[str]) -> Iterator[os.DirEntry[str]]:
    yield entry
    if _is_entered(entry):
        for inner in _entries(entry.path):
            yield from _walk(inner)


def _size(entry: os.DirEntry[str]) -> int:
    try:
        return entry.stat().st_size if entry.is_file() else 0
    except FileNotFoundError:
        return 0
