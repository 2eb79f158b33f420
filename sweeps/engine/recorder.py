"""Collects outcomes, joins shards into trials, and commits them together."""

import traceback
from collections import defaultdict
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from sweeps.engine.unfinished import Checkpoints, StepRecorder
from sweeps.planning.plan import Plan
from sweeps.storage import columns, secret_cells
from sweeps.storage.store import Store
from sweeps.trial import FAILURES, Outcome, Task
from sweeps.values import pivot
from sweeps.worker import outputs

UNSAVED_BYTES = 2**26  # then it is time for a commit
STEP_BYTES = 300
SHARD_PRINTED = 2**14  # characters

Finished = tuple[Task, Outcome]


class Recorder:
    def __init__(self, plan: Plan, store: Store, replaceable: set[str]) -> None:
        """The rows of the trials in `replaceable` stay until new ones take their place."""
        self.plan, self.store, self.replaceable = plan, store, replaceable
        self.steps, self.checkpoints = StepRecorder(store, self._add), Checkpoints(store)
        self.finished: dict[str, Finished] = {}  # by trial, since one may pause twice in a second
        self.fresh_shards: list[Finished] = []
        self.secrets = plan.secrets
        self.secret_columns: dict[str, str] = {}  # each with the variable whose value it holds
        self.unsaved_bytes = 0
        self.abandoned: set[str] = set()  # trials of which a shard has failed; the rest go on
        self.shards = {
            trial: {int(shard): Outcome(**record["outcome"]) for shard, record in shards.items()}
            for trial, shards in store.manifest.staged.items()
        }
        self.shard_counts: dict[str, int] = {}  # of the trials that have returned one in this run

    @property
    def has_news(self) -> bool:
        return bool(
            self.finished or self.fresh_shards or self.steps.unsaved or self.checkpoints.unsaved
        )

    @property
    def is_full(self) -> bool:
        return self.unsaved_bytes + STEP_BYTES * self.steps.unsaved_steps > UNSAVED_BYTES

    def part_done(self) -> float:
        """How many trials' worth of shards wait for their last one."""
        counts = self.shard_counts
        return sum(len(done) / counts[t] for t, done in self.shards.items() if t in counts)

    def split(self, task: Task) -> list[Task]:
        """A whole trial's task as tasks for the shards that are not stored yet."""
        if task.shards == 1:
            return [task]
        done = self.shards.get(task.trial, {})
        missing = [shard for shard in range(task.shards) if shard not in done]
        # With all of them stored, joining them failed; the last one's return tries that again.
        return [task._replace(shard=shard) for shard in missing or [task.shards - 1]]

    def record(self, task: Task, outcome: Outcome) -> Outcome | None:
        """Returns the trial's outcome, once it has one."""
        if outcome.tables or outcome.files or outcome.printed:
            self.unsaved_bytes += _size(outcome)
        if task.shards > 1:
            if (whole := self._record_shard(task, outcome)) is None:
                return None
            outcome = whole
        # Any other trial may run again, and then goes on from its checkpoint.
        if outcome.status in ("ok", "diverged"):
            if outcome.logged_to or self.steps.has_steps(task.trial):
                self.steps.finish(task.trial, outcome.logged_to)
            if task.trial in self.checkpoints:
                self.checkpoints.replace(task.trial, None)
        if earlier := self.finished.pop(task.trial, None):
            for file in earlier[1].files.values():
                if isinstance(file, Path):
                    file.unlink()
        self.finished[task.trial] = task, outcome
        return outcome

    def write(self) -> None:
        """Call within a commit."""
        finished, self.finished, self.unsaved_bytes = list(self.finished.values()), {}, 0
        self._stage_shards()
        replaced = [task.trial for task, _ in finished if task.trial in self.replaceable]
        for table in ("trials", "printed") if replaced else ():
            self.store.remove(table, pc.field("trial").isin(replaced))
        self.steps.write()
        self.checkpoints.write()
        if finished:
            self._write_outputs(finished)
            self._add("trials", self._rows(finished))
        self.replaceable.difference_update(replaced)
        self.replaceable.update(t.trial for t, outcome in finished if outcome.status == "stopped")

    def _add(self, table: str, rows: pa.Table) -> None:
        self.secret_columns |= secret_cells.note(self.store.manifest, rows, self.secrets)
        self.store.add(table, rows)

    def _record_shard(self, task: Task, outcome: Outcome) -> Outcome | None:
        if outcome.status in FAILURES:
            first = task.trial not in self.abandoned
            self.abandoned.add(task.trial)
            return outcome if first else None
        self.fresh_shards.append((task, outcome))
        self.shard_counts[task.trial] = task.shards
        shards = self.shards.setdefault(task.trial, {})
        shards[task.shard] = _bare(outcome)
        if len(shards) < task.shards:
            return None
        del self.shard_counts[task.trial]
        return self._joined([shards[shard] for shard in range(task.shards)])

    def _stage_shards(self) -> None:
        store = self.store
        for task, outcome in self.fresh_shards:
            store.add_files(task.trial, outcome.files, False, outcome.private or ())
            parts = {name: store.stage(content) for name, content in outcome.tables.items()}
            record = {"outcome": _bare(outcome)._asdict(), "parts": parts}
            store.manifest.staged.setdefault(task.trial, {})[str(task.shard)] = record
        self.fresh_shards = []

    def _write_outputs(self, finished: list[Finished]) -> None:
        tables: dict[str, list[pa.Table]] = defaultdict(list)
        for task, outcome in finished:
            if task.shards > 1:
                if outcome.status not in FAILURES:
                    self._adopt_shards(task)
                continue
            if outcome.files or task.trial in self.replaceable:
                self.store.add_files(task.trial, outcome.files, True, outcome.private or ())
            for name, table in outcome.tables.items():
                tables[name].append(table.add_column(0, "trial", pa.repeat(task.trial, len(table))))
        if texts := {task.trial: outcome.printed for task, outcome in finished if outcome.printed}:
            tables["printed"].append(pa.table({"trial": [*texts], "text": [*texts.values()]}))
        for name, pieces in tables.items():
            self._add(name, columns.concatenate(pieces))

    def _adopt_shards(self, task: Task) -> None:
        records = self.store.manifest.staged.pop(task.trial)
        del self.shards[task.trial]
        parts = pivot([records[str(shard)]["parts"] for shard in range(task.shards)])
        for name, staged in parts.items():
            self.store.adopt(name, list(filter(None, staged)))

    def _joined(self, shards: list[Outcome]) -> Outcome:
        whole = shards[0]._replace(
            seconds=sum(shard.seconds or 0 for shard in shards),
            error="\n".join(dict.fromkeys(shard.error for shard in shards if shard.error)) or None,
            printed="".join(shard.printed for shard in shards),
        )
        try:
            joined = outputs.joined_metrics(self.plan.options, [shard.metrics for shard in shards])
            metrics, finite = outputs.metric_cells(joined)
        except Exception:
            error = outputs.storable(self.secrets.mask(traceback.format_exc()))
            return whole._replace(status="failed", error=error, metrics={})
        return whole._replace(status="ok" if finite else "diverged", metrics=metrics)

    def _rows(self, finished: list[Finished]) -> pa.Table:
        tasks, outcomes = zip(*finished, strict=True)
        facts = dict(zip(Task._fields, zip(*tasks, strict=True), strict=True))
        facts |= zip(Outcome._fields, zip(*outcomes, strict=True), strict=True)
        facts["revision"] = (self.store.manifest.revision,) * len(tasks)
        if self.plan.spec.search is None:
            del facts["candidate"]
        manifest = self.store.manifest
        metrics = {
            columns.metric_column(name, manifest.parameters): values
            for name, values in pivot(facts["metrics"]).items()
        }
        manifest.metrics = list(dict.fromkeys([*manifest.metrics, *metrics]))
        settings = [self.plan.parameters.cells(task.setting) for task in tasks]
        for setting, suggested in zip(settings, facts["suggested"], strict=True):
            if suggested:
                setting.update(suggested["cells"])
        cells = {
            **{name: facts[name] for name in columns.TRIAL_TYPES if name in facts},
            **pivot(settings),
            **metrics,
        }
        table = columns.from_cells(cells, columns.TRIAL_TYPES, manifest.parameters)
        return table.select(columns.in_trial_order(table.schema, manifest.parameters).names)


def _size(outcome: Outcome) -> int:
    """What it holds in memory."""
    parts = [*outcome.tables.values(), *outcome.files.values(), outcome.printed]
    return sum(getattr(p, "nbytes", None) or len(p) for p in parts if not isinstance(p, Path))


def _bare(shard: Outcome) -> Outcome:
    """Without its bulk, and with its metrics as the function gave them."""
    metrics = outputs.decoded(shard.metrics)
    printed = shard.printed[-SHARD_PRINTED:]  # it waits in the manifest
    return shard._replace(metrics=metrics, tables={}, files={}, printed=printed)
