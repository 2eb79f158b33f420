"""The files under a spec's `shared`. All of them are inputs, by their size and time."""

import os
import time
from collections.abc import Iterator

from sweeps.code.project import is_linked, is_results_folder
from sweeps.engine.places import Places

Stamps = dict[str, str]  # by the manifest's name for a file: its size and time


class SharedFiles:
    """`stamps` are those at the start of the run, and are what later looks are compared with."""

    def __init__(self, places: Places, code: set[str]) -> None:
        """code: the files that count by their syntax, and which workers have from the driver."""
        self.places, self.code = places, code
        began = time.monotonic()
        self.stamps = self.latest = self._scan()
        self.seconds = time.monotonic() - began  # that a look takes

    @property
    def has_empty_folder(self) -> bool:
        """Then the first trial may well fill it."""
        return any(not _items(path) for path in self.places.layout.shared if os.path.isdir(path))  # noqa: PTH112

    def changed_since(self, earlier: Stamps) -> list[str]:
        """The files that have been rewritten or deleted. A new one is neither."""
        return [
            f"the shared file {name}{'' if name in self.latest else ' (gone)'}"
            for name, was in earlier.items()
            if self.latest.get(name) != was and self._counts(self.places.stored_path(name))
        ]

    def look(self) -> list[str]:
        """What has changed since the run began."""
        if (found := self._scan()) != self.latest:
            self.latest = found
        return [] if self.latest is self.stamps else self.changed_since(self.stamps)

    def _counts(self, path: str) -> bool:
        is_shared = any(f"{path}/".startswith(f"{top}/") for top in self.places.layout.shared)
        return is_shared and path not in self.code and self.places.can_be_input(path)

    def _scan(self) -> Stamps:
        visited: set[str] = set()
        tops = sorted(self.places.layout.shared, key=lambda path: not os.path.islink(path))  # noqa: PTH114
        return {name: stamp for top in tops for name, stamp in self._below(top, visited)}

    def _below(self, path: str, visited: set[str]) -> Iterator[tuple[str, str]]:
        """Links are followed, since trials follow them."""
        if (real := os.path.realpath(path)) in visited:
            return
        visited.add(real)
        if os.path.isfile(path):  # noqa: PTH113
            yield self.places.name(path), _stamp(os.stat(path))  # noqa: PTH116
        for item in _items(path):
            try:
                if item.is_file():
                    yield self.places.name(item.path), _stamp(item.stat())
                elif item.is_dir() and not _is_left_out(item):
                    yield from self._below(item.path, visited)
            except OSError:  # it has just gone
                continue


def _is_left_out(folder: os.DirEntry[str]) -> bool:
    return folder.name == "__pycache__" or is_linked(folder.path) or is_results_folder(folder.path)


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_mtime_ns}"


def _items(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as items:
            return list(items)
    except OSError:
        return []
