"""Sets results aside under DIR/archive, as results folders of their own. Nothing is lost."""

import secrets
import time
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from sweeps.storage import disk, files
from sweeps.storage.manifest import ARCHIVE, FILE_INDEX, INPUTS, JOURNAL, MANIFEST, Manifest

if TYPE_CHECKING:
    from sweeps.storage.store import Store

DAMAGED = "damaged"  # within an archive, the files that could not be read
UNFINISHED = "unfinished"  # and checkpoints and single shards


def new_archive(folder: Path) -> Path:
    """A name for one lot."""
    return folder / ARCHIVE / f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"


def link_into(archive: Path, folder: Path, names: Iterable[str]) -> None:
    """Give the archive those of the named files that exist."""
    present = [name for name in names if (folder / name).is_file()]
    for name in present:
        disk.link(folder / name, archive / name)
    disk.flush_all({(archive / name).parent for name in present})


def archive_all(store: "Store") -> Path:
    """Archive everything, in one commit."""
    archive, old = new_archive(store.path), store.manifest
    inputs = [f"{INPUTS}/{name}" for name in files.inputs(store.folder())]
    with store.commit(repair=True) as manifest:  # which reads no part, as one may be damaged
        kept = store.files.remove(list(store.files.stored))
        link_into(archive, store.path, [*store.listed, *kept, *inputs, JOURNAL])
        if old.guessed:
            link_into(archive / DAMAGED, store.path, [MANIFEST])
        disk.write_file(archive / MANIFEST, old.encode())
        (store.path / JOURNAL).unlink(missing_ok=True)  # it can be made again from `candidates`
        store.tables.clear()
        vars(manifest).update(vars(Manifest(serial=manifest.serial, sequence=old.sequence + 1)))
    with disk.plain_errors(store.path):
        disk.delete(store.path, inputs)
    return archive


def archive_trials(store: "Store", trials: Collection[str], archive: Path) -> None:
    """Move trials to an archive, with all that belongs to them. Call within a commit.

    The archive is complete before that commit is, so a crash can only leave them in both.
    """
    manifest, tables = store.manifest, store.tables
    theirs = pc.field("trial").isin(pa.array(list(trials), pa.string()))
    aside = type(store)(archive)
    with aside.commit() as record:
        vars(record).update(vars(_description(manifest)))
        _reopen_studies(store, set(trials), archive)
        for table in [name for name in manifest.tables if name != "candidates"]:
            tables.remove(table, theirs, partial(aside.add, table))
        listed = set(manifest.paths())
        for trial in trials:
            manifest.staged.pop(trial, None)
            manifest.checkpoints.pop(trial, None)
            manifest.logged.pop(trial, None)
        link_into(archive / UNFINISHED, store.path, listed - set(manifest.paths()))
        if kept := store.files.remove(trials):
            aside.add(FILE_INDEX, files.index_rows(dict.fromkeys(kept, "")))
        link_into(archive, store.path, [*kept, *(f"{INPUTS}/{name}" for name in record.inputs)])


def _description(manifest: Manifest) -> Manifest:
    """What a manifest says of its trials, without the lists of what it holds."""
    return replace(
        manifest.copy(),
        tables={},
        indexes={},
        staged={},
        checkpoints={},
        logged={},
        spec=manifest.spec | {"search": None},  # some of a study's trials are no study
        plan="",
        studies=[],
        winners=[],
        search={},
        progress={},
        origin="",
    )


def _reopen_studies(store: "Store", trials: set[str], archive: Path) -> None:
    """Candidates lose the trials, and their studies the winners, until a run has redone them."""
    manifest = store.manifest
    studies = {w["study"] for w in manifest.winners if not trials.isdisjoint(w["trials"])}
    for rows in store.tables.pieces("candidates", ["study", "trials"]):
        studies.update(rows["study"].filter(_resting_on(rows, trials)).to_pylist())
    if not studies:
        return
    store.transform("candidates", partial(_without, trials=trials, parameters=manifest.parameters))
    manifest.winners = [winner for winner in manifest.winners if winner["study"] not in studies]
    manifest.search.pop("finished", None)
    link_into(archive, store.path, [JOURNAL])
    (store.path / JOURNAL).unlink(missing_ok=True)  # the next run writes it from `candidates`


def _resting_on(candidates: pa.Table, trials: set[str]) -> pa.Array:
    lists = candidates["trials"].to_pylist()
    return pa.array([not trials.isdisjoint(own or ()) for own in lists], pa.bool_())


def _without(candidates: pa.Table, trials: set[str], parameters: list[str]) -> pa.Table:
    """Those that rested on one of the trials are `dropped`, and have no score."""
    hit, names = _resting_on(candidates, trials), candidates.column_names
    left = [[t for t in own or () if t not in trials] for own in candidates["trials"].to_pylist()]
    changed = {
        "state": pc.if_else(hit, "dropped", candidates["state"]),
        "trials": pa.array(left, candidates["trials"].type),
    }
    for name in names:
        is_parameter = name in parameters and f"parameter_{name}" not in names
        if name.partition("_")[0] == "score" and not is_parameter:
            changed[name] = pc.if_else(hit, None, candidates[name])
    columns = [changed.get(name, candidates[name]) for name in names]
    return pa.Table.from_arrays(columns, schema=candidates.schema)
