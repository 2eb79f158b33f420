"""Which files the folders hold that a sweep names or its trials list."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from sweeps.engine.places import Outputs, Places
from sweeps.planning.inputs import files_in, matching
from sweeps.planning.plan import Plan
from sweeps.values import digest

MAX_OUTPUTS = 1000  # that are told from the rest of one folder
WHOLE = "**/*"
INCLUDED = "include"


class Listing(NamedTuple):
    """A folder and a pattern within it; or an entry of `include`, and INCLUDED."""

    folder: str
    pattern: str


class Listings:
    """What trials wrote is no part of any."""

    def __init__(self, plan: Plan, stored: list[Any], places: Places, outputs: Outputs) -> None:
        self.places, self.outputs = places, outputs
        self.earlier: dict[Listing, str] = {}
        self.listed: set[Listing] = set()  # by a trial
        for name, pattern, mark, listed in stored:
            self.earlier[listing := Listing(places.stored_path(name), pattern)] = mark
            if listed and places.can_be_input(listing.folder):
                self.listed.add(listing)
        folders = filter(places.can_be_input, plan.inputs.folders - outputs.kept)
        self.named = {Listing(folder, WHOLE) for folder in folders}
        included = {Listing(places.path(entry), INCLUDED) for entry in plan.spec.include}
        self.members = {each: self._find(each) for each in self.named | self.listed | included}
        self.marks: dict[Listing, tuple[int, str]] = {}  # with the number of outputs at the time

    def changed(self, mending: bool) -> list[str]:
        """Since they were stored. When `mending`, a folder that was empty may have been filled."""
        stored = sorted(self.members.keys() & self.earlier.keys())
        stored = [each for each in stored if not (mending and self.earlier[each] == digest(""))]
        return [self._described(each) for each in stored if self._mark(each) != self.earlier[each]]

    def add(self, listing: Listing) -> None:
        if listing.pattern == "*" and self.places.is_common(listing.folder):
            return
        if self.places.can_be_input(listing.folder) and not self.outputs.is_written(listing.folder):
            self.listed.add(listing)
            if listing not in self.members:
                self.members[listing] = self._find(listing)

    def note_write(self, path: str) -> None:
        """A folder that trials write to and never list, such as `--out runs`, is theirs."""
        for listing in self.named - self.listed:
            if path.startswith(f"{listing.folder}/"):
                self._give_up(listing)

    def differences(self, notes: list[str]) -> Iterator[str]:
        """Since the run began."""
        for listing, members in list(self.members.items()):
            now = self._find(listing)
            own = set(filter(self.outputs.is_written, now ^ members))
            if len(own) > MAX_OUTPUTS:
                self._give_up(listing)
                continue
            self.outputs.kept |= own
            if not (now ^ members) - self.outputs.kept:
                continue
            if listing in self.listed or listing not in self.named:
                yield self._described(listing)
            else:
                self._give_up(listing)
                notes.append(
                    f"No trial was seen to list {listing.folder}, so what appears in it is taken "
                    "for their output. To have it watched, name it under `include`."
                )

    def record(self) -> list[Any]:
        marks = self.earlier | {listing: self._mark(listing) for listing in self.members}
        return [
            [self.places.name(f"{each.folder}/"), each.pattern, mark, each in self.listed]
            for each, mark in sorted(marks.items())
        ]

    def _give_up(self, listing: Listing) -> None:
        self.outputs.kept.add(listing.folder)
        self.named.discard(listing)
        self.listed.discard(listing)
        self.earlier.pop(listing, None)
        del self.members[listing]

    def _find(self, listing: Listing) -> set[str]:
        folder, pattern = listing
        if pattern == INCLUDED:
            paths = [file for match in matching(folder) for file in files_in(match)]
        elif pattern == WHOLE:
            paths = list(files_in(folder))
        else:
            matches = Path(folder).glob(pattern) if pattern else ()
            paths = [str(path) for path in matches if not self.places.holds_results(path)]
        return set(filter(self.places.can_be_input, paths))

    def _mark(self, listing: Listing) -> str:
        kept = self.outputs.kept
        if self.marks.get(listing, (None,))[0] != len(kept):
            names = (os.path.relpath(path, listing.folder) for path in self.members[listing] - kept)
            self.marks[listing] = len(kept), digest("\0".join(sorted(names)))
        return self.marks[listing][1]

    def _described(self, listing: Listing) -> str:
        folder = self.places.name(f"{listing.folder}/")
        if listing.pattern == INCLUDED:
            return f"the list of files under include: {folder.rstrip('/') or '.'}"
        if listing.pattern in ("*", WHOLE):
            return f"the list of files in {folder or './'}"
        return f"the list of files that match {folder}{listing.pattern}"
