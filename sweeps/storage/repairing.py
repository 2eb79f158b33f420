"""Makes a folder sound before it is written to. What is set aside is archived, never deleted."""

import json
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from sweeps.storage import archiving, disk, files, parts
from sweeps.storage.folder import Folder
from sweeps.storage.manifest import (
    CHECKPOINTS,
    FILE_INDEX,
    FILES,
    INDEX,
    MANIFEST,
    ROW_INDEX,
    STAGING,
    is_own_name,
)
from sweeps.storage.tables import holds_trial_output

if TYPE_CHECKING:
    from sweeps.storage.store import Store

Say = Callable[[str], None]


def repair(store: "Store", say: Say) -> bool:
    """Returns whether anything was damaged."""
    if store.manifest.guessed:
        archive = store.archive()
        say(
            f"{store.path / MANIFEST} is lost, and with it what code the trials ran. "
            f"They are now in {archive}, where they can be loaded."
        )
        return False
    _archive_unlisted(store, say)
    if faults := _faults(store):
        _set_aside(store, faults, say)
    elif store.listed and not _is_written(store):
        with store.commit(repair=True):
            say(f"{store.path / MANIFEST} was lost or out of date; its spare copy took its place.")
    return bool(faults)


def make_indexes(store: "Store") -> None:
    """From the tables and files themselves. Call first within a commit."""
    manifest, tables = store.manifest, store.tables
    manifest.inputs = files.inputs(store.files.folder)
    versions = {name: v for own in store.files.stored.values() for name, v in own.items()}
    for index in (FILE_INDEX, ROW_INDEX):
        tables.forget(index, manifest.parts(index))
    if versions:
        tables.add(FILE_INDEX, files.index_rows(versions))
    for table in filter(holds_trial_output, manifest.tables):
        for rows in tables.pieces(table, ["trial"]):
            tables.count(table, rows)


def _is_written(store: "Store") -> bool:
    """Whether sweep.json is the manifest that counts."""
    with suppress(OSError, ValueError, AttributeError):
        written = json.loads((store.path / MANIFEST).read_bytes())
        return written.get("commit", "") == store.manifest.commit
    return False


def _archive_unlisted(store: "Store", say: Say) -> None:
    """Such parts are mostly later than the manifest, and nothing says what code made them."""
    folder = store.folder()
    disk.delete(store.path, set(filter(is_own_name, folder.listing(INDEX))) - store.listed)
    found = [*folder.found_parts(), *folder.listing(CHECKPOINTS)]
    if not (unlisted := [name for name in found if name not in store.listed]):
        return
    theirs = _trials_in(folder, [name for name in unlisted if name.startswith("trials.parquet/")])
    theirs -= _trials_in(folder, store.manifest.parts("trials"))
    moving = unlisted + [name for name in folder.listing(FILES) if name.split("/")[1] in theirs]
    archiving.link_into(archive := archiving.new_archive(store.path), store.path, moving)
    disk.delete(store.path, moving)
    held = f", which hold {len(theirs):,} more trials" if theirs else ""
    say(f"{MANIFEST} does not list {len(unlisted):,} files{held}. They are now in {archive}")


def _faults(store: "Store") -> dict[str, str]:
    """What is wrong with each damaged part or checkpoint."""
    folder = store.folder()
    paths = sorted(path for path in store.listed if not path.startswith(CHECKPOINTS))
    with ThreadPoolExecutor(pa.io_thread_count()) as threads:
        faults = dict(zip(paths, threads.map(folder.fault, paths), strict=True))
    for checkpoint in store.manifest.checkpoints.values():
        if not (file := store.path / checkpoint["file"]).exists():
            faults[checkpoint["file"]] = "is missing"
        elif file.stat().st_size != checkpoint.get("bytes", file.stat().st_size):
            faults[checkpoint["file"]] = "is cut short"
    return {path: fault for path, fault in faults.items() if fault}


def _set_aside(store: "Store", faults: dict[str, str], say: Say) -> None:
    """In one commit: the damaged files, and every trial that is not whole without them."""
    archive, folder = archiving.new_archive(store.path), store.folder()
    damaged = [path for path in faults if not path.startswith(INDEX)]
    indexed = store.manifest.has_indexes and len(damaged) == len(faults)
    trials = _incomplete_trials(folder, faults, indexed)
    with store.commit(repair=True) as manifest:
        archiving.link_into(archive / archiving.DAMAGED, store.path, damaged)
        if not faults.keys().isdisjoint(candidates := manifest.parts("candidates")):
            # A study is worked out again from its trials, but cannot go on across a gap.
            archiving.link_into(archive / archiving.DAMAGED, store.path, {*candidates} - {*damaged})
            store.tables.forget("candidates", candidates)
            manifest.winners, manifest.search = [], {}
        for table in list(manifest.tables):
            store.tables.forget(table, faults)
        for trial, checkpoint in list(manifest.checkpoints.items()):
            if checkpoint["file"] in faults:
                store.drop_checkpoint(trial)
        if not indexed:
            make_indexes(store)
        if trials:
            archiving.archive_trials(store, trials, archive)
            store.tables.uncount(trials)
    for path in damaged:
        say(f"{store.path / path} {faults[path]}.")
    if damaged:
        where = f"; what is left of them is in {archive}" if archive.exists() else ""
        say(f"The trials that this touches will run again{where}")


def _incomplete_trials(folder: Folder, faults: dict[str, str], indexed: bool) -> set[str]:
    """The trials of which something is left, but not all."""
    manifest = folder.manifest
    sound = {t: [path for path in manifest.parts(t) if path not in faults] for t in manifest.tables}
    hit = {table for table, paths in sound.items() if paths != manifest.parts(table)}
    trials = {
        trial
        for trial, shards in manifest.staged.items()
        for shard in shards.values()
        if any(f"{STAGING}/{part}" in faults for part in shard["parts"].values())
    }
    if not hit:
        return trials
    finished = _trials_in(folder, sound.get("trials", []))
    for table in filter(holds_trial_output, hit):
        left = _row_counts(folder, sound[table])
        if indexed:
            written = _written_counts(folder, table)
            trials |= {trial for trial, count in written.items() if count != left[trial]}
        elif table == "progress":  # a trial's steps are spread over many parts
            trials |= finished | manifest.logged.keys()
        else:
            trials |= (finished - left.keys()) | _at_the_gaps(folder, table, faults)
    if "trials" in hit:
        outputs = [path for t, paths in sound.items() if holds_trial_output(t) for path in paths]
        known = _trials_in(folder, outputs) | {n.split("/")[1] for n in files.trial_files(folder)}
        for path in sound.get("candidates", []):
            known.update(pc.list_flatten(_column(folder, path, "trials")).to_pylist())
        known.update(trial for winner in manifest.winners for trial in winner["trials"])
        unfinished = {*manifest.logged, *manifest.checkpoints, *manifest.staged}
        # In a search, one that looks unfinished may be a paused one that has lost its row.
        trials |= known - finished - (set() if manifest.studies else unfinished)
    return trials


def _at_the_gaps(folder: Folder, table: str, faults: dict[str, str]) -> set[str]:
    """The trials next to a damaged part. One that was run in shards may reach into it."""
    paths, trials = folder.manifest.parts(table), set()
    for earlier, later in zip(paths, paths[1:], strict=False):
        if later in faults and earlier not in faults:
            trials.update(_column(folder, earlier)[-1:].to_pylist())
        if earlier in faults and later not in faults:
            trials.update(_column(folder, later)[:1].to_pylist())
    return trials


def _written_counts(folder: Folder, table: str) -> dict[str, int]:
    if ROW_INDEX not in folder.manifest.indexes:
        return {}
    rows = folder.table(ROW_INDEX, ["trial", "rows"], pc.field("table") == table)
    sums = rows.group_by("trial").aggregate([("rows", "sum")])
    return dict(zip(sums["trial"].to_pylist(), sums["rows_sum"].to_pylist(), strict=True))


def _row_counts(folder: Folder, paths: Iterable[str]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for path in paths:
        with suppress(*parts.UNREADABLE, KeyError):
            found = pc.value_counts(_column(folder, path))
            trials, rows = (found.field(name).to_pylist() for name in ("values", "counts"))
            counts.update(dict(zip(trials, rows, strict=True)))
    return counts


def _trials_in(folder: Folder, paths: Iterable[str]) -> set[str]:
    return set(_row_counts(folder, paths))


def _column(folder: Folder, path: str, name: str = "trial") -> pa.ChunkedArray:
    with folder.open(path) as file:
        return parts.read(file, Path(path).name, [name])[name]
