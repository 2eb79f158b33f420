"""Writes a results folder so that a crash at any moment leaves the last commit whole.

New parts are written in a hidden folder and flushed, then linked into their tables; then the
manifest is replaced. Whatever the manifest does not list is deleted.
"""

import fcntl
import os
import re
import secrets
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset
import pyarrow.parquet as pq

from sweeps.errors import SpecError, SweepError
from sweeps.storage import columns
from sweeps.storage.folder import (
    CHECKPOINTS,
    FILES,
    FORMAT,
    INPUTS,
    JOURNAL,
    MANIFEST,
    STAGING,
    Folder,
    Manifest,
)
from sweeps.worker.outputs import ROW_GROUP

FAN_IN = 24  # this many small parts of one level are merged into one of the next
SMALL = 2**21  # bytes
PART = re.compile(r"part-(\d{8})-(\d+)-[0-9a-f]{8}\.parquet")  # serial, level, a random tag


class Store:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.reload()

    def reload(self) -> None:
        folder = Folder(self.path)
        self.manifest = folder.manifest if folder.exists() else Manifest()
        self.schemas: dict[str, pa.Schema] = {}
        self.listed = set(self.manifest.paths())

    @classmethod
    @contextmanager
    def open(cls, path: Path) -> Iterator["Store"]:
        """Hold the folder's lock. The system releases it when the process ends, however it ends."""
        if path.exists() and not path.is_dir():
            raise SpecError(f"--out {path}: that is a file, not a folder")
        ours = [
            path / FILES,
            path / JOURNAL,
            *path.glob("*.parquet/part-*"),
            path / "trials.parquet",
        ]
        if not (path / MANIFEST).exists() and (taken := [p for p in ours if p.exists()]):
            raise SpecError(f"{path} is not a results folder, but holds {taken[0]}; choose another")
        with plain_errors(path):
            (path / STAGING).mkdir(parents=True, exist_ok=True)
            lock = (path / ".lock").open("a")
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise SpecError(
                    f"{path} is in use by another run; wait, or choose another --out"
                ) from None
            store = cls(path)
            store.tidy()
            try:
                yield store
            finally:
                cls(path).tidy()

    def folder(self) -> Folder:
        folder = Folder(self.path)
        folder.manifest = self.manifest
        return folder

    @contextmanager
    def commit(self) -> Iterator[Manifest]:
        """What the block adds and changes becomes visible at once, or not at all."""
        before, schemas = self.manifest, self.schemas.copy()
        self.manifest = before.copy()
        self.manifest.format = FORMAT
        try:
            with plain_errors(self.path):
                if not (self.path / MANIFEST).exists():
                    write_file(self.path / MANIFEST, before.encode())  # claims the folder
                yield self.manifest
                listed = set(self.manifest.paths())
                self._publish(listed - self.listed)
                write_file(self.path / MANIFEST, self.manifest.encode())
        except BaseException:
            self.manifest, self.schemas = before, schemas
            raise
        _flush(self.path)
        self._delete(self.listed - listed)
        self.listed = listed

    def add(self, table: str, rows: pa.Table) -> None:
        self.adopt(table, [self._write([rows], rows.schema, self._name())])

    def stage(self, content: bytes) -> str:
        """Keep an encoded part out of sight until `adopt`."""
        write_file(self.path / STAGING / (part := self._name()), content)
        return part

    def adopt(self, table: str, new: Sequence[str]) -> None:
        """Append staged parts to a table, rewriting those whose schema is not the common one."""
        parts = self.manifest.tables.setdefault(table, [])
        if parts and table not in self.schemas:
            self.schemas[table] = pq.read_schema(self._find(table, parts[0]))
        schemas = [self.schemas[table] for _ in parts]
        schemas += [pq.read_schema(self._find(table, part)) for part in new]
        schema = columns.widen(schemas, self.manifest.parameters)
        if table == "trials":
            schema = columns.in_trial_order(schema, self.manifest.parameters)
        self.schemas[table] = schema
        conforming = [
            part if columns.same(own, schema) else self._rewrite(table, [part], _level(part))
            for part, own in zip([*parts, *new], schemas, strict=True)
        ]
        parts[:] = conforming[: len(parts)]
        for part in conforming[len(parts) :]:
            parts.append(part)
            self._merge(table, parts)

    def remove(self, table: str, unwanted: pc.Expression) -> None:
        parts = self.manifest.tables.get(table, [])
        for at, part in enumerate(parts):
            if (stored := pyarrow.dataset.dataset(self._find(table, part))).count_rows(
                filter=unwanted
            ):
                kept = stored.to_table(filter=~unwanted)
                parts[at] = self._write([kept], stored.schema, self._name(_level(part), part))

    def transform(self, table: str, change: Callable[[pa.Table], pa.Table]) -> None:
        """Rewrite every part."""
        parts = self.manifest.tables.get(table, [])
        for at, part in enumerate(parts):
            rows = change(pq.ParquetFile(self._find(table, part)).read())
            parts[at] = self._write([rows], rows.schema, self._name(_level(part), part))
        self.schemas.pop(table, None)

    def scratch_file(self) -> Path:
        """A fresh name on the folder's disk, to fill and hand over. Any thread may ask."""
        return self.path.absolute() / STAGING / f"scratch-{secrets.token_hex(8)}"

    def add_files(
        self, trial: str, files: Mapping[str, bytes | Path], replace: bool = True
    ) -> None:
        """Store a trial's files, in place of its earlier ones or beside them. A Path is moved."""
        for name, content in files.items():
            (target := self.path / FILES / trial / name).parent.mkdir(parents=True, exist_ok=True)
            self._take(content).replace(target)

    def set_checkpoint(self, trial: str, step: int, content: bytes | Path) -> None:
        """Replace a trial's checkpoint. A Path is moved."""
        name = f"{trial}-{secrets.token_hex(4)}"
        self._take(content).rename(self.path / STAGING / name)
        self.manifest.checkpoints[trial] = {"step": step, "file": f"{CHECKPOINTS}/{name}"}

    def drop_checkpoint(self, trial: str) -> None:
        self.manifest.checkpoints.pop(trial, None)

    def checkpoint_path(self, trial: str) -> Path | None:
        """The file of a trial's committed checkpoint, if it has one."""
        checkpoint = self.manifest.checkpoints.get(trial)
        return self.path.absolute() / checkpoint["file"] if checkpoint else None

    def _take(self, content: bytes | Path) -> Path:
        path = self.scratch_file()
        if isinstance(content, Path):
            shutil.move(content, path)
        else:
            path.write_bytes(content)
        _flush(path)
        return path

    def add_input(self, name: str, content: bytes) -> None:
        if not (path := self.path / INPUTS / name).exists():
            write_file(path, content)

    def archive(self) -> Path:
        """Set all results aside, and leave the folder empty."""
        target = self.path / "archive" / f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
        folder = self.folder()
        names = [*self.listed, *folder.listing(FILES), *folder.listing(INPUTS), JOURNAL, MANIFEST]
        with plain_errors(self.path):
            for name in filter(folder.exists, names):
                (target / name).parent.mkdir(parents=True, exist_ok=True)
                _link(self.path / name, target / name)
            for holder in {(target / name).parent for name in names}:
                _flush(holder)
            write_file(self.path / MANIFEST, Manifest(serial=self.manifest.serial + 1).encode())
        for name in (FILES, INPUTS):
            shutil.rmtree(self.path / name, ignore_errors=True)
        (self.path / JOURNAL).unlink(missing_ok=True)
        self.reload()
        self.tidy()
        return target

    def tidy(self) -> None:
        """Delete what a crash or an error left behind, so that plain readers see what we do."""
        parts = [p for p in self.path.glob("*.parquet/part-*") if PART.fullmatch(p.name)]
        found = {str(p.relative_to(self.path)) for p in [*parts, *self.path.glob(f"{STAGING}/*")]}
        self._delete(found - self.listed)

    def _delete(self, names: Iterable[str]) -> None:
        for path in (self.path / name for name in names):
            path.unlink(missing_ok=True)
            if path.parent.name != STAGING and not any(path.parent.iterdir()):
                path.parent.rmdir()

    def _publish(self, new: set[str]) -> None:
        for name in new:
            target = self.path / name
            source = self.path / STAGING / target.name
            if source != target:
                target.parent.mkdir(exist_ok=True)
                if f"{STAGING}/{target.name}" in self.listed:  # the last commit still needs it
                    _link(source, target)
                else:
                    source.rename(target)
        for folder in {(self.path / name).parent for name in new}:
            _flush(folder)

    def _merge(self, table: str, parts: list[str]) -> None:
        """Only neighbours are merged, so rows keep their order; each is rewritten a few times."""
        while len(tail := parts[-FAN_IN:]) == FAN_IN and len(set(map(_level, tail))) == 1:
            if any(self._find(table, part).stat().st_size > SMALL for part in tail):
                return
            parts[-FAN_IN:] = [self._rewrite(table, tail, _level(tail[0]) + 1)]

    def _rewrite(self, table: str, parts: list[str], level: int) -> str:
        schema, paths = self.schemas[table], [self._find(table, part) for part in parts]
        pieces = (columns.conform(pq.ParquetFile(path).read(), schema) for path in paths)
        part = self._write(pieces, schema, self._name(level, parts[0]))
        for old, path in zip(parts, paths, strict=True):
            if path.parent.name == STAGING and f"{STAGING}/{old}" not in self.listed:
                path.unlink()
        return part

    def _write(self, pieces: Iterable[pa.Table], schema: pa.Schema, part: str) -> str:
        with (self.path / STAGING / part).open("wb") as file:
            with pq.ParquetWriter(file, schema) as writer:
                waiting: list[pa.Table] = []
                for piece in pieces:
                    waiting.append(piece)
                    if sum(map(len, waiting)) >= ROW_GROUP:
                        writer.write_table(pa.concat_tables(waiting), ROW_GROUP)
                        waiting = []
                if waiting:
                    writer.write_table(pa.concat_tables(waiting), ROW_GROUP)
            file.flush()
            os.fsync(file.fileno())
        return part

    def _name(self, level: int = 0, in_place_of: str = "") -> str:
        self.manifest.serial += 1
        serial = in_place_of.split("-")[1] if in_place_of else f"{self.manifest.serial:08}"
        return f"part-{serial}-{level}-{secrets.token_hex(4)}.parquet"

    def _find(self, table: str, part: str) -> Path:
        name = f"{table}.parquet/{part}"
        return self.path / (name if name in self.listed else f"{STAGING}/{part}")


def write_file(path: Path, content: bytes) -> None:
    """Whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def plain_errors(path: Any) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SweepError(
            f"cannot write to {path}: {error.strerror or error}. What was saved is intact; "
            "the same command goes on from there."
        ) from error


def _level(part: str) -> int:
    return int(part.split("-")[2])


def _link(source: Path, target: Path) -> None:
    try:
        target.hardlink_to(source)
    except OSError:  # a file system without links
        shutil.copyfile(source, target)


def _flush(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
