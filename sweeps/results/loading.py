"""Results as DataFrames. Imports neither Ray nor Numba, and never disturbs a running sweep."""

import warnings
from collections.abc import Sequence
from functools import cached_property, reduce
from operator import and_
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sweeps.errors import SpecError, brief, suggestion
from sweeps.results.frames import ordered, to_frame
from sweeps.storage import columns as arrow
from sweeps.storage import secret_cells
from sweeps.storage.folder import Folder
from sweeps.storage.manifest import INPUTS, MANIFEST
from sweeps.trial import FACTS
from sweeps.values import digest

Place = str | Path


def load(
    folder: Place | Sequence[Place],
    table: str = "trials",
    *,
    columns: Sequence[str] | None = None,
    filters: Any = None,
) -> pd.DataFrame:
    """All rows of a table, whichever spec made them.

    folder: a path or URL, or several; then a `sweep` column says where each row is from.
    columns, filters: as for `pyarrow.parquet.read_table`, such as `[("length", ">", 100)]`.
        Nothing else is read.

    A damaged part raises SweepError, so that no row is ever left out unannounced.
    """
    several = not isinstance(folder, str | Path)
    folders = [Folder(place) for place in folder] if several else [Folder(folder)]  # type: ignore
    if not folders:
        raise SpecError("load needs at least one folder")
    wanted = [columns] if isinstance(columns, str) else columns
    tables = [_read(each, table, wanted, filters) for each in folders]
    if several:
        pairs = zip(tables, folders, strict=True)
        tables = [t.append_column("sweep", pa.repeat(f.place, len(t))) for t, f in pairs]
    parameters = [name for each in folders for name in each.manifest.parameters]
    rows = arrow.concatenate(tables, parameters)
    if several and table == "trials":
        rows = rows.select(arrow.in_trial_order(rows.schema, ["sweep", *parameters]).names)
    if wanted is not None:
        present = set(rows.column_names)
        unknown = [name for name in wanted if name not in present]
        if unknown and (known := [n for each in folders for n in _schema(each, table).names]):
            raise SpecError(
                f"{table} has no column {unknown[0]!r}; {suggestion(unknown[0], known)}"
            )
        rows = rows.select([name for name in dict.fromkeys([*wanted, "sweep"]) if name in present])
    return to_frame(rows)


class Run:
    """What views see: the trials of the spec that last ran in a folder.

    all: the trials of earlier specs too.
    lenient: go on without damaged parts. `damaged` then names those met so far, a sentence each.
    masked: with secrets masked in the cells that hold one, for showing.
    """

    def __init__(
        self, folder: Place, all: bool = False, lenient: bool = False, masked: bool = False
    ) -> None:
        self.folder, self.all, self.masked = folder, all, masked
        self.stored = Folder(folder, lenient)
        self.damaged = self.stored.damaged
        self.manifest = self.stored.manifest
        self.spec = self.manifest.spec
        self.tables = list(self.manifest.tables)
        if self.manifest.guessed:
            self.stored.note(f"{folder}/{MANIFEST} is lost, so the trials come without their spec")

    @cached_property
    def trials(self) -> pd.DataFrame:
        return self.load("trials")

    @cached_property
    def varying(self) -> list[str]:
        return varying(self.trials)

    @cached_property
    def metrics(self) -> list[str]:
        """In the order that the function returned them."""
        places = {name: at for at, name in enumerate(self.manifest.metrics)}
        return sorted(metric_names(self.trials), key=lambda name: places.get(name, len(places)))

    @cached_property
    def others(self) -> int:
        """How many stored trials belong to other specs."""
        ours = pc.sum(pc.is_in(self._stored_ids, self.ids), min_count=0).as_py()
        return len(self._stored_ids) - ours

    @cached_property
    def ids(self) -> pa.Array:
        """Of all of a grid's trials, finished or not; of those that a search has settled."""
        if not self.manifest.plan:  # an archive of chosen trials, or a folder without a manifest
            return self._stored_ids.combine_chunks()
        if self.spec.get("search"):
            ids = [trial for winner in self.manifest.winners for trial in winner["trials"]]
            lists = self.table("candidates", ["trials"], all=False).columns
            settled = [chunk for column in lists for chunk in pc.list_flatten(column).chunks]
            return pa.chunked_array([*settled, pa.array(ids, pa.string())]).unique()
        return self._planned_ids()

    def load(
        self, table: str, columns: Sequence[str] | None = None, filters: Any = None
    ) -> pd.DataFrame:
        """As `sweeps.load`, for this run's trials."""
        return to_frame(self.table(table, columns, filters))

    def table(
        self,
        table: str,
        columns: Sequence[str] | None = None,
        filters: Any = None,
        all: bool | None = None,
    ) -> pa.Table:
        """As `load`, in Arrow. `all` overrides the run's own."""
        rows = self._rows(table, columns, filters, self.all if all is None else all)
        return secret_cells.masked(self.manifest, rows) if self.masked else rows

    def _rows(self, table: str, columns: Sequence[str] | None, filters: Any, all: bool) -> pa.Table:
        if all:
            return _read(self.stored, table, columns, filters)
        if table == "candidates":
            return _read(self.stored, table, columns, filters, self._latest_candidates())
        if not self.others:
            return _read(self.stored, table, columns, filters)
        rows = _read(self.stored, table, columns and [*columns, "trial"], filters)
        if "trial" not in rows.column_names:
            return rows
        ours = pc.is_in(rows["trial"], self.ids)
        if self.spec.get("search"):  # what it is running now has no row, and is not settled
            ours = pc.or_(ours, pc.invert(pc.is_in(rows["trial"], self._stored_ids)))
        rows = rows.filter(ours)
        return rows.drop_columns("trial") if columns and "trial" not in columns else rows

    @cached_property
    def _stored_ids(self) -> pa.ChunkedArray:
        if "trials" not in self.tables:
            return pa.chunked_array([], pa.string())
        return self.stored.table("trials", ["trial"])["trial"]

    def _planned_ids(self) -> pa.Array:
        name = self.manifest.plan
        try:
            ids = self.stored.read(f"{INPUTS}/{name}")
        except FileNotFoundError:
            ids = b""
        if name == f"{digest(ids)}.ids":
            return arrow.trial_ids(ids)
        self.stored.note(f"{self.folder}/{INPUTS}/{name} is lost, so every stored trial is shown")
        return self._stored_ids.combine_chunks()

    def _latest_candidates(self) -> pc.Expression:
        studies = pc.field("study").isin(pa.array(self.manifest.studies, pa.string()))
        most = (self.spec.get("search") or {}).get("candidates")
        return studies & (pc.field("number") < most) if most else studies


def parameter_names(trials: pd.DataFrame) -> list[str]:
    """They stand between `trial` and `repeat`."""
    names = list(trials.columns)
    before = names[: names.index("repeat")] if "repeat" in names else []
    return [name for name in before if name != "trial" and name not in FACTS]


def metric_names(trials: pd.DataFrame) -> list[str]:
    others = {"trial", "sweep", *FACTS, *parameter_names(trials)}
    return [name for name in trials.columns if name not in others]


def varying(trials: pd.DataFrame) -> list[str]:
    """The parameters that vary. A data file's digest counts where its name does not tell all."""
    names = [name for name in parameter_names(trials) if trials[name].nunique(dropna=False) > 1]
    for name in [name for name in names if f"{name}_digest" in names]:
        if len(trials[[name, f"{name}_digest"]].drop_duplicates()) == trials[name].nunique(
            dropna=False
        ):
            names.remove(f"{name}_digest")
    return names


def _read(
    folder: Folder, table: str, wanted: Sequence[str] | None, filters: Any, scope: Any = None
) -> pa.Table:
    """In an order that does not depend on which trial finished first."""
    if folder.later_parts(table):
        problem = (
            f"{folder.place}/{MANIFEST} is older than some parts of {table}, whose rows are left "
            "out; put the later one back, or `sweeps run` archives them"
        )
        if not folder.lenient:
            warnings.warn(problem, stacklevel=3)
        folder.note(problem)

    def read() -> pa.Table:
        schema, named = _schema(folder, table), set(wanted or ())
        chosen = None if wanted is None else [name for name in schema.names if name in named]
        if len(schema):
            conditions = [c for c in (scope, _condition(filters, schema)) if c is not None]
            rows = folder.table(table, chosen, reduce(and_, conditions) if conditions else None)
            if len(rows) or chosen == []:
                return rows
        elif table == "trials":
            schema = arrow.in_trial_order(pa.schema(arrow.TRIAL_TYPES), [])
        return schema.empty_table().select([n for n in schema.names if not named or n in named])

    keys = {
        "trials": ["phase", *folder.manifest.parameters, "repeat", "trial"],
        "candidates": ["study", "number"],
    }
    return ordered(folder.retrying(read), keys.get(table, ["trial"]))


def _schema(folder: Folder, table: str) -> pa.Schema:
    """Our own tables are empty, not unknown, before their first row."""
    unborn = table in ("trials", "candidates") and table not in folder.manifest.tables
    return pa.schema([]) if unborn else folder.schema(table)


def _condition(filters: Any, schema: pa.Schema) -> pc.Expression | None:
    if filters is None or isinstance(filters, pc.Expression):
        return filters
    if not filters:
        return None
    try:
        groups = [filters] if isinstance(filters[0][0], str) else filters
        if unknown := [n for group in groups for n, _, _ in group if n not in schema.names]:
            raise ValueError(f"no column {unknown[0]!r}; {suggestion(unknown[0], schema.names)}")
        condition = pq.filters_to_expression(groups)
        schema.empty_table().filter(condition)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise SpecError(f"filters = {brief(filters)}: {error}") from None
    return condition
