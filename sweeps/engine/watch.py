"""Finds what has changed among the files that a sweep's trials depend on.

Workers report what trials read, look for and list (`code.observing`). The `Watch` keeps that in
the manifest, compares it with the present when a run begins, and during the run looks again at
what is not in the snapshot. docs/changes.md has the rules; in doubt, something has changed.
"""

import json
import os
import time
import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sweeps.code import observing, project
from sweeps.code.observing import Observation, Observed
from sweeps.code.snapshot import FILE, LINK, holder, parents_of
from sweeps.code.syntax import is_code
from sweeps.engine import marks
from sweeps.engine.collisions import Collisions
from sweeps.engine.input_files import InputFiles
from sweeps.engine.listings import Listings
from sweeps.engine.named_files import NamedFiles
from sweeps.engine.places import NOTES, Places
from sweeps.engine.sharing import SharedFiles
from sweeps.engine.variables import Variables
from sweeps.engine.versions import Versions
from sweeps.errors import SweepError
from sweeps.planning.plan import Plan
from sweeps.storage.manifest import INPUTS, Manifest
from sweeps.storage.store import Store
from sweeps.values import digest

DOUBT_SECONDS = 2.0  # for word to arrive that it was a trial which changed a file
LOOKING_SHARE = 0.005  # of a run's time
MAX_PROBES = 10_000  # files that trials only looked for; past that, any new file counts
MAX_NAMED = 5  # in a message


class Watch:
    """`changed` lists what differs from the manifest. From then on, the present is the baseline."""

    def __init__(self, plan: Plan, manifest: Manifest, results: Path) -> None:
        self.snapshot, self.results = plan.snapshot, results
        self.notes: list[str] = []  # for the user
        self.places = Places(plan, results, manifest.code.get("root"))
        self.versions = Versions(plan, manifest, self.notes)
        self.variables = Variables(plan, manifest)
        self.modules = set(plan.program.sources.modules.values())  # which `changes` compares
        self.ignores_code = plan.options.revision is not None
        self.collisions = Collisions(time.time_ns())
        self.files = InputFiles(self.snapshot, self.places, self.collisions)
        self.listings = Listings(self.snapshot, self.places)
        self.shared = SharedFiles(self.places, self.modules)
        # Whether a program has run whose looking for files cannot be seen.
        self.unseen: bool = manifest.code.get("unseen", False)
        self.read_by_python: set[str] = set()
        self.looked_for: dict[str, list[Observation]] = defaultdict(list)  # by running trial
        self.saved: dict[str, Any] = {}  # the large records, as they were last stored
        self.due = time.monotonic() + self.shared.seconds / LOOKING_SHARE
        self.doubted_since: float | None = None

        files = [each for each in self.files.recall(manifest) if self._counts(each[0])]
        self.changed_files = [path for path, _ in files]
        self.changed = [f"the file {self.places.name(path)}{how}" for path, how in files]
        self.changed += self._changed_since(manifest)
        self.named = NamedFiles(plan, self.files, self._counts)
        self.changed += [f"the file {self.places.name(p)} (new)" for p in self.named.add(manifest)]
        self.changed = list(dict.fromkeys(self.changed))

    def add(self, trial: str, observed: Observed) -> None:
        """Take in what a trial's process has reported. Raises if it lacks part of the project."""
        for each in observed:
            kind, name = each.kind, each.name
            if kind == observing.LIBRARY:
                self.versions.add(name, each.detail)
            elif kind == observing.VARIABLE:
                self.variables.add([name])
            elif kind == observing.STARTED:
                self.unseen = True
            elif kind == observing.SCANNED:
                self._add_scanned(name)
            elif kind in (observing.PROBED, observing.LISTED):
                self._refuse_withheld(each)
                if each.on_import or not each.in_copy and kind == observing.LISTED:
                    self._add_search(each)
                else:
                    self.looked_for[trial].append(each)
            elif kind in (observing.READ, observing.WROTE) and self._counts(name):
                self._add_use(trial, each)

    def settle(self, trial: str, failed: bool) -> None:
        """A trial has ended or saved. What a failed one missed may be supplied for `--retry`."""
        for each in self.looked_for.pop(trial, ()) if self.looked_for else ():
            if not failed:
                self._add_search(each)

    def check(self, final: bool) -> bool:
        """Whether what trials have given may be saved now. Raises if an input has changed."""
        if collided := self.collisions.found():
            names = [self.places.name(path) for path in collided]
            raise SweepError(
                f"several trials write {listed(names)}, and a trial reads it, so one may get what "
                "another wrote. The run has stopped.\nWrite it by a relative path, and each trial "
                "has its own. If they are meant to share it, list it under `outputs` in the spec."
            )
        now = time.monotonic()
        if not (final or self.doubted_since or now >= self.due):
            return True
        self.notes += self.named.look()
        changed = [f"the file {self.places.name(path)}" for path in self.files.look()]
        changed += [*self._listings_changed(), *self.shared.look()]
        self.due = now + (time.monotonic() - now) / LOOKING_SHARE
        self.doubted_since = (self.doubted_since or now) if changed else None
        if self.doubted_since and (final or now - self.doubted_since > DOUBT_SECONDS):
            raise SweepError(
                f"{listed(changed)} changed while trials ran, so the run has stopped.\nUndo the "
                "change and run again, or add --keep or --fresh. What trials write themselves can "
                "be listed under `outputs` in the spec."
            )
        return not changed

    def save(self, store: Store) -> None:
        """Call within a commit."""
        manifest = store.manifest
        self.files.save(manifest)
        self.named.save(manifest)
        self.versions.save(manifest)
        self.variables.save(manifest)
        manifest.code |= {"root": self.places.root, "unseen": self.unseen}
        for format_2 in ("named", "folders"):
            manifest.code.pop(format_2, None)
        everything = self.snapshot.entries if self.unseen else {}
        if self.saved.get("everything") is not everything:
            self._save_record(store, "project", self._project_names() if everything else {})
        if self.saved.get("shared") is not self.shared.latest:
            self._save_record(store, "shared", self.shared.latest)
        self._save_record(store, "listings", self.listings.record())
        self.saved |= {"everything": everything, "shared": self.shared.latest}

    def _changed_since(self, manifest: Manifest) -> Iterator[str]:
        """All but the single files."""
        records = {}
        for key in ("listings", "project", "shared"):
            try:
                records[key] = self._record(manifest.code.get(key))
            except (OSError, ValueError, zlib.error):
                records[key] = {}
                yield f"the record of which files there were, which is lost from {INPUTS}"
        yield from self.shared.changed_since(records["shared"])
        for folder in self.listings.recall_format_2(
            manifest.code.get("folders", []), self.files.outputs
        ):
            yield f"the list of files in {self.places.name(folder)}/"
        paths = list(self.listings.recall(records["listings"]))
        if self.unseen:
            paths += self._unseen_differences(records["project"], records["shared"])
        for path in paths:
            if self._counts(path) and self.files.outputs.isdisjoint([path, *parents_of(path)]):
                there = path in self.snapshot.entries or os.path.lexists(path)
                yield f"the file {self.places.name(path)} ({'new' if there else 'gone'})"

    def _unseen_differences(self, earlier: dict[str, str], shared: dict[str, str]) -> list[str]:
        """Any file that has come or gone, and any link that leads elsewhere."""
        places, tops = self.places, self.places.layout.shared
        names = {name for name, _ in earlier.items() ^ self._project_names().items()}
        paths = {path for path in map(places.stored_path, names) if not holder(path, tops)}
        known = {holder(places.stored_path(name), tops) for name in shared}  # not newly shared
        new = map(places.path, self.shared.latest.keys() - shared.keys())
        paths |= {path for path in new if holder(path, tops) in known}
        return sorted(path for path in paths if not path.endswith(NOTES))

    def _project_names(self) -> dict[str, str]:
        return {
            self.places.name(path): entry.target
            for path, entry in self.snapshot.entries.items()
            if entry.kind in (FILE, LINK) and self.snapshot.layout.copies(path)
            if not entry.target.startswith("/")
        }

    def _add_use(self, trial: str, use: Observation) -> None:
        path = use.name
        if use.in_copy:
            if not self._is_trials_own(use):
                self.read_by_python.add(str(marks.followed(self.snapshot, path)))
                self.files.add_copied(path)
        elif use.kind == observing.WROTE:
            self.collisions.add_write(trial, path)
            self.files.add_write(path)
            self.named.add_write(path)
        else:
            self.collisions.add_read(path)
            if not holder(path, self.places.layout.shared):
                self.files.add_read(trial, path, use.detail)

    def _is_trials_own(self, use: Observation) -> bool:
        """Whether what it found in its copy was something that it had made or changed itself."""
        entry = self.snapshot.entries.get(marks.followed(self.snapshot, use.name) or "")
        if use.detail is None or use.detail == observing.FOLDER:
            return use.detail is not None and entry is None
        return not entry or (entry.size, entry.time) != use.detail

    def _add_scanned(self, path: str) -> None:
        """Some program has read a file of its copy; any of them, if the path is empty."""
        paths = [path] if path else [p for p in self.snapshot.starts if not p.endswith(NOTES)]
        for each in filter(self._counts, self.snapshot.starts.keys() & paths):
            self.unseen |= not (each in self.read_by_python or is_code(each))
            self.files.add_copied(each)
            self.variables.add_script(each, self.snapshot.read(each))

    def _add_search(self, search: Observation) -> None:
        """A trial has looked for a file, or listed a folder."""
        path, snapshot = search.name, self.snapshot
        if not self._counts(path) or search.in_copy and not snapshot.layout.copies(path):
            return
        if search.in_copy and not snapshot.ignored.isdisjoint([path, *parents_of(path)]):
            return
        if search.in_copy and self._is_trials_own(search):
            return
        if search.kind == observing.LISTED:
            is_own = path not in snapshot.entries and marks.followed(snapshot, path) == path
            if search.in_copy and is_own:
                self.files.add_copied(path, read=False)
            elif search.in_copy or not (
                self.places.is_common(path) or self.collisions.writers_of(path)
            ):
                self.listings.add(path, search.in_copy)
        elif len(self.files.marks) > MAX_PROBES + len(snapshot.starts):
            self.unseen = True
        elif search.in_copy:
            self.files.add_copied(path, read=False)
        elif path not in parents_of(self.places.root):  # which a cluster's node may well lack
            self.files.add_probe(path, search.detail)

    def _refuse_withheld(self, search: Observation) -> None:
        """What was left out of the copy unasked must not pass for absent."""
        withheld, path = self.snapshot.withheld, search.name
        if not search.in_copy or search.detail is not None or holder(path, self.places.results):
            return
        entry = next((each for each in (path, *parents_of(path)) if each in withheld), None)
        # A trial may well make a folder with the name of someone's results.
        if entry and (withheld[entry] != project.RESULTS or marks.stamp(path)):
            raise SweepError(project.explain_absence(entry, withheld[entry], self.places.root))

    def _listings_changed(self) -> Iterator[str]:
        """New files are no change where trials may have made them."""
        for folder, names in self.listings.real.items():
            now = self.listings.on_disk(folder)
            paths = [f"{folder}/{name}" for name in set(names) ^ set(now)]
            foreign = [p for p in paths if self._counts(p) and not self.collisions.writers_of(p)]
            if foreign and not (self.unseen or holder(folder, self.places.layout.shared)):
                yield f"the list of files in {self.places.name(folder)}/"
            else:
                self.listings.real[folder] = now

    def _counts(self, path: str) -> bool:
        if path in self.modules or (self.ignores_code and is_code(path)):
            return False
        return self.places.can_be_input(path)

    def _record(self, name: str | None) -> dict[str, Any]:
        if not name:
            return {}
        return json.loads(zlib.decompress((self.results / INPUTS / Path(name).name).read_bytes()))

    def _save_record(self, store: Store, key: str, record: dict[str, Any]) -> None:
        """In a file of its own, since the manifest is written every second."""
        if self.saved.get(f"{key} record") == record:
            return
        self.saved[f"{key} record"] = record
        store.manifest.inputs.pop(store.manifest.code.pop(key, ""), None)
        if any(record.values()) or (record and key == "project"):
            content = zlib.compress(json.dumps(record).encode(), 1)
            store.manifest.code[key] = f"{digest(content)}.{key}"
            store.add_input(store.manifest.code[key], content)


def listed(changes: list[str]) -> str:
    """For a message."""
    more = f"; and {len(changes) - MAX_NAMED:,} more" if len(changes) > MAX_NAMED else ""
    return "; ".join(changes[:MAX_NAMED]) + more
