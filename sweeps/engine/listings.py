"""The names in the folders that trials list, in their copies or on the real disk."""

import os
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from sweeps.code.project import is_linked, is_results_folder, matching
from sweeps.code.snapshot import Snapshot
from sweeps.engine import marks
from sweeps.engine.places import Places
from sweeps.values import digest


class Listings:
    """`copied` and `real` hold the names by folder."""

    def __init__(self, snapshot: Snapshot, places: Places) -> None:
        self.snapshot, self.places = snapshot, places
        self.copied: dict[str, list[str]] = {}
        self.real: dict[str, list[str]] = {}

    def add(self, folder: str, in_copy: bool) -> None:
        listings = self.copied if in_copy else self.real
        if folder not in listings and self.places.can_be_input(folder):
            listings[folder] = self._in_snapshot(folder) if in_copy else self.on_disk(folder)

    def recall(self, stored: dict[str, Any]) -> Iterator[str]:
        """Watch the folders of a `record`. Yields the paths that have come or gone since."""
        for in_copy, listings in ((True, self.copied), (False, self.real)):
            for name, names in stored.get("copied" if in_copy else "real", {}).items():
                self.add(folder := self.places.stored_path(name), in_copy)
                for each in sorted(set(names) ^ set(listings.get(folder, names))):
                    yield f"{folder}/{each}"

    def record(self) -> dict[str, Any]:
        return {
            kind: {self.places.name(folder): names for folder, names in listings.items()}
            for kind, listings in (("copied", self.copied), ("real", self.real))
        }

    def on_disk(self, folder: str) -> list[str]:
        try:
            names = os.listdir(folder)  # noqa: PTH208
        except OSError:
            return []
        return sorted(name for name in names if not self._leads_to_results(f"{folder}/{name}"))

    def _in_snapshot(self, folder: str) -> list[str]:
        target = marks.followed(self.snapshot, folder)
        return self.on_disk(folder) if target is None else self._names.get(target, [])

    @cached_property
    def _names(self) -> dict[str, list[str]]:
        names = defaultdict(list)
        for path in self.snapshot.entries:
            folder, _, name = path.rpartition("/")
            names[folder].append(name)
        return names

    def _leads_to_results(self, path: str) -> bool:
        return any(f"{each}/".startswith(f"{path}/") for each in self.places.results)

    def recall_format_2(self, records: list[Any], outputs: set[str]) -> Iterator[str]:
        """It kept a digest of the paths that matched a pattern. Yields the folders that differ."""
        for name, pattern, mark, listed in records:
            folder = self.places.stored_path(name)
            if not self.places.can_be_input(folder):
                continue
            paths = set(filter(self.places.can_be_input, self._matches(folder, pattern))) - outputs
            if mark != digest("\0".join(sorted(os.path.relpath(path, folder) for path in paths))):
                yield folder
            for each in {folder, *(path.rpartition("/")[0] for path in paths)} if listed else ():
                self.add(each, self.snapshot.layout.copies(each))

    def _matches(self, folder: str, pattern: str) -> list[str]:
        if pattern in ("include", "**/*"):
            return [file for each in matching(folder) for file in files_in(each)]
        paths = map(str, Path(folder).glob(pattern) if pattern else ())
        return [
            path
            for path in paths
            if not (self._leads_to_results(path) or is_results_folder(path))
            if not (path.endswith("/results") and Path(path).is_dir())
        ]


def files_in(path: str) -> Iterator[str]:
    """The file itself, or those below the folder, but for caches, environments and results."""
    if os.path.isfile(path):  # noqa: PTH113
        yield path
    for folder, inner, names in os.walk(path):
        inner[:] = [
            name
            for name in inner
            if name != "__pycache__"
            and not (is_linked(f"{folder}/{name}") or is_results_folder(f"{folder}/{name}"))
        ]
        yield from filter(os.path.isfile, (f"{folder}/{name}" for name in names))
