"""Writes a results folder so that a crash at any moment leaves the last commit whole.

Whatever is new is written under STAGING and flushed. A commit notes what it will add and replace,
moves the new into place, replaces the manifest, and deletes the replaced. Nothing else is deleted.
"""

import json
import secrets
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from sweeps.errors import SpecError
from sweeps.storage import archiving, disk, files, repairing
from sweeps.storage.disk import plain_errors, write_file
from sweeps.storage.folder import Folder
from sweeps.storage.locking import Lock
from sweeps.storage.manifest import (
    CHECKPOINTS,
    FILES,
    FORMAT,
    INDEX,
    INPUTS,
    JOURNAL,
    MANIFEST,
    PENDING,
    SPARE,
    STAGING,
    Manifest,
)
from sweeps.storage.tables import Tables


class Store:
    """A results folder, open for writing. What changes it must be called within `commit`."""

    def __init__(self, path: Path, lock: Lock | None = None) -> None:
        self.path, self.lock = path, lock
        self.repaired = False  # whether something was set aside on opening
        self.reload()

    @classmethod
    @contextmanager
    def open(cls, path: Path, say: Callable[[str], None] = print) -> Iterator["Store"]:
        """Hold the folder's lock. What is damaged or unlisted is set aside first; `say` hears."""
        _refuse_foreign(path)
        with ExitStack() as stack:
            with plain_errors(path):
                (path / STAGING).mkdir(parents=True, exist_ok=True)
                lock = stack.enter_context(Lock(path))
                store = cls(path, lock)
                store.tidy()
                store.repaired = repairing.repair(store, say)
            try:
                yield store
            finally:
                if lock.held():
                    cls(path).tidy()

    def reload(self) -> None:
        self.manifest = Folder(self.path).manifest_or_empty
        self.listed = set(self.manifest.paths())
        self._forget()

    def folder(self) -> Folder:
        folder = Folder(self.path)
        folder.manifest = self.manifest
        return folder

    @contextmanager
    def commit(self, repair: bool = False) -> Iterator[Manifest]:
        """What the block adds and changes becomes visible at once, or not at all.

        A repair is not counted as a step forward, so that a sound copy can still replace it.
        """
        before = self.files.folder.manifest = self.manifest
        self.manifest = self.tables.manifest = before.copy()
        try:
            with plain_errors(self.path):
                (self.path / STAGING).mkdir(parents=True, exist_ok=True)
                if not (self.path / MANIFEST).exists():
                    write_file(self.path / MANIFEST, before.encode())  # claims the folder
                if not before.has_indexes and not repair:
                    repairing.make_indexes(self)
                yield self.manifest
                self.files.write_index(self.tables)
                self.tables.write_index()
                if self.manifest.plan != before.plan:
                    self.manifest.inputs.pop(before.plan, None)
                if self.manifest != before and not repair:
                    self.manifest.sequence += 1
                self.manifest.format, self.manifest.commit = FORMAT, secrets.token_hex(8)
                self.manifest.origin = self.manifest.origin or secrets.token_hex(8)
                replaced = self._publish(before)
        except BaseException:
            self.manifest = before
            self._forget()
            raise
        self.files.folder.manifest = self.manifest
        self.listed = self.tables.listed = set(self.manifest.paths())
        with plain_errors(self.path):
            disk.flush(self.path)
            write_spare(self.path, self.manifest)
            self._delete([*replaced, *self.tables.take_unused(), PENDING])

    def add(self, table: str, rows: pa.Table) -> None:
        self.tables.add(table, rows)

    def stage(self, content: bytes | Path) -> str:
        """Keep an encoded part out of sight until `adopt`."""
        return self.tables.stage(self._take(content))

    def adopt(self, table: str, staged: Sequence[str]) -> None:
        """Append staged parts to a table."""
        self.tables.adopt(table, staged)

    def remove(self, table: str, unwanted: pc.Expression) -> None:
        """Delete rows. Only the parts that hold some are read whole and rewritten."""
        self.tables.remove(table, unwanted)

    def transform(self, table: str, change: Callable[[pa.Table], pa.Table]) -> None:
        """Rewrite every part. Each row must stay, with its trial."""
        self.tables.transform(table, change)

    def scratch_file(self) -> Path:
        """A fresh name on the folder's disk, to fill and hand over. Any thread may ask."""
        return disk.scratch_name(self.path / STAGING)

    def add_files(
        self,
        trial: str,
        files: Mapping[str, bytes | Path],
        replace: bool = True,
        private: Collection[str] = (),
    ) -> None:
        """Store a trial's files, in place of its earlier ones or beside them. A Path is moved.

        private: those that stay out of mirrors.
        """
        taken = {name: self._take(item) for name, item in files.items()}
        self.files.add(trial, taken, replace, private)

    def set_checkpoint(
        self, trial: str, step: int, content: bytes | Path, private: bool = False
    ) -> None:
        """Replace a trial's checkpoint. A Path is moved. A private one stays out of mirrors."""
        name = f"{trial}-{secrets.token_hex(4)}"
        size = self._take(content).rename(self.path / STAGING / name).stat().st_size
        self.tables.written.add(name)
        file = f"{CHECKPOINTS}/{name}"
        self.manifest.checkpoints[trial] = {"step": step, "file": file, "bytes": size}
        if private:
            self.manifest.checkpoints[trial]["private"] = True

    def drop_checkpoint(self, trial: str) -> None:
        self.manifest.checkpoints.pop(trial, None)

    def checkpoint_path(self, trial: str) -> Path | None:
        """The file of a trial's committed checkpoint, if it has one."""
        checkpoint = self.manifest.checkpoints.get(trial)
        return self.path.absolute() / checkpoint["file"] if checkpoint else None

    def add_input(self, name: str, content: bytes) -> None:
        """Keep what replay needs, under a name that stands for its content."""
        path = self.path / INPUTS / name
        sound = disk.holds(path, content)
        if not sound:
            write_file(path, content)
        if not sound or name not in self.manifest.inputs:
            self.manifest.inputs[name] = files.may_be_mirrored(name, content, self.manifest)

    def archive(self) -> Path:
        """Set all results aside, and leave the folder empty. Returns where they are."""
        return archiving.archive_all(self)

    def tidy(self) -> None:
        """Delete what a crash or an error left behind, so that plain readers see what we do."""
        staged = {f"{STAGING}/{path.name}" for path in self.path.glob(f"{STAGING}/*")}
        self._delete([*self.folder().leftovers(), *(staged - self.listed)])

    def _forget(self) -> None:
        """Drop all that is known of an unfinished commit."""
        self.tables = Tables(self.path, self.manifest, self.listed)
        self.files = files.TrialFiles(self.folder())

    def _take(self, content: bytes | Path) -> Path:
        path = self.scratch_file()
        if isinstance(content, Path):
            shutil.move(content, path)
        else:
            path.write_bytes(content)
        return path

    def _publish(self, before: Manifest) -> list[str]:
        """Put the new files and the manifest in place. Returns the files that are replaced."""
        listed = set(self.manifest.paths())
        moves = {name: self.path / STAGING / Path(name).name for name in listed - self.listed}
        waiting, added_files, replaced = self.files.take_changes()
        replaced += self.listed - listed
        replaced += [f"{INPUTS}/{n}" for n in before.inputs.keys() - self.manifest.inputs.keys()]
        disk.flush_all([*moves.values(), *waiting.values()])
        if self.lock:
            self.lock.require()
        pending = {before.commit: [*moves, *added_files], self.manifest.commit: replaced}
        (self.path / PENDING).write_text(json.dumps(pending))
        # A full disk is met while writing the manifest, before any file has lost its place.
        with disk.replacing(self.path / MANIFEST) as manifest:
            manifest.write_bytes(self.manifest.encode())
            try:
                self._move(moves)
                files.move_into(self.path, waiting, replaced)
            except OSError:
                self._delete([*moves, *added_files])
                raise
        return replaced

    def _move(self, moves: Mapping[str, Path]) -> None:
        for name, source in moves.items():
            (target := self.path / name).parent.mkdir(parents=True, exist_ok=True)
            if f"{STAGING}/{source.name}" in self.listed:  # the last commit still needs it
                disk.link(source, target)
            else:
                source.replace(target)
        disk.flush_all({(self.path / name).parent for name in moves})

    def _delete(self, names: Sequence[str]) -> None:
        disk.delete(self.path, [name for name in names if not name.startswith(STAGING)])
        for name in names:
            if name.startswith(STAGING):
                with suppress(FileNotFoundError, IsADirectoryError):
                    (self.path / name).unlink()


def write_spare(path: Path, manifest: Manifest) -> None:
    """Keep a second manifest where git leaves it alone, as it does Parquet in most projects."""
    if not (ignore := path / INDEX / ".gitignore").exists():
        write_file(ignore, b"*\n")
    partial = disk.partial_name(path / SPARE)  # not flushed, since nothing rests on it
    partial.write_bytes(manifest.encode())
    partial.replace(path / SPARE)


def _refuse_foreign(path: Path) -> None:
    if path.exists() and not path.is_dir():
        raise SpecError(f"--out {path}: that is a file, not a folder")
    if (path / MANIFEST).exists() or Folder(path).found_parts():
        return
    ours = [path / FILES, path / JOURNAL, path / "trials.parquet", *path.glob("*.parquet/part-*")]
    if taken := [each for each in ours if each.exists()]:
        raise SpecError(f"{path} is not a results folder, but holds {taken[0]}; choose another")
