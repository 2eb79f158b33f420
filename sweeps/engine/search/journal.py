"""DIR/study.journal, for Optuna's own tools. It follows the `candidates` table, never leads it."""

import json
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import json_to_distribution
from optuna.storages import JournalStorage
from optuna.storages.journal import BaseJournalBackend
from optuna.trial import FrozenTrial, TrialState, create_trial

from sweeps.engine.search.dispatcher import Dispatcher
from sweeps.engine.search.table import Entry
from sweeps.planning.search import Search
from sweeps.storage.disk import plain_errors
from sweeps.storage.manifest import JOURNAL

THINNING = 1.01  # of a long curve, each step that is kept is at least this factor past the last


class Journal:
    """Candidates by their numbers. One that a study may still resume is RUNNING."""

    def __init__(self, folder: Path, search: Search, curves: Mapping[str, Sequence[float]]) -> None:
        self.lines, self.search, self.curves = _Lines(folder / JOURNAL), search, curves
        self.studies: dict[str, optuna.Study] = {}
        self.ids: dict[str, list[int]] = {}  # of each study's trials
        self.closed: set[str] = set()  # the studies whose stopped candidates are final

    @cached_property
    def storage(self) -> JournalStorage:
        return JournalStorage(self.lines)

    def update(self, dispatcher: Dispatcher, entries: list[Entry], label: str) -> None:
        """`entries` are those that have changed."""
        name = dispatcher.name
        if name not in self.studies:
            self._open(name, label)
        if dispatcher.study.finished and name not in self.closed:
            self.closed.add(name)
            entries = dispatcher.all_entries()
        if not all(self._write(name, self._trial(dispatcher, entry)) for entry in entries):
            # Optuna never changes a finished trial, but a retry or a raised budget does.
            optuna.delete_study(study_name=name, storage=self.storage)
            self._open(name, label)
            for entry in dispatcher.all_entries():
                self._write(name, self._trial(dispatcher, entry))

    def flush(self) -> None:
        self.lines.flush()

    def _open(self, name: str, label: str) -> None:
        study = self.studies[name] = optuna.create_study(
            storage=self.storage,
            sampler=optuna.samplers.RandomSampler(),
            study_name=name,
            directions=list[Any](self.search.objectives.values()),
            load_if_exists=True,
        )
        if "objectives" not in study.user_attrs:
            study.set_user_attr("grid point", label)
            study.set_user_attr("objectives", list(self.search.objectives))
            study.set_metric_names(list(self.search.objectives))
        self.ids[name] = [trial._trial_id for trial in study.get_trials(deepcopy=False)]

    def _write(self, name: str, wanted: FrozenTrial) -> bool:
        """Returns False if the journal has it finished in another way."""
        storage, ids = self.storage, self.ids[name]
        if wanted.number == len(ids):
            ids.append(storage.create_new_trial(self.studies[name]._study_id, wanted))
            return True
        held = storage.get_trial(id_ := ids[wanted.number])
        if held.state.is_finished():
            same = held.state == wanted.state and held.values == wanted.values
            return same and held.params == wanted.params
        for key in [key for key in wanted.params if key not in held.params]:
            distribution = wanted.distributions[key]
            with suppress(ValueError):  # an objective gave this name other choices before
                value = distribution.to_internal_repr(wanted.params[key])
                storage.set_trial_param(id_, key, value, distribution)
        for step, value in wanted.intermediate_values.items():
            if held.intermediate_values.get(step) != value:
                storage.set_trial_intermediate_value(id_, step, value)
        for key, value in wanted.user_attrs.items():
            if held.user_attrs.get(key) != value:
                storage.set_trial_user_attr(id_, key, value)
        if wanted.state.is_finished():
            storage.set_trial_state_values(id_, wanted.state, wanted.values)
        return True

    def _trial(self, dispatcher: Dispatcher, entry: Entry) -> FrozenTrial:
        candidate, suggested = entry.candidate, entry.candidate.suggested or {}
        states = {"complete": TrialState.COMPLETE, "failed": TrialState.FAIL}
        state = states.get(candidate.state, TrialState.PRUNED)
        if candidate.state in ("running", "stopped") and entry.study not in self.closed:
            state = TrialState.RUNNING
        values = candidate.means()[: len(self.search.objectives)]
        scored = state in (TrialState.COMPLETE, TrialState.PRUNED) and values
        distributions = dispatcher.space.domain.distributions(candidate.proposal) | {
            name: json_to_distribution(text)
            for name, text in suggested.get("distributions", {}).items()
        }
        notes = {"repeats": len(candidate.scores), **suggested.get("attributes", {})}
        trial = create_trial(
            state=state,
            values=values if scored and not any(map(math.isnan, values)) else None,
            params={name: candidate.parameters[name] for name in distributions},
            distributions=distributions,
            user_attrs=notes | ({"infeasible": True} if candidate.state == "infeasible" else {}),
            intermediate_values=dict(self._curve(entry)),
        )
        trial.number = candidate.number
        return trial

    def _curve(self, entry: Entry) -> Iterator[tuple[int, float]]:
        """The mean over its trials, of which one that has ended stays at its last value."""
        curves = [self.curves.get(trial, ()) for trial in entry.trials]
        reached = min if entry.candidate.state == "running" else max
        step, length = 1, reached(map(len, curves), default=0)
        curves = list(filter(None, curves))
        while step <= length:
            mean = sum(curve[min(step, len(curve)) - 1] for curve in curves) / len(curves)
            if math.isfinite(mean):
                yield step, mean
            following = max(step + 1, int(step * THINNING))
            is_last = entry.candidate.state != "running" and step < length
            step = min(following, length) if is_last else following


class _Lines(BaseJournalBackend):
    """Optuna's journal file, appended to once for each commit, under the folder's own lock."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.unread: list[dict[str, Any]] = []
        self.unsaved: list[str] = []
        with plain_errors(path):
            content = path.read_bytes() if path.exists() else b""
            path.with_name(f"{path.name}.lock").unlink(missing_ok=True)  # a dead run's
            whole = 0
            with suppress(ValueError):  # from a torn or damaged line on, it is written again
                for line in content[: content.rfind(b"\n") + 1].splitlines(keepends=True):
                    self.unread.append(json.loads(line))
                    whole += len(line)
            if whole < len(content):
                os.truncate(path, whole)

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        logs, self.unread = self.unread, []
        return logs

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        lines = [json.dumps(log, separators=(",", ":")) + "\n" for log in logs]
        self.unsaved += lines
        self.unread += map(json.loads, lines)

    def flush(self) -> None:
        with plain_errors(self.path), self.path.open("ab") as file:
            file.write("".join(self.unsaved).encode())
        self.unsaved = []
