"""`describe`, which is `sweeps trial`: all that is known of one trial."""

import json
import math
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sweeps.errors import SpecError
from sweeps.results.loading import Place, Run
from sweeps.results.status import running_trials
from sweeps.results.steps import printed_by, thinned
from sweeps.storage import columns
from sweeps.storage.manifest import FILES
from sweeps.trial import FACTS
from sweeps.views import Item, Table, display
from sweeps.views.formats import exact, json_records, strict_json

MAX_STEPS = 30  # in the text
MAX_LISTED = 8  # ids in a message


@dataclass(repr=False)
class TrialDetails:
    """One trial. Printing it gives what `sweeps trial` prints."""

    trial: str
    status: str  # as in the table; or running, unfinished (it was interrupted) or not started
    parameters: dict[str, Any] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)  # repeat, seed, seconds, host and so on
    metrics: dict[str, Any] = field(default_factory=dict)  # of a running trial, the latest
    progress: pd.DataFrame = field(default_factory=pd.DataFrame)  # a row for each step
    tables: dict[str, int] = field(default_factory=dict)  # its rows in each of the others
    files: list[str] = field(default_factory=list)  # their paths
    error: str = ""
    printed: str = ""  # of a running trial, the last lines
    damaged: list[str] = field(default_factory=list)  # parts that could not be read

    def __repr__(self) -> str:
        return display.written(self._items(), "table")

    def to_json(self) -> str:
        """With every step. A value that is not finite is null."""
        content = vars(self) | {"progress": json.loads(json_records(self.progress))}
        return strict_json(content)

    def _items(self) -> list[Item]:
        shown: list[Item] = [f"Trial {self.trial}: {self.status}"]
        sections = {"Parameters": self.parameters, "Metrics": self.metrics, "Run": self.facts}
        sections["Tables"] = {name: f"{count:,} rows" for name, count in self.tables.items()}
        shown += [_pairs(title, values) for title, values in sections.items() if values]
        if len(self.progress):
            steps = thinned(self.progress.assign(trial=0), "trial", MAX_STEPS).drop(columns="trial")
            note = f"{len(steps)} of {len(self.progress):,} steps; --format json has all."
            shown.append(Table("Progress", steps, note if len(steps) < len(self.progress) else ""))
        texts = {
            "Files": "\n".join(f"  {path}" for path in self.files),
            "Printed": self.printed.replace("\r\n", "\n"),
            "Error": self.error,
        }
        shown += [f"{title}\n{text.rstrip()}" for title, text in texts.items() if text]
        return [*shown, *self.damaged]


def describe(folder: Place, trial: str) -> TrialDetails:
    """All that is known of a trial, a running one too, whichever spec made it.

    trial: its id, or enough of the start of it.
    """
    run = Run(folder, all=True, lenient=True, masked=True)
    manifest = run.manifest
    rows = run.table("trials", None, pc.starts_with(pc.field("trial"), trial))
    running = {entry["trial"]: entry for entry in running_trials(manifest)}
    known = [*rows["trial"].to_pylist(), *running, *manifest.logged, *manifest.checkpoints]
    details = TrialDetails(_the_one(run, trial, known), "not started", damaged=run.damaged)
    if len(rows):
        _add_row(details, run, columns.to_rows(rows)[0])
    elif details.trial in known:
        details.status = "unfinished"
    details.printed = printed_by(run, [details.trial]).get(details.trial, "")
    if entry := running.get(details.trial):
        details.status, details.error, details.printed = "running", "", entry["printed"]
        details.parameters = run.spec.get("params", {}) | entry["setting"]
        details.metrics = entry["metrics"]
        details.facts |= {name: entry[name] for name in ("repeat", "step", "seconds")}
    if checkpoint := manifest.checkpoints.get(details.trial):
        details.facts["checkpoint at step"] = checkpoint["step"]
    _add_tables(details, run)
    home = str(folder).rstrip("/")
    details.files = sorted(f"{home}/{p}" for p in run.stored.listing(f"{FILES}/{details.trial}"))
    return details


def _the_one(run: Run, start: str, known: list[str]) -> str:
    matches = sorted({trial for trial in known if trial.startswith(start)})
    if not matches:
        matches = run.ids.filter(pc.starts_with(run.ids, start)).to_pylist()
    if not matches:
        lost = "".join(f"\n{line}" for line in run.damaged)
        raise SpecError(f"{run.folder} has no trial whose id starts with {start!r}{lost}")
    if len(matches) > 1:
        listed = ", ".join(matches[:MAX_LISTED]) + (", …" if len(matches) > MAX_LISTED else "")
        raise SpecError(
            f"{run.folder} has several trials whose id starts with {start!r} "
            f"({len(matches):,}): {listed}"
        )
    return matches[0]


def _add_row(details: TrialDetails, run: Run, row: dict[str, Any]) -> None:
    details.status, details.error = row.pop("status"), row.pop("error") or ""
    del row["trial"]
    details.parameters = {name: row.pop(name) for name in run.manifest.parameters if name in row}
    facts = {name: row.pop(name, None) for name in FACTS}
    details.facts = {name: value for name, value in facts.items() if value is not None}
    names = dict.fromkeys([*run.manifest.metrics, *row])
    details.metrics = {name: row[name] for name in names if row.get(name) is not None}


def _add_tables(details: TrialDetails, run: Run) -> None:
    own = pc.field("trial") == pa.scalar(details.trial)
    for name in run.tables:
        if name == "progress":
            steps = run.load(name, None, own).dropna(axis=1, how="all")
            details.progress = steps.drop(columns="trial", errors="ignore")
        elif name not in ("trials", "candidates", "printed"):
            details.tables[name] = len(run.table(name, ["trial"], own))
    details.tables = {name: count for name, count in details.tables.items() if count}


def _pairs(title: str, values: dict[str, Any]) -> str:
    width = max(map(len, values))
    lines = [f"  {exact(name):{width}}  {_value(value)}" for name, value in values.items()]
    return "\n".join([title, *lines])


def _value(value: Any) -> str:
    """In full, and with a word where a table's cell would be blank."""
    if value is None:
        return "null"
    return "nan" if isinstance(value, float) and math.isnan(value) else exact(value)
