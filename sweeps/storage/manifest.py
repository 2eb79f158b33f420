"""The layout of a results folder, and the manifest that lists what it holds.

Replacing the manifest is the commit. A part never changes, and all the parts of a table have one
schema.
"""

import copy
import json
import re
from dataclasses import dataclass, field, replace
from typing import Any

from sweeps.errors import SpecError
from sweeps.storage import parts

FORMAT = 2
MANIFEST = "sweep.json"
FILES = "files"  # files/<trial>/<name>
INPUTS = ".inputs"  # by digest: data, pickled functions, and the latest spec's trial ids
CHECKPOINTS = ".checkpoints"
STAGING = ".staging"  # what no table lists yet
PENDING = f"{STAGING}/pending.json"  # what a commit under way adds and replaces
JOURNAL = "study.journal"
ARCHIVE = "archive"  # results that were set aside, each lot a results folder
INDEX = ".index"  # bookkeeping, all of which can be made again
SPARE = f"{INDEX}/manifest.json"  # a copy, for when the manifest is lost or put back in time
FILE_INDEX = f"{INDEX}/files"  # a table of the files that we wrote: trial, name, version
ROW_INDEX = f"{INDEX}/rows"  # a table whose `rows` add up to what each `trial` has in a `table`


@dataclass
class Manifest:
    """The content of sweep.json."""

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
    inputs: dict[str, bool] = field(default_factory=dict)  # by name: whether it may be mirrored
    indexes: dict[str, list[str]] = field(default_factory=dict)  # their parts
    origin: str = ""  # a random name for the folder, which its copies share
    commit: str = ""  # a random name for this state of the folder
    sequence: int = 0  # counts the commits that changed something, repairs apart
    guessed: bool = False  # made from the parts alone, since sweep.json is lost

    @classmethod
    def decode(cls, content: bytes, place: str) -> "Manifest":
        """Raises ValueError for what is no manifest, and SpecError for one of a later release."""
        try:
            stored = json.loads(content)
            if stored["format"] > FORMAT:
                raise SpecError(
                    f"{place} has format {stored['format']}, and this release reads up to "
                    f"{FORMAT}; upgrade rnn-sweeps"
                )
            manifest = cls(**{"sequence": stored["serial"], **stored})
            names = [*manifest.paths(), *(f"{INPUTS}/{name}" for name in manifest.inputs)]
        except (AttributeError, KeyError, TypeError) as error:
            raise ValueError(repr(error)) from None
        if foreign := [name for name in names if not is_own_name(name)]:
            raise ValueError(f"it lists {foreign[0]!r}")
        return manifest

    @property
    def has_indexes(self) -> bool:
        """Whether it says which files and inputs are ours."""
        return self.format > 1 and not self.guessed

    def encode(self) -> bytes:
        return json.dumps(vars(self)).encode()

    def copy(self) -> "Manifest":
        """One that can be changed freely. Only the records of `runs` are shared."""
        return replace(copy.deepcopy(replace(self, runs=[])), runs=self.runs.copy())

    def home_of(self, table: str) -> dict[str, list[str]]:
        """The field that lists a table's parts."""
        return self.indexes if table.startswith(INDEX) else self.tables

    def parts(self, table: str) -> list[str]:
        """A table's parts, relative to the folder."""
        return [part_path(table, part) for part in self.home_of(table).get(table, [])]

    def paths(self) -> list[str]:
        """Every part and checkpoint that it lists, relative to the folder."""
        shards = [shard for trial in self.staged.values() for shard in trial.values()]
        staged = [f"{STAGING}/{part}" for shard in shards for part in shard["parts"].values()]
        listed = [path for table in [*self.tables, *self.indexes] for path in self.parts(table)]
        return listed + staged + [checkpoint["file"] for checkpoint in self.checkpoints.values()]

    def continues(self, earlier: "Manifest") -> bool:
        """Whether it has every run of `earlier`, and so can replace it with nothing lost."""
        ours, theirs = ([run["id"] for run in each.runs] for each in (self, earlier))
        if ours == theirs and ours:
            return self.sequence >= earlier.sequence
        return ours[: len(theirs)] == theirs


def part_path(table: str, part: str) -> str:
    return f"{table}/{part}" if table.startswith(INDEX) else f"{table}.parquet/{part}"


def is_own_name(name: str) -> bool:
    """Whether we could have written this path. A folder must not point us at other files."""
    top, *rest = steps = name.split("/")
    if {"", ".", ".."} & set(steps):
        return False
    if top == FILES:
        return len(rest) > 1
    if top in (INPUTS, CHECKPOINTS):
        return bool(rest)
    holds_parts = top in (INDEX, STAGING) or re.fullmatch(r".+\.parquet", top)
    return bool(holds_parts and parts.NAME.fullmatch(steps[-1]))
