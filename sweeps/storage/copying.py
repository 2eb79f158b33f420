"""Brings one copy of a results folder up to date with another, for mirrors and for `fetch`."""

import json
import math
import time
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa

from sweeps.storage import disk, files
from sweeps.storage.deleting import s3_deleter
from sweeps.storage.files import Versions
from sweeps.storage.folder import TRANSFERS, Folder
from sweeps.storage.manifest import (
    CHECKPOINTS,
    FILES,
    INPUTS,
    JOURNAL,
    MANIFEST,
    PENDING,
    SPARE,
    STAGING,
    Manifest,
)
from sweeps.storage.store import write_spare

UPLOAD_BLOCK = 2**24  # bytes
REWRITE_SECONDS = 1.1  # between writes of one object; Google's store allows one a second


class Copier:
    """Copies what the target lacks, and the manifest last.

    It deletes only what the target's own manifest listed, or it has copied itself, and the source
    has given up. With `mirror`, pickled code and files that hold a secret are left out.
    """

    def __init__(self, target: Folder, mirror: bool = False) -> None:
        self.target, self.mirror = target, mirror
        self.local = Path(target.root) if target.fs.type_name == "local" else None
        self.manifest = target.manifest = manifest = target.manifest_or_empty
        self.claimed = target.exists()
        self.current = False  # whether the target is known to hold all that its manifest lists
        self.moved = 0  # bytes
        self.journal = b""
        self.noted: dict[str, list[str]] = {}  # what PENDING holds
        self.written: dict[str, float] = {}  # when, for the objects that were lately
        self.remove = target.fs.delete_file
        if target.fs.type_name == "s3":
            self.remove = s3_deleter(target.place, target.fs.region)
        self.index: dict[str, Versions] = {}  # the parts of the source's that have been read

        listed = [] if manifest.guessed else manifest.paths()
        listed += [f"{INPUTS}/{name}" for name in manifest.inputs]
        versions = dict.fromkeys(listed, "") | files.trial_files(target)
        written = [name for name, version in versions.items() if version]
        self.ours = {*listed, *written, *target.leftovers()}  # what may be deleted
        tops = {name.partition("/")[0] for name in versions}
        present = {name for top in tops for name in target.listing(top)}
        self.has = {name: version for name, version in versions.items() if name in present}

    def update(self, source: Folder) -> None:
        """The source may be running, and then deletes the parts that it has merged."""
        if self.current and source.manifest == self.manifest:
            self._copy_journal(source)
            return
        recent = time.monotonic() - REWRITE_SECONDS
        self.written = {name: when for name, when in self.written.items() if when > recent}
        if not self.claimed:  # so that a copy which is cut short is known for what it is
            self._write(MANIFEST, self.manifest.encode())
            self.claimed = True
        while True:
            wanted = self._wanted(source)
            lacking = {
                name: version for name, version in wanted.items() if self.has.get(name) != version
            }
            replaced = sorted(self.ours - wanted.keys())
            # One note serves both if the copy is cut short: before its commit, and after it.
            self._note(
                {self.manifest.commit: self._unlisted(lacking), source.manifest.commit: replaced}
            )
            self._copy(source, lacking, wanted)
            parts = [name for name in source.manifest.paths() if not name.startswith(CHECKPOINTS)]
            if all(name in self.has for name in parts) or not source.refresh():
                break
        self._copy_journal(source)
        self._commit(source.manifest, self.ours - wanted.keys())

    def close(self) -> None:
        """After the last copy."""
        if self.noted:
            self._delete(PENDING)

    def _wanted(self, source: Folder) -> Versions:
        """Each file that belongs to the source's commit. Only trials' files have versions."""
        versions = files.indexed_files(source, self.index)
        if versions is None:
            if source.manifest.has_indexes and source.refresh():  # a part was merged meanwhile
                return self._wanted(source)
            versions = files.trial_files(source)
        inputs = [n for n, mirrored in files.inputs(source).items() if mirrored or not self.mirror]
        names = [*source.manifest.paths(), *(f"{INPUTS}/{name}" for name in inputs)]
        wanted = dict.fromkeys(names, "") | versions
        if not self.mirror:
            return wanted
        private = {c["file"] for c in source.manifest.checkpoints.values() if c.get("private")}
        private |= {name for name, version in versions.items() if version.startswith(files.PRIVATE)}
        return {name: version for name, version in wanted.items() if name not in private}

    def _copy(self, source: Folder, lacking: Versions, wanted: Versions) -> None:
        """A file that the source has lost is passed over."""
        if not lacking:
            return
        self.ours.update(lacking)
        # A shard that has since joined its table is already there, under its former name.
        joined = [name for name in lacking if f"{STAGING}/{Path(name).name}" in self.has]
        joined = [name for name in joined if not name.startswith(FILES)]
        for name in joined:
            self._duplicate(f"{STAGING}/{Path(name).name}", name)
        names = lacking.keys() - set(joined)
        if self.local:
            sizes = self._download(source, names, self.local, self.ours - wanted.keys())
        else:
            sizes = self._upload(source, names)
        self.has |= {name: lacking[name] for name in [*joined, *sizes]}
        self.moved += sum(sizes.values())

    def _unlisted(self, lacking: Versions) -> list[str]:
        """What the target will hold beyond its manifest, if the copy is cut short."""
        listed = {*self.manifest.paths(), *(f"{INPUTS}/{name}" for name in self.manifest.inputs)}
        parts = {name for name in {*self.ours, *lacking} if not name.startswith(FILES)}
        return [*(parts - listed), *(lacking.keys() - self.ours - parts)]

    def _download(
        self, source: Folder, names: Collection[str], root: Path, replaced: set[str]
    ) -> dict[str, int]:
        (root / STAGING).mkdir(parents=True, exist_ok=True)
        paths = {name: disk.scratch_name(root / STAGING) for name in names}
        try:
            source.download_many(paths)
            arrived = {name: path for name, path in paths.items() if path.exists()}
            sizes = {name: path.stat().st_size for name, path in arrived.items()}
            disk.flush_all(arrived.values())
            files.move_into(root, arrived, replaced)
        except BaseException:
            for path in paths.values():
                path.unlink(missing_ok=True)
            raise
        return sizes

    def _upload(self, source: Folder, names: Collection[str]) -> dict[str, int]:
        sizes = {}

        def upload(name: str) -> None:
            with suppress(FileNotFoundError), source.open(name) as file:
                with self._rewriting(name), self._stream(name) as out:
                    while block := file.read(min(UPLOAD_BLOCK, file.size() - file.tell())):
                        out.write(block)
                        if len(block) == UPLOAD_BLOCK:  # or Arrow would queue the file in memory
                            out.flush()
                sizes[name] = file.size()

        with ThreadPoolExecutor(TRANSFERS) as threads:
            list(threads.map(upload, names))
        return sizes

    def _commit(self, manifest: Manifest, replaced: set[str]) -> None:
        self._write(MANIFEST, manifest.encode())
        self.manifest, self.current = manifest, True
        if self.local:
            write_spare(self.local, manifest)
            disk.delete(self.local, replaced)
        else:
            self._write(SPARE, manifest.encode())
            with ThreadPoolExecutor(TRANSFERS) as threads:
                list(threads.map(self._delete, replaced))
        if self.local:  # in a store, the next note takes its place
            self._delete(PENDING)
            self.noted = {}
        self.ours -= replaced
        for name in replaced:
            self.has.pop(name, None)

    def _copy_journal(self, source: Folder) -> None:
        with suppress(FileNotFoundError):
            journal = source.read(JOURNAL)
            if (whole_lines := journal[: journal.rfind(b"\n") + 1]) != self.journal:
                self._write(JOURNAL, whole_lines)
                self.journal = whole_lines

    def _note(self, pending: dict[str, list[str]]) -> None:
        if any(pending.values()) and pending != self.noted:
            self._write(PENDING, json.dumps(pending).encode())
            self.noted = pending

    def _duplicate(self, name: str, copy: str) -> None:
        if self.local:
            (self.local / copy).unlink(missing_ok=True)
            disk.link(self.local / name, self.local / copy)
        else:
            self.target.fs.copy_file(self._place(name), self._place(copy))

    def _write(self, name: str, content: bytes) -> None:
        if self.local:
            disk.write_file(self.local / name, content)
        else:  # an object appears whole
            with self._rewriting(name), self._stream(name) as stream:
                stream.write(content)

    def _stream(self, name: str) -> pa.NativeFile:
        return self.target.fs.open_output_stream(self._place(name), compression=None)

    @contextmanager
    def _rewriting(self, name: str) -> Iterator[None]:
        """Waits until the store allows another write or deletion of an object."""
        if not self.local:
            time.sleep(
                max(self.written.get(name, -math.inf) + REWRITE_SECONDS - time.monotonic(), 0)
            )
        yield
        self.written[name] = time.monotonic()

    def _delete(self, name: str) -> None:
        with self._rewriting(name), suppress(FileNotFoundError):
            self.remove(self._place(name))

    def _place(self, name: str) -> str:
        return f"{self.target.root}/{name}"


def follows(later: Folder, earlier: Folder) -> bool:
    """Whether `later` has every run of `earlier`, so that it can replace it with nothing lost."""
    return later.manifest_or_empty.continues(earlier.manifest_or_empty)
