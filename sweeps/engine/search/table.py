"""The `candidates` table: one row for each, with all that is needed to replay its study."""

import json
import math
from collections import defaultdict
from collections.abc import Mapping
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from sweeps.engine.search.candidate import Candidate, Decision, Reading
from sweeps.engine.search.readings import ByStep
from sweeps.planning.domain import Proposal
from sweeps.planning.search import Search
from sweeps.results.best import score_names
from sweeps.storage import columns
from sweeps.storage.folder import Folder
from sweeps.storage.store import Store
from sweeps.values import pivot
from sweeps.worker.optuna_study import Seen

_TYPES = {
    **dict.fromkeys(["number", "repeats", "steps"], pa.int64()),
    **dict.fromkeys(["study", "state", "error", "proposal", "history"], pa.string()),
    "trials": pa.list_(pa.string()),
}
_READ = ["study", "number", "state", "proposal", "trials", "history"]


class Entry(NamedTuple):
    """A candidate, as the table and the journal tell of it."""

    study: str
    candidate: Candidate
    cells: dict[str, Any]  # its parameters
    trials: list[str]
    decisions: list[Decision]
    readings: dict[str, ByStep]  # by trial


class Past(NamedTuple):
    """What earlier runs stored of one study."""

    proposals: dict[int, Proposal]
    decisions: list[Decision]
    readings: dict[str, ByStep]


class CandidateTable:
    """Reads the stored rows once, and replaces those that change."""

    def __init__(self, search: Search, store: Store) -> None:
        self.store, self.scores = store, score_names(list(search.objectives))
        self.rows: dict[str, dict[int, dict[str, Any]]] = defaultdict(dict)  # as they are stored
        if "candidates" in store.manifest.tables:
            for row in _stored_rows(store.folder()):
                self.rows[row["study"]][row["number"]] = row

    def began_in_format_1(self, study: str) -> bool:
        return any(not row.get("history") for row in self.rows.get(study, {}).values())

    def past(self, study: str) -> Past:
        past, rows = Past({}, [], {}), self.rows.get(study, {})
        while row := rows.get(number := len(past.proposals)):
            past.proposals[number] = json.loads(row["proposal"])
            # Format 1 has no history: each candidate began as soon as there was room.
            history = json.loads(row.get("history") or "null") or {"jobs": [[number, 0, None]]}
            past.decisions.extend(Decision(o, after, number, s) for o, after, s in history["jobs"])
            for trial, readings in history.get("readings", {}).items():
                past.readings[trial] = {int(step): Reading(*r) for step, r in readings.items()}
        return past

    def write(self, entries: list[Entry]) -> None:
        """Call within a commit. Rows that are as stored are left alone."""
        rows, replaced = [], defaultdict(list)
        for entry in entries:
            row = self._row(entry)
            if old := self.rows[entry.study].get(row["number"]):
                if all(row[name] == old[name] for name in _READ if old.get(name) is not None):
                    continue
                replaced[entry.study].append(row["number"])
            self.rows[entry.study][row["number"]] = {name: row[name] for name in _READ}
            rows.append(row)
        if replaced:
            study, number = pc.field("study"), pc.field("number")
            each = [(study == name) & number.isin(numbers) for name, numbers in replaced.items()]
            self.store.remove("candidates", reduce(or_, each))
        if rows:
            types = _TYPES | dict.fromkeys(self.scores, pa.float64())
            parameters = self.store.manifest.parameters
            self.store.add("candidates", columns.from_cells(pivot(rows), types, parameters))

    def _row(self, entry: Entry) -> dict[str, Any]:
        candidate, taken = entry.candidate, {*_TYPES, "score", *self.scores}
        means = candidate.means() if candidate.state != "failed" else []
        scores = [None if math.isnan(mean) else mean for mean in means]
        history: Mapping[str, Any] = {
            "jobs": [(d.order, d.after, d.step) for d in entry.decisions],
            "readings": {t: dict(sorted(by_step.items())) for t, by_step in entry.readings.items()},
        }
        return {
            "study": entry.study,
            "number": candidate.number,
            **{f"parameter_{k}" if k in taken else k: v for k, v in entry.cells.items()},
            "state": candidate.state,
            "repeats": len(candidate.scores),
            "steps": candidate.steps if entry.readings else None,
            **dict.fromkeys(self.scores) | dict(zip(self.scores, scores, strict=False)),
            "error": candidate.error,
            "proposal": json.dumps(candidate.proposal),
            "trials": entry.trials,
            "history": json.dumps(history),
        }


def study_seen_by(folder: Folder, trial: str) -> Seen | None:
    """What a stored trial of an Optuna objective found as `trial.study`, if it looked.

    A confirming trial finds what its candidate's latest job did.
    """
    confirming = {
        (w["study"], w["number"]) for w in folder.manifest.winners if trial in w["trials"]
    }
    for row in _stored_rows(folder):
        if trial in row["trials"] or (row["study"], row["number"]) in confirming:
            readings = json.loads(row.get("history") or "{}").get("readings", {})
            for by_step in [readings[trial]] if trial in readings else readings.values():
                for reading in reversed(by_step.values()):
                    if seen := (Reading(*reading).suggested or {}).get("study"):
                        return seen
    return None


def _stored_rows(folder: Folder) -> list[dict[str, Any]]:
    if "candidates" not in folder.manifest.tables:
        return []
    present = [name for name in _READ if name in folder.schema("candidates").names]
    return folder.table("candidates", present).to_pylist()
