"""The layout of a results folder, and reading it. Only `store` writes one.

The manifest lists the parts of every table, and replacing it is the commit. A part never
changes, and all the parts of a table have one schema.
"""

import copy
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq

from sweeps.errors import SpecError, suggestion

FORMAT = 2
MANIFEST = "sweep.json"
FILES = "files"  # files/<trial>/<name>
INPUTS = ".inputs"  # by digest: data, pickled functions, and the latest spec's trial ids
STAGING = ".staging"  # parts that no table lists yet
CHECKPOINTS = ".checkpoints"
JOURNAL = "study.journal"

T = TypeVar("T")


@dataclass
class Manifest:
    format: int = FORMAT
    experiment: str = ""
    revision: str = ""  # of the code whose results are accepted
    watched: dict[str, str | None] = field(default_factory=dict)  # digests; None: not an input
    unsteady: list[str] = field(default_factory=list)  # inputs that changed while trials ran
    name: str = ""
    spec: dict[str, Any] = field(default_factory=dict)  # the latest
    spec_folder: str = ""
    parameters: list[str] = field(default_factory=list)
    defaults: dict[str, str] = field(default_factory=dict)  # which trial ids leave out
    plan: str = ""  # the input that lists the latest grid's trials
    studies: list[str] = field(default_factory=list)  # the latest search's
    winners: list[dict[str, Any]] = field(default_factory=list)  # study, number, confirming trials
    progress: dict[str, Any] = field(default_factory=dict)
    runs: list[dict[str, Any]] = field(default_factory=list)  # when, where, with which versions
    tables: dict[str, list[str]] = field(default_factory=dict)  # their parts
    staged: dict[str, dict[str, Any]] = field(default_factory=dict)  # trial -> shard -> record
    serial: int = 0  # of the newest part
    metrics: list[str] = field(default_factory=list)  # columns, in the order they were returned
    checkpoints: dict[str, dict[str, Any]] = field(default_factory=dict)  # by trial: step, file
    logged: dict[str, int] = field(default_factory=dict)  # by unfinished trial: last stored step
    code: dict[str, Any] = field(default_factory=dict)  # what the trials depend on
    search: dict[str, Any] = field(default_factory=dict)  # the latest search's state

    def copy(self) -> "Manifest":
        """One that can be changed freely. Only the records of `runs` are shared."""
        return replace(copy.deepcopy(replace(self, runs=[])), runs=self.runs.copy())

    def encode(self) -> bytes:
        return json.dumps(vars(self)).encode()

    def paths(self) -> list[str]:
        """Every part that it lists, relative to the folder."""
        shards = [shard for trial in self.staged.values() for shard in trial.values()]
        staged = [f"{STAGING}/{part}" for shard in shards for part in shard["parts"].values()]
        listed = self.tables.items()
        parts = [f"{table}.parquet/{part}" for table, parts in listed for part in parts]
        return parts + staged + [checkpoint["file"] for checkpoint in self.checkpoints.values()]


class Folder:
    """Results on a disk or in an object store, as of the moment they were opened."""

    def __init__(self, place: str | Path) -> None:
        self.place = str(place)
        self.fs, self.root = filesystem(place)

    @cached_property
    def manifest(self) -> Manifest:
        try:
            stored = json.loads(self.read(MANIFEST))
            if stored["format"] > FORMAT:
                raise SpecError(
                    f"{self.place} has format {stored['format']}, and this release reads up to "
                    f"{FORMAT}; upgrade rnn-sweeps"
                )
            return Manifest(**stored)
        except (FileNotFoundError, NotADirectoryError):
            raise SpecError(f"{self.place} holds no results: it has no {MANIFEST}") from None
        except OSError as error:
            raise SpecError(f"cannot read {self.place}: {error}") from None
        except (json.JSONDecodeError, KeyError, TypeError) as error:
            raise SpecError(f"{self.place}/{MANIFEST} is damaged: {error!r}") from None

    def exists(self, name: str = MANIFEST) -> bool:
        return self.fs.get_file_info(f"{self.root}/{name}").is_file

    def read(self, name: str) -> bytes:
        with self.fs.open_input_file(f"{self.root}/{name}") as file:
            return file.read()

    def listing(self, name: str) -> list[str]:
        """The files below a subfolder, relative to the folder."""
        below = pyarrow.fs.FileSelector(f"{self.root}/{name}", allow_not_found=True, recursive=True)
        return [i.path[len(self.root) + 1 :] for i in self.fs.get_file_info(below) if i.is_file]

    def schema(self, table: str) -> pa.Schema:
        return self.retrying(lambda: pq.read_schema(self._parts(table)[0], filesystem=self.fs))

    def table(
        self, table: str, columns: Sequence[str] | None = None, filters: Any = None
    ) -> pa.Table:
        return self.retrying(
            lambda: pq.read_table(
                self._parts(table),
                columns=columns,
                filters=filters,
                filesystem=self.fs,
                partitioning=None,
            )
        )

    def retrying(self, read: Callable[[], T]) -> T:
        """A running sweep deletes parts that it has merged; a newer manifest has the merged one."""
        while True:
            try:
                return read()
            except FileNotFoundError:
                older = vars(self).pop("manifest")
                if self.manifest == older:
                    raise

    def _parts(self, table: str) -> list[str]:
        if table not in (tables := self.manifest.tables):
            raise SpecError(f"{self.place} has no table {table!r}; {suggestion(table, tables)}")
        return [f"{self.root}/{table}.parquet/{part}" for part in tables[table]]


def filesystem(place: str | Path) -> tuple[pyarrow.fs.FileSystem, str]:
    if "://" not in str(place):
        return pyarrow.fs.LocalFileSystem(), str(Path(place).expanduser().absolute())
    refuse_keys(str(place))
    try:
        fs, root = pyarrow.fs.FileSystem.from_uri(str(place))
    except (OSError, pa.ArrowException) as error:
        raise SpecError(f"{place}: {error}") from None
    return fs, root.rstrip("/")


def refuse_keys(url: str) -> None:
    if re.match(r"\w+://[^/@]*:[^@]*@", url):
        raise SpecError("a URL must not hold keys; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
