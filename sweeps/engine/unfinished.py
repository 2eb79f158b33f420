"""What trials have given before their end: logged steps and checkpoints."""

import io
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable
from functools import reduce
from itertools import chain, repeat
from operator import or_
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from sweeps.storage import columns
from sweeps.storage.store import Store
from sweeps.trial import Logged
from sweeps.values import pivot

_TYPES = {"trial": pa.string(), "step": pa.int64()}

Checkpoint = tuple[int, bytes | Path, bool]  # its step, its content, and whether it holds a secret


class StepRecorder:
    """Keeps the `progress` table: each call of `log` once, however often the trial went back."""

    def __init__(self, store: Store, add: Callable[[str, pa.Table], None]) -> None:
        """add: appends rows to one of the store's tables."""
        self.store, self.add_rows = store, add
        self.unsaved: dict[str, tuple[list[int], list[dict[str, Any]]]] = {}  # steps, and metrics
        self.replaced_from: dict[str, int] = {}  # by trial
        self.unsaved_steps = 0
        self.complete: list[str] = []  # trials that will not run again

    def add(self, trial: str, rows: Logged) -> None:
        if rows.replaces:
            self._drop(trial, rows.steps[0])
        steps, metrics = self.unsaved.setdefault(trial, ([], []))
        steps += rows.steps
        metrics += rows.metrics
        self.unsaved_steps += len(rows.steps)

    def has_steps(self, trial: str) -> bool:
        return trial in self.unsaved or trial in self.store.manifest.logged

    def finish(self, trial: str, last_step: int) -> None:
        self._drop(trial, last_step + 1)
        self.complete.append(trial)

    def write(self) -> None:
        """Call within a commit."""
        manifest, unsaved = self.store.manifest, self.unsaved
        again = defaultdict(list)  # by the first step that is replaced
        for trial, first in self.replaced_from.items():
            if first <= manifest.logged.get(trial, 0):
                again[first].append(trial)
        if again:
            each = [pc.field("trial").isin(t) & (pc.field("step") >= s) for s, t in again.items()]
            self.store.remove("progress", reduce(or_, each))
        if self.unsaved_steps:
            self.add_rows("progress", self._rows())
        last = {trial: steps[-1] for trial, (steps, _) in unsaved.items() if steps}
        manifest.logged = manifest.logged | last
        for trial in self.complete:
            manifest.logged.pop(trial, None)
        self.unsaved, self.replaced_from, self.unsaved_steps, self.complete = {}, {}, 0, []

    def _drop(self, trial: str, first: int) -> None:
        """The trial's rows from that step on."""
        steps, metrics = self.unsaved.setdefault(trial, ([], []))
        kept = bisect_left(steps, first)
        del steps[kept:], metrics[kept:]
        self.replaced_from[trial] = min(first, self.replaced_from.get(trial, first))

    def _rows(self) -> pa.Table:
        runs = self.unsaved.items()
        metrics = pivot([metrics for _, (_, steps) in runs for metrics in steps])
        cells: dict[str, list[Any]] = {
            "trial": list(chain.from_iterable(repeat(t, len(steps)) for t, (_, steps) in runs)),
            "step": list(chain.from_iterable(steps for _, (steps, _) in runs)),
            **{columns.metric_column(name, _TYPES): values for name, values in metrics.items()},
        }
        return columns.from_cells(cells, _TYPES)


class Checkpoints:
    """The latest of each trial, stored or about to be."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.unsaved: dict[str, Checkpoint | None] = {}  # None: to be dropped

    def __contains__(self, trial: str) -> bool:
        return trial in self.unsaved or trial in self.store.manifest.checkpoints

    def replace(self, trial: str, checkpoint: Checkpoint | None) -> None:
        if (older := self.unsaved.get(trial)) and isinstance(older[1], Path):
            older[1].unlink()
        self.unsaved[trial] = checkpoint

    def open(self, trial: str) -> BinaryIO | None:
        """An open file stays readable when a commit moves or deletes it."""
        if trial not in self.unsaved:
            path = self.store.checkpoint_path(trial) if trial in self else None
            return path.open("rb") if path and path.exists() else None
        if (checkpoint := self.unsaved[trial]) is None:
            return None
        content = checkpoint[1]
        return content.open("rb") if isinstance(content, Path) else io.BytesIO(content)

    def write(self) -> None:
        """Call within a commit."""
        for trial, checkpoint in self.unsaved.items():
            if checkpoint:
                self.store.set_checkpoint(trial, *checkpoint)
            else:
                self.store.drop_checkpoint(trial)
        self.unsaved = {}
