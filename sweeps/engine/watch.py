"""The files that a sweep's trials depend on: those that it names, and those they are seen to read.

A file is an output only if a trial wrote it. Any other change to one stops the run.
"""

import os
import time
from collections.abc import Iterator
from pathlib import Path

from sweeps.code import observing
from sweeps.code.observing import Observed
from sweeps.code.syntax import is_code
from sweeps.engine import marks
from sweeps.engine.listings import Listing, Listings
from sweeps.engine.marks import ABSENT, UNKNOWN
from sweeps.engine.places import Outputs, Places
from sweeps.engine.versions import Versions
from sweeps.errors import SweepError
from sweeps.planning.plan import Plan
from sweeps.storage.manifest import Manifest

DOUBT_SECONDS = 2.0  # for word to arrive that it was a trial which changed a file
MAX_ABSENT = 1000  # files that trials looked for in vain
MAX_NAMED = 5  # in a message


class Watch:
    """`changed` says what differs from the manifest; from then on, the present state counts."""

    def __init__(self, plan: Plan, manifest: Manifest, results: Path) -> None:
        self.began = time.time_ns()
        self.notes: list[str] = []  # for the user
        self.places, self.outputs = Places(plan, results, manifest.code.get("root")), Outputs()
        self.versions = Versions(plan, manifest, self.notes)
        # Workers import a function's modules from a snapshot, which `changes` compares.
        self.snapshot = set(plan.program.sources.modules.values())
        self.ignores_code = plan.options.revision is not None

        self.marks: dict[str, str] = {}  # by path, also of files that only other specs name
        self.stamps: dict[str, marks.Stamp | None] = {}  # of the files that are watched now
        self.read: set[str] = set()  # by a trial
        self.writable: set[str] = set()
        self.absent, self.told_of_sharing = 0, False
        self.due = 0.0
        self.doubted_since: float | None = None

        self._recall(manifest)
        earlier = self.marks.copy()
        for path in filter(self._is_watchable, self._named(plan) | self.read):
            self._watch(path)
        folders = manifest.code.get("folders", [])
        self.listings = Listings(plan, folders, self.places, self.outputs)
        mending = bool(manifest.progress.get("failed"))  # what those missed may now be supplied
        self.changed_files = self._changed_files(earlier, mending)
        self.changed = [*self.changed_files.values(), *self.listings.changed(mending)]

    def add(self, observed: Observed) -> None:
        """Take in what a trial's process imported, read and wrote."""
        scanned = (name for kind, name, _ in observed if kind == observing.SCANNED)
        if any(name in self.places.specs or name.endswith("/.gitignore") for name in scanned):
            return  # a program went through the whole folder, as `git status` does
        for kind, name, detail in observed:
            if kind == observing.LIBRARY:
                self.versions.add(name, detail)
            elif kind == observing.LISTED:
                self.listings.add(Listing(name, detail))
            elif kind in (observing.WROTE, observing.COPIED):
                self._add_write(name, shared=kind == observing.WROTE)
            else:
                self._add_read(name, detail)
            if kind == observing.OPENED:
                self.writable.add(name)

    def check(self, final: bool) -> bool:
        """Whether what trials have given may be saved now. Raises if an input has changed."""
        now = time.monotonic()
        if not (final or self.doubted_since or now >= self.due):
            return True
        changed = [*self._differences(), *self.listings.differences(self.notes)]
        self.due = now + 10 * (time.monotonic() - now)  # very many files are looked at seldom
        self.doubted_since = (self.doubted_since or now) if changed else None
        if self.doubted_since and (final or now - self.doubted_since > DOUBT_SECONDS):
            raise SweepError(
                f"{listed(changed)} changed while trials ran, so the run has stopped; what they "
                "gave since then is not stored.\nUndo the change and run again, or add --keep or "
                "--fresh. What trials write themselves can be listed under `outputs` in the spec."
            )
        return not changed

    def save(self, manifest: Manifest) -> None:
        name = self.places.name
        manifest.watched = dict.fromkeys(map(name, sorted(self.outputs.kept)))
        manifest.watched |= {name(path): mark for path, mark in self.marks.items()}
        manifest.code["root"] = self.places.root
        manifest.code["named"] = [name(path) for path in self.marks if path not in self.read]
        manifest.code["folders"] = self.listings.record()
        self.versions.save(manifest)

    def _recall(self, manifest: Manifest) -> None:
        named = set(manifest.code.get("named", manifest.watched))
        for name, mark in manifest.watched.items():
            path = self.places.stored_path(name)
            if mark is not None:
                self.marks[path] = mark
                if name not in named:
                    self.read.add(path)
            elif name not in manifest.unsteady:
                self.outputs.kept.add(path)

    def _named(self, plan: Plan) -> set[str]:
        inputs, outputs = plan.inputs, self.outputs
        files = {path for path in inputs.files if path in self.marks or not outputs.is_kept(path)}
        return files | (inputs.included - outputs.kept) | plan.program.sources.files.keys()

    def _changed_files(self, earlier: dict[str, str], mending: bool) -> dict[str, str]:
        changed = {}
        for path in sorted(earlier.keys() & self.stamps.keys()):
            was, now = earlier[path], self.marks[path]
            supplied = was == ABSENT and mending
            # What lay elsewhere may have been a cache, and trials that still need it will say so.
            cleared = now == ABSENT and not self.places.is_inside(path)
            if not (supplied or cleared or marks.is_same(path, was, now)):
                how = " (new)" if was == ABSENT else " (gone)" if now == ABSENT else ""
                changed[path] = f"the file {self.places.name(path)}{how}"
        return changed

    def _watch(self, path: str) -> None:
        self.stamps[path] = marks.stamp(path)
        self.marks[path] = marks.file_mark(path, self.marks.get(path, ""))

    def _add_read(self, path: str, seen: tuple[int, int] | None) -> None:
        """`seen` is the size and time that the trial found."""
        if not self._is_watchable(path):
            return
        if self.outputs.is_written(path):
            self._tell_of_sharing(path)
            return
        if path not in self.stamps:
            now = marks.stamp(path)
            if now and now[2] > self.began and now[:2] != seen:  # it changed before we knew of it
                if path in self.outputs.kept:
                    return
                self.stamps[path], self.marks[path], self.due = None, UNKNOWN, 0.0
            elif now:
                self._watch(path)
            elif seen or os.path.lexists(path) or self.absent >= MAX_ABSENT:
                return  # a folder or a device, or a file that only the worker's machine has
            else:
                self.absent += 1
                self._watch(path)
        self.read.add(path)

    def _add_write(self, path: str, shared: bool) -> None:
        """`shared`: it is the user's own file, and not a copy in a workspace."""
        self.listings.note_write(path)
        if shared:
            self.outputs.written.add(path)
            if path in self.read:
                self._tell_of_sharing(path)
        elif path in self.read:  # they read the original, which is still there
            return
        if path in self.marks or (not shared and marks.stamp(path)):
            self._take_for_output(path)

    def _take_for_output(self, path: str) -> None:
        self.marks.pop(path, None)
        self.stamps.pop(path, None)
        self.read.discard(path)
        self.outputs.kept.add(path)

    def _tell_of_sharing(self, path: str) -> None:
        if self.places.is_inside(path) and not self.told_of_sharing:
            self.told_of_sharing = True
            self.notes.append(
                f"Trials write and read {path}, which they all share, so it is not watched. "
                "Under a relative path, each would have its own."
            )

    def _differences(self) -> Iterator[str]:
        for path, was in list(self.stamps.items()):
            if (now := marks.stamp(path)) == was:
                continue
            if marks.is_same(path, self.marks[path], marks.file_mark(path)):
                self.stamps[path] = now
            elif path in self.writable or self.outputs.is_written(path):
                self._take_for_output(path)
            else:
                yield f"the file {self.places.name(path)}"

    def _is_watchable(self, path: str) -> bool:
        if path in self.snapshot or (self.ignores_code and is_code(path)):
            return False
        return self.places.can_be_input(path)


def listed(changes: list[str]) -> str:
    """For a message."""
    more = f"; and {len(changes) - MAX_NAMED:,} more" if len(changes) > MAX_NAMED else ""
    return "; ".join(changes[:MAX_NAMED]) + more
