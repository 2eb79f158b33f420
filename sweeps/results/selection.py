"""The trials that `show`, `report` and `summarize` cover: those of one folder, or of several."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sweeps.errors import SpecError
from sweeps.results.frames import to_frame
from sweeps.results.loading import Place, Run, varying
from sweeps.storage import columns, parts
from sweeps.storage.folder import Folder

Places = Place | Sequence[Place]


class Snapshot(Run):
    """A run whose candidates are read once. A running search keeps replacing their rows, and all
    that is shown of it must tell of one moment."""

    def table(
        self,
        table: str,
        columns: Sequence[str] | None = None,
        filters: Any = None,
        all: bool | None = None,
    ) -> pa.Table:
        if table != "candidates" or filters is not None:
            return super().table(table, columns, filters, all)
        rows = self._candidates
        return rows.select([name for name in rows.column_names if not columns or name in columns])

    @cached_property
    def _candidates(self) -> pa.Table:
        return super().table("candidates", all=False)


class Selection:
    """One or more runs as one set of trials. With several, a `sweep` column names the folder."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs = {str(run.folder): run for run in runs}
        self.several = len(self.runs) > 1
        self.parameters = [name for run in runs for name in run.manifest.parameters]

    @classmethod
    def open(cls, folders: Places, all: bool = False, lenient: bool = False) -> "Selection":
        """lenient: for showing. Mask secrets, and only name damaged parts in `damaged`."""
        runs = [
            Snapshot(place, all=all, lenient=lenient, masked=lenient) for place in listed(folders)
        ]
        for run in runs if lenient else ():
            run.stored.retrying(partial(_open_every_part, run.stored))
        return cls(runs)

    @property
    def first(self) -> Run:
        return next(iter(self.runs.values()))

    @property
    def damaged(self) -> list[str]:
        """A sentence for each part that could not be read so far."""
        return [line for run in self.runs.values() for line in sorted(run.damaged)]

    @cached_property
    def trials(self) -> pd.DataFrame:
        if not self.several:
            return self.first.trials
        tables = []
        for name, run in self.runs.items():
            table = run.table("trials")
            # One folder's metric may be named like another's parameter.
            renamed = {m: columns.metric_column(m, self.parameters) for m in run.metrics}
            table = table.rename_columns([renamed.get(n, n) for n in table.column_names])
            tables.append(table.append_column("sweep", pa.repeat(name, len(table))))
        joined = columns.concatenate(tables, self.parameters)
        order = columns.in_trial_order(joined.schema, ["sweep", *self.parameters]).names
        return to_frame(joined.select(order))

    @cached_property
    def varying(self) -> list[str]:
        if not self.several:
            return self.first.varying
        return list(dict.fromkeys(["sweep", *varying(self.trials)]))

    @cached_property
    def metrics(self) -> list[str]:
        """The objectives, and then the others in the order that the function returned them."""
        searches = [run.spec["search"] for run in self.runs.values() if run.spec.get("search")]
        names = [name for search in searches for name in [*search["maximize"], *search["minimize"]]]
        names += [name for run in self.runs.values() for name in run.metrics]
        ordered = dict.fromkeys(columns.metric_column(name, self.parameters) for name in names)
        return [name for name in ordered if name in self.trials]

    @cached_property
    def repeats(self) -> NDArray[np.int64]:
        """For each trial, how many its setting should have. An earlier spec's plan is not known."""
        counts = []
        for run in self.runs.values():
            count = np.full(len(run.trials), run.spec.get("repeats", 0))
            if run.all:
                ids = pa.array(run.trials["trial"], pa.string())
                count[~pc.is_in(ids, run.ids).to_numpy(zero_copy_only=False)] = 0
            counts.append(count)
        return np.concatenate(counts)

    def folders_of(self, trials: pd.DataFrame) -> pd.Series:
        """For some of its trials, the key of each one's run."""
        return trials["sweep"] if self.several else pd.Series(str(self.first.folder), trials.index)


def listed(folders: Places) -> list[Place]:
    places = [folders] if isinstance(folders, str | Path) else list(folders)
    if not places:
        raise SpecError("name at least one results folder")
    return places


def _open_every_part(folder: Folder) -> None:
    """So that a missing or truncated one is named, also in a table that nothing else reads."""
    paths = [path for table in folder.manifest.tables for path in folder.manifest.parts(table)]
    with ThreadPoolExecutor(pa.io_thread_count()) as threads:
        list(threads.map(partial(folder.read_part, reader=parts.read_schema), paths))
