"""Files that count as inputs because the sweep names them, whether or not a read is seen.

These are a command's scripts, all under `include`, and what a parameter or a string in the code
names by an absolute path: a compiled library or another program reads that unseen.
"""

import os
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from itertools import islice

from sweeps.code.project import matching
from sweeps.code.snapshot import holder
from sweeps.engine import marks
from sweeps.engine.input_files import InputFiles
from sweeps.engine.listings import files_in
from sweeps.planning.plan import Plan
from sweeps.storage.manifest import Manifest

MAX_FOLDER_FILES = 2000  # in a folder that a parameter names; a larger one belongs under `shared`


class NamedFiles:
    """A *group* is an entry of `include` or a named folder. A new file in one is a change too."""

    def __init__(self, plan: Plan, files: InputFiles, counts: Callable[[str], bool]) -> None:
        self.plan, self.files, self.places, self.counts = plan, files, files.places, counts
        self.folders: dict[str, set[str]] = {}  # that parameters name, with their files
        self.groups: set[str] = set()

    def add(self, manifest: Manifest) -> list[str]:
        """Watch them all. Returns the files that are new in a group that was watched before."""
        if self.plan.program.is_built_in:
            return []
        program, layout, new = self.plan.program, self.plan.snapshot.layout, []
        self._watch(set(program.sources.files), in_copy=True)
        values = self.plan.parameters.texts
        for text in sorted(values | program.sources.texts):
            if text.startswith(("/", "~")) and not holder(
                path := self.places.path(text), layout.shared
            ):
                if marks.stamp(path):
                    self._watch({path}, in_copy=False)
                elif text in values and (found := self._few_files(path)) is not None:
                    self.folders[path] = found
        included = {
            path: self._included(path) for path in map(self.places.path, self.plan.spec.include)
        }
        earlier = set(map(self.places.stored_path, manifest.code.get("groups", ())))
        for group, paths in (self.folders | included).items():
            if group in earlier:
                new += sorted(
                    filter(self.counts, paths - self.files.marks.keys() - self.files.outputs)
                )
            self._watch(paths, in_copy=group in included)
        self.groups = {*self.folders, *included}
        return new

    def add_write(self, path: str) -> None:
        """A folder that trials write to, as in `--out /runs`, is theirs."""
        if folder := holder(path, self.folders):
            self._give_up(folder)

    def look(self) -> Iterator[str]:
        """Notes on the named folders that other programs are filling."""
        for folder, paths in list(self.folders.items()):
            if any(path not in paths and self.counts(path) for path in files_in(folder)):
                self._give_up(folder)
                yield (
                    f"Files have appeared in {folder}, so it is taken for the trials' output. To "
                    "have it watched, list it under `shared`."
                )

    def save(self, manifest: Manifest) -> None:
        manifest.code["groups"] = sorted(map(self.places.name, self.groups))

    def _give_up(self, folder: str) -> None:
        for path in self.folders.pop(folder):
            self.files.add_write(path)
        self.files.outputs.add(folder)
        self.groups.discard(folder)

    def _watch(self, paths: set[str], in_copy: bool) -> None:
        for path in filter(self.counts, paths):
            if in_copy and self.plan.snapshot.layout.copies(path):
                self.files.add_copied(path)
            else:
                self.files.add_named(path)

    def _included(self, pattern: str) -> set[str]:
        snapshot = self.plan.snapshot
        if self.plan.origin.sent_from and snapshot.layout.copies(pattern):  # not on this disk
            return {p for p in snapshot.starts if holder(p, [pattern]) or fnmatchcase(p, pattern)}
        return {file for match in matching(pattern) for file in files_in(match)}

    def _few_files(self, folder: str) -> set[str] | None:
        """None for a folder that cannot be meant as data, or that is too large."""
        if self.places.is_common(folder) or holder(self.places.root, [folder]):
            return None
        if folder in self.files.outputs or not (self.counts(folder) and os.path.isdir(folder)):  # noqa: PTH112
            return None
        found = set(islice(files_in(folder), MAX_FOLDER_FILES + 1))
        return found if len(found) <= MAX_FOLDER_FILES else None
