"""Reads a results folder, on a disk or in an object store."""

import json
import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.fs

from sweeps.errors import SpecError, SweepError, suggestion
from sweeps.storage import parts
from sweeps.storage.columns import TRIAL_TYPES, concatenate
from sweeps.storage.manifest import MANIFEST, PENDING, SPARE, Manifest, is_own_name

TRANSFERS = 16  # files on their way at once
BLOCK = 2**22  # bytes of a file that are in memory at once

T = TypeVar("T")


class DamageError(SweepError):
    """A part of a table is missing, or is not as it was written."""


class NoResultsError(SpecError):
    """A place holds no results."""


class Folder:
    """Results as of the moment they were opened.

    lenient: skip damaged parts, and note each in `damaged`, where otherwise it is an error.
    """

    def __init__(self, place: str | Path, lenient: bool = False) -> None:
        self.place, self.lenient = str(place), lenient
        self.fs, self.root = filesystem(place)
        self.damaged: list[str] = []

    @cached_property
    def manifest(self) -> Manifest:
        """sweep.json; or its spare copy, if that is later; or else what the parts tell."""
        try:
            content = self.read(MANIFEST)
            stored = Manifest.decode(content, self.place)
        except SpecError:
            raise
        except (FileNotFoundError, NotADirectoryError):
            problem: SpecError = NoResultsError(
                f"{self.place} holds no results: it has no {MANIFEST}"
            )
        except OSError as error:
            raise SpecError(f"cannot read {self.place}: {error}") from None
        except ValueError as error:
            problem = SpecError(f"{self.place}/{MANIFEST} is damaged: {error}")
        else:
            spare = self._spare(content)
            later = spare and spare.sequence > stored.sequence and spare.continues(stored)
            return spare if spare and later and all(self._has_parts_of(spare)) else stored
        if (spare := self._spare(b"")) and any(self._has_parts_of(spare)):
            return spare
        if guessed := self._guessed_manifest():
            return guessed
        raise problem

    @property
    def manifest_or_empty(self) -> Manifest:
        """For a place that may hold no results yet."""
        try:
            return self.manifest
        except NoResultsError:
            return Manifest()

    def refresh(self) -> bool:
        """Move on to the latest commit. Returns whether there was a newer one."""
        older = vars(self).pop("manifest")
        return self.manifest != older

    def exists(self, name: str = MANIFEST) -> bool:
        return self.fs.get_file_info(f"{self.root}/{name}").is_file

    def open(self, name: str) -> pa.NativeFile:
        return self.fs.open_input_file(f"{self.root}/{name}")

    def read(self, name: str) -> bytes:
        with self.open(name) as file:
            return file.read()

    def download(self, name: str, path: Path) -> None:
        with self.open(name) as source, path.open("wb") as target:
            shutil.copyfileobj(source, target, min(source.size() + 1, BLOCK))

    def download_many(self, paths: Mapping[str, Path]) -> None:
        """Copy files, by name, to local paths. One that is missing is not created."""

        def download(name: str) -> None:
            with suppress(FileNotFoundError):
                self.download(name, paths[name])

        with ThreadPoolExecutor(TRANSFERS) as threads:
            list(threads.map(download, paths))

    def listing(self, name: str) -> list[str]:
        """The files below a subfolder, relative to the folder."""
        below = pyarrow.fs.FileSelector(f"{self.root}/{name}", allow_not_found=True, recursive=True)
        return [i.path[len(self.root) + 1 :] for i in self.fs.get_file_info(below) if i.is_file]

    def schema(self, table: str) -> pa.Schema:
        """A table's columns; none if all of its parts are damaged."""

        def read() -> pa.Schema:
            schemas = (self.read_part(path, parts.read_schema) for path in self._parts(table))
            return next((schema for schema in schemas if schema is not None), pa.schema([]))

        return self.retrying(read)

    def table(
        self, table: str, columns: Sequence[str] | None = None, filters: Any = None
    ) -> pa.Table:
        """Chosen columns of the rows that meet the expression `filters`, in the order stored."""
        reader = partial(parts.read, columns=columns, condition=filters)

        def read() -> pa.Table:
            with ThreadPoolExecutor(pa.io_thread_count()) as threads:
                pieces = threads.map(lambda path: self.read_part(path, reader), self._parts(table))
                sound = [piece for piece in pieces if piece is not None]
            no_rows = pa.schema((name, TRIAL_TYPES.get(name, pa.null())) for name in columns or ())
            return concatenate(sound) if sound else no_rows.empty_table()

        return self.retrying(read)

    def read_part(self, path: str, reader: Callable[[pa.NativeFile, str], T]) -> T | None:
        """What `reader` makes of a part; None if it is damaged and the folder is lenient."""
        try:
            with self.open(path) as file:
                return reader(file, Path(path).name)
        except parts.UNREADABLE:
            if not (fault := self.fault(path)):  # the request was wrong, not the part
                raise
        problem = f"{self.place}/{path} {fault}; `sweeps run` sets it aside and redoes its trials"
        if not self.lenient or (not self.exists(path) and self._latest() != self.manifest):
            raise DamageError(problem)
        self.note(problem)
        return None

    def fault(self, path: str) -> str | None:
        """What is wrong with a part, if anything."""
        try:
            with self.open(path) as file:
                parts.verify(file, Path(path).name)
        except FileNotFoundError:
            return "is missing"
        except parts.UNREADABLE as error:
            # No permission, or no connection, says nothing about the part.
            try:
                self.read(path)
            except OSError as failure:
                raise SweepError(f"cannot read {self.place}/{path}: {failure}") from None
            return f"is damaged ({str(error).splitlines()[0].rstrip('. ')})"
        return None

    def note(self, problem: str) -> None:
        if problem not in self.damaged:
            self.damaged.append(problem)

    def retrying(self, read: Callable[[], T]) -> T:
        """A running sweep deletes parts that it has merged; a newer manifest has the merged one."""
        while True:
            try:
                return read()
            except (DamageError, FileNotFoundError):
                if not self.refresh():
                    raise

    def found_parts(self) -> list[str]:
        """The parts in the tables' folders, whether the manifest lists them or not."""
        top = self.fs.get_file_info(pyarrow.fs.FileSelector(self.root, allow_not_found=True))
        tables = [i.base_name for i in top if i.base_name.endswith(".parquet") and not i.is_file]
        paths = [path for table in tables for path in self.listing(table)]
        return sorted(path for path in paths if path.count("/") == 1 and is_own_name(path))

    def leftovers(self) -> list[str]:
        """The files that an unfinished commit has added in vain, or replaced and not deleted."""
        try:
            names = json.loads(self.read(PENDING)).get(self.manifest.commit, [])
        except (FileNotFoundError, ValueError):
            return []
        return list(filter(is_own_name, names))

    def later_parts(self, table: str) -> list[str]:
        """A table's parts that were written after the manifest, which is then out of date."""
        found = filter(is_own_name, self.listing(f"{table}.parquet"))
        later = {path for path in found if parts.serial(Path(path).name) > self.manifest.serial}
        if not later or not (later := later - set(self.leftovers())):
            return []
        return sorted(later) if self._latest() == self.manifest else []

    def _latest(self) -> Manifest:
        return Folder(self.place).manifest

    def _parts(self, table: str) -> list[str]:
        if table not in self.manifest.home_of(table):
            near = suggestion(table, self.manifest.tables)
            raise SpecError(f"{self.place} has no table {table!r}; {near}")
        return self.manifest.parts(table)

    def _spare(self, unless: bytes) -> Manifest | None:
        with suppress(OSError, ValueError):
            if (content := self.read(SPARE)) != unless:
                return Manifest.decode(content, self.place)
        return None

    def _has_parts_of(self, manifest: Manifest) -> Iterator[bool]:
        return (self.exists(path) for table in manifest.tables for path in manifest.parts(table))

    def _guessed_manifest(self) -> Manifest | None:
        """One that lists the parts that there are. It knows neither spec nor experiment."""
        try:
            found = self.found_parts()
        except OSError:
            return None
        manifest = Manifest(name=Path(self.root).name, guessed=True)
        for part in map(Path, found):
            manifest.tables.setdefault(part.parent.stem, []).append(part.name)
            manifest.serial = max(manifest.serial, parts.serial(part.name))
        for path in manifest.parts("trials"):
            with suppress(*parts.UNREADABLE), self.open(path) as file:
                names = parts.read_schema(file, Path(path).name).names
                manifest.parameters = names[1 : names.index("repeat")]
                break
        return manifest if found else None


def filesystem(place: str | Path) -> tuple[pyarrow.fs.FileSystem, str]:
    if "://" not in str(place):
        return pyarrow.fs.LocalFileSystem(), str(Path(place).expanduser().absolute())
    refuse_keys(url := str(place))
    if url.startswith("s3://"):  # a small file then takes one request, not three
        url += f"{'&' if '?' in url else '?'}allow_delayed_open=true"
    try:
        fs, root = pyarrow.fs.FileSystem.from_uri(url)
    except (OSError, pa.ArrowException) as error:
        raise SpecError(f"{place}: {error}") from None
    return fs, root.rstrip("/")


def refuse_keys(url: str) -> None:
    if re.match(r"\w+://[^/@]*:[^@]*@", url):
        raise SpecError("a URL must not hold keys; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
