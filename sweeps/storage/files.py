"""The files that trials returned, and the index that tells them from a user's own."""

import re
import secrets
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from sweeps.storage import disk, parts
from sweeps.storage.folder import Folder
from sweeps.storage.manifest import FILE_INDEX, FILES, INPUTS, Manifest, is_own_name
from sweeps.storage.pickles import is_plain
from sweeps.storage.tables import Tables

_OF_A_TRIAL = re.compile(rf"{FILES}/[0-9a-f]{{16}}/.+", re.DOTALL)
_INPUT = re.compile(r"[0-9a-f]{16}(\.(ids|pickle|values))?")

# By a file's path in the folder. A version changes when the file is replaced. It is empty for a
# file that was only found in a trial's folder, as in format 1: that may be the user's own.
Versions = dict[str, str]
PRIVATE = "private-"  # starts the version of a file that holds a secret


class TrialFiles:
    """Collects a commit's changes to the files of a folder."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.changed: dict[str, Versions] = {}  # by trial: all that it will have
        self.waiting: dict[str, Path] = {}  # where each new file is now

    @cached_property
    def stored(self) -> dict[str, Versions]:
        """By trial, as of the last commit."""
        stored: dict[str, Versions] = {}
        for name, version in trial_files(self.folder).items():
            stored.setdefault(name.split("/")[1], {})[name] = version
        return stored

    def add(
        self, trial: str, files: Mapping[str, Path], replace: bool, private: Collection[str]
    ) -> None:
        earlier = self.changed.get(trial, self.stored.get(trial, {}))
        if not (files or earlier):
            return
        new = {f"{FILES}/{trial}/{name}": file for name, file in files.items()}
        for name in earlier.keys() & self.waiting.keys():
            if replace or name in new:
                self.waiting.pop(name).unlink()
        self.waiting |= new
        versions = dict.fromkeys(new, secrets.token_hex(4))
        versions |= {f"{FILES}/{trial}/{name}": PRIVATE + secrets.token_hex(4) for name in private}
        staying = {name: version for name, version in earlier.items() if not (replace and version)}
        self.changed[trial] = staying | versions

    def remove(self, trials: Iterable[str]) -> list[str]:
        """Give up all the files of some trials. Returns their paths."""
        having = [trial for trial in trials if trial in self.stored]
        self.changed |= {trial: {} for trial in having}
        return [name for trial in having for name in self.stored[trial]]

    def write_index(self, tables: Tables) -> None:
        if again := [trial for trial in self.changed if trial in self.stored]:
            tables.remove(FILE_INDEX, pc.field("trial").isin(again))
        if versions := {n: v for files in self.changed.values() for n, v in files.items()}:
            tables.add(FILE_INDEX, index_rows(versions))

    def take_changes(self) -> tuple[dict[str, Path], list[str], list[str]]:
        """The files to move into place, the names that are new, and those that are given up."""
        added: list[str] = []
        replaced: list[str] = []
        for trial, files in self.changed.items():
            earlier = self.stored.pop(trial, {})
            added += files.keys() - earlier.keys()
            replaced += earlier.keys() - files.keys()
            if files:
                self.stored[trial] = files
        waiting, self.waiting, self.changed = self.waiting, {}, {}
        return waiting, added, replaced


def trial_files(folder: Folder) -> Versions:
    """The files of a folder's trials."""
    if (indexed := indexed_files(folder, {})) is not None:
        return indexed
    return dict.fromkeys(filter(_OF_A_TRIAL.fullmatch, folder.listing(FILES)), "")


def indexed_files(folder: Folder, read: dict[str, Versions]) -> Versions | None:
    """The files that the index lists. None if the folder has no sound index.

    read: the index's parts that are known already; it is brought up to date.
    """
    manifest = folder.manifest_or_empty
    if not manifest.has_indexes:
        return None
    paths = manifest.parts(FILE_INDEX)
    versions: Versions = {}
    for path in read.keys() - paths:
        del read[path]
    for path in paths:
        if path not in read:
            try:
                rows = parts.read(pa.BufferReader(folder.read(path)), Path(path).name)
            except parts.UNREADABLE:
                return None
            read[path] = versions_in(rows)
        versions |= read[path]
    return versions


def inputs(folder: Folder) -> dict[str, bool]:
    """As `Manifest.inputs`, also for format 1, which did not list them."""
    manifest, found = folder.manifest, {}
    if manifest.has_indexes:
        return manifest.inputs
    for name in filter(_INPUT.fullmatch, (Path(path).name for path in folder.listing(INPUTS))):
        with suppress(FileNotFoundError):
            content = folder.read(f"{INPUTS}/{name}") if "." in name else b""
            found[name] = may_be_mirrored(name, content, manifest)
    return found


def may_be_mirrored(name: str, content: bytes, manifest: Manifest) -> bool:
    """Pickled code holds the globals that it uses, and those may be secrets."""
    if name in (manifest.spec.get("pickle"), manifest.spec.get("assigned")):
        return False
    return not name.endswith((".pickle", ".values")) or is_plain(content)


def move_into(folder: Path, files: Mapping[str, Path], replaced: Iterable[str]) -> None:
    """Move files to their names. A replaced one goes first if it is in the way."""
    disk.delete(folder, in_the_way(replaced, files))
    for name, file in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        file.replace(folder / name)


def in_the_way(old: Iterable[str], new: Iterable[str]) -> list[str]:
    """The old files that have the name of a new one's folder, or the other way round."""
    if not (old := list(old)):
        return []
    files = set(map(Path, new))
    folders = {folder for file in files for folder in file.parents}
    return [name for name in old if Path(name) in folders or files & set(Path(name).parents)]


def index_rows(versions: Versions) -> pa.Table:
    _, trials, names = zip(*(name.split("/", 2) for name in versions), strict=True)
    return pa.table({"trial": trials, "name": names, "version": list(versions.values())})


def versions_in(rows: pa.Table) -> Versions:
    entries = zip(*(rows[name].to_pylist() for name in ("trial", "name", "version")), strict=True)
    versions = {f"{FILES}/{trial}/{name}": version for trial, name, version in entries}
    return {name: version for name, version in versions.items() if is_own_name(name)}
