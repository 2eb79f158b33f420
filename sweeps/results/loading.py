"""Results as DataFrames. Imports neither Ray nor Numba, and never disturbs a running sweep."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sweeps.errors import SpecError, brief, suggestion
from sweeps.storage import columns as arrow
from sweeps.storage.folder import INPUTS, Folder
from sweeps.trial import FACTS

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
        for name in (name for name in wanted if name not in rows.column_names and len(rows.schema)):
            known = [
                n for f in folders if table in f.manifest.tables for n in f.schema(table).names
            ]
            raise SpecError(f"{table} has no column {name!r}; {suggestion(name, known)}")
        order = dict.fromkeys([*wanted, "sweep"])
        rows = rows.select([name for name in order if name in rows.column_names])
    return rows.to_pandas()


class Run:
    """What views see: the trials of the spec that last ran in a folder."""

    def __init__(self, folder: Place) -> None:
        self.folder = folder
        self.stored = Folder(folder)
        self.manifest = self.stored.manifest
        self.spec = self.manifest.spec
        self.tables = list(self.manifest.tables)

    @cached_property
    def trials(self) -> pd.DataFrame:
        return self.load("trials")

    @cached_property
    def varying(self) -> list[str]:
        return varying(self.trials)

    @cached_property
    def metrics(self) -> list[str]:
        return metric_names(self.trials)

    @cached_property
    def others(self) -> int:
        """How many stored trials belong to other specs."""
        if "trials" not in self.tables:
            return 0
        stored = self.stored.table("trials", ["trial"])["trial"]
        return len(stored) - pc.sum(pc.is_in(stored, self.ids), min_count=0).as_py()

    @cached_property
    def ids(self) -> pa.Array:
        """Of all of a grid's trials, finished or not; of those that a search has settled."""
        if self.spec.get("search"):
            if "candidates" not in self.tables:
                return pa.array([], pa.string())
            rows = self.stored.table("candidates", ["trials"], self._latest_candidates())
            confirming = pa.array(
                [t for w in self.manifest.winners for t in w["trials"]], pa.string()
            )
            return pa.concat_arrays(
                [pc.list_flatten(rows["trials"]).combine_chunks(), confirming]
            ).unique()
        ids = self.stored.read(f"{INPUTS}/{self.manifest.plan}") if self.manifest.plan else b""
        return arrow.trial_ids(ids)

    def load(
        self, table: str, columns: Sequence[str] | None = None, filters: Any = None
    ) -> pd.DataFrame:
        ours = None
        if table == "candidates":
            ours = self._latest_candidates()
        elif self.others:
            ours = pc.field("trial").isin(self.ids)
        return _read(self.stored, table, columns, filters, ours).to_pandas()

    def _latest_candidates(self) -> pc.Expression:
        studies = pc.field("study").isin(pa.array(self.manifest.studies, pa.string()))
        return studies & (pc.field("number") < self.spec["search"]["candidates"])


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
    if table in ("trials", "candidates") and table not in folder.manifest.tables:
        facts = arrow.in_trial_order(pa.schema(arrow.TRIAL_TYPES), [])
        return (facts if table == "trials" else pa.schema([])).empty_table()
    schema = folder.schema(table)
    chosen = None if wanted is None else [name for name in schema.names if name in wanted]
    if (condition := _condition(filters, schema)) is not None:
        scope = condition if scope is None else scope & condition
    rows = folder.table(table, chosen, scope)
    keys = {
        "trials": ["phase", *folder.manifest.parameters, "repeat", "trial"],
        "candidates": ["study", "number"],
    }.get(table, ["trial"])
    keys = [key for key in keys if key in rows.column_names and _varies(rows[key])]
    return rows.sort_by([(key, "ascending") for key in keys]) if keys else rows


def _varies(column: pa.ChunkedArray) -> bool:
    ends = pc.min_max(column)
    return ends["min"] != ends["max"] or 0 < column.null_count < len(column)


def _condition(filters: Any, schema: pa.Schema) -> pc.Expression | None:
    def term(name: str, operator: str, value: Any) -> tuple[str, str, Any]:
        if name not in schema.names:
            raise ValueError(f"no column {name!r}; {suggestion(name, schema.names)}")
        # Parquet records a least value of 0 as -0, and Arrow's `in` would skip those rows.
        if operator == "in" and pa.types.is_floating(schema.field(name).type) and 0 in list(value):
            value = [*value, 0.0, -0.0]
        return name, operator, value

    if filters is None or isinstance(filters, pc.Expression):
        return filters
    if not filters:
        return None
    try:
        groups = [filters] if isinstance(filters[0][0], str) else filters
        condition = pq.filters_to_expression([[term(*each) for each in group] for group in groups])
        schema.empty_table().filter(condition)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise SpecError(f"filters = {brief(filters)}: {error}") from None
    return condition
