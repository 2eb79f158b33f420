"""Collects outcomes, joins shards into trials, and commits them together."""

import json
import traceback
from collections import defaultdict
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sweeps.planning.plan import Plan
from sweeps.storage import columns
from sweeps.storage.store import Store
from sweeps.trial import FAILURES, RESERVED, Outcome, Task
from sweeps.values import JsonText, pivot
from sweeps.worker import outputs

Finished = tuple[Task, Outcome]


class Ledger:
    def __init__(self, plan: Plan, store: Store, again: set[str]) -> None:
        """The rows of the failed trials in `again` stay until new ones replace them."""
        self.plan, self.store, self.again = plan, store, again
        self.finished: list[Finished] = []
        self.fresh_shards: list[Finished] = []
        self.abandoned: set[str] = (
            set()
        )  # sharded trials of which a shard has failed; the rest go on
        self.shards = {
            trial: {int(shard): Outcome(**record["outcome"]) for shard, record in shards.items()}
            for trial, shards in store.manifest.staged.items()
        }

    def parts_to_run(self, task: Task) -> list[Task]:
        """A whole trial's task as tasks for the shards that are not stored yet."""
        if task.shards == 1:
            return [task]
        done = self.shards.get(task.trial, {})
        missing = [shard for shard in range(task.shards) if shard not in done]
        # With all of them stored, joining them failed; the last one's return tries that again.
        return [task._replace(shard=shard) for shard in missing or [task.shards - 1]]

    def record(self, task: Task, outcome: Outcome) -> Outcome | None:
        """Returns the trial's outcome, once it has one."""
        if task.shards > 1:
            if outcome.status in FAILURES:
                if task.trial in self.abandoned:
                    return None
                self.abandoned.add(task.trial)
            else:
                self.fresh_shards.append((task, outcome))
                shards = self.shards.setdefault(task.trial, {})
                shards[task.shard] = _bare(outcome)
                if len(shards) < task.shards:
                    return None
                outcome = self._joined([shards[shard] for shard in range(task.shards)])
        self.finished.append((task, outcome))
        return outcome

    def metrics(self, outcome: Outcome) -> dict[str, Any]:
        """By column name."""
        return {self._column(name): value for name, value in outcome.metrics.items()}

    def write(self) -> None:
        """Call within a commit."""
        store, staged = self.store, self.store.manifest.staged
        finished, fresh, self.finished, self.fresh_shards = self.finished, self.fresh_shards, [], []
        for task, outcome in fresh:
            store.add_files(task.trial, outcome.files)
            parts = {name: store.stage(content) for name, content in outcome.tables.items()}
            record = {"outcome": _bare(outcome)._asdict(), "parts": parts}
            staged.setdefault(task.trial, {})[str(task.shard)] = record

        tables: dict[str, list[tuple[str, pa.Table]]] = defaultdict(list)
        for task, outcome in finished:
            if outcome.files:
                store.add_files(task.trial, outcome.files)
            for name, table in outcome.tables.items():
                tables[name].append((task.trial, table))
            if task.shards > 1 and outcome.status not in FAILURES:
                self._adopt_shards(task)
        for name, pieces in tables.items():
            labelled = [t.add_column(0, "trial", pa.repeat(id_, len(t))) for id_, t in pieces]
            store.add(name, columns.concatenate(labelled))
        if replaced := [task.trial for task, _ in finished if task.trial in self.again]:
            store.remove(
                "trials", pc.field("status").isin(FAILURES) & pc.field("trial").isin(replaced)
            )
        if finished:
            store.add("trials", self._rows(finished))

    def _adopt_shards(self, task: Task) -> None:
        records = self.store.manifest.staged.pop(task.trial)
        del self.shards[task.trial]
        parts = pivot([records[str(shard)]["parts"] for shard in range(task.shards)])
        for name, staged in parts.items():
            self.store.adopt(name, list(filter(None, staged)))

    def _joined(self, shards: list[Outcome]) -> Outcome:
        whole = shards[0]._replace(seconds=sum(shard.seconds or 0 for shard in shards))
        combine, parts = self.plan.options.combine, [shard.metrics for shard in shards]
        try:
            metrics, finite = outputs.metric_cells(combine(parts) if combine else {})
        except Exception:
            return whole._replace(status="failed", error=traceback.format_exc(), metrics={})
        return whole._replace(status="ok" if finite else "diverged", metrics=metrics)

    def _column(self, metric: str) -> str:
        clash = metric in RESERVED or metric in self.store.manifest.parameters
        return f"metric_{metric}" if clash else metric

    def _rows(self, finished: list[Finished]) -> pa.Table:
        tasks, outcomes = zip(*finished, strict=True)
        facts = dict(zip(Task._fields, zip(*tasks, strict=True), strict=True))
        facts |= zip(Outcome._fields, zip(*outcomes, strict=True), strict=True)
        facts["revision"] = (self.plan.revision,) * len(tasks)
        if self.plan.spec.search is None:
            del facts["candidate"]
        cells = {
            **{name: facts[name] for name in columns.TRIAL_TYPES if name in facts},
            **pivot([self.plan.parameters.cells(task.setting) for task in tasks]),
            **{self._column(k): v for k, v in pivot(facts["metrics"]).items()},
        }
        table = columns.from_cells(cells, columns.TRIAL_TYPES, self.store.manifest.parameters)
        return table.select(
            columns.in_trial_order(table.schema, self.store.manifest.parameters).names
        )


def _bare(shard: Outcome) -> Outcome:
    """Without its bulk, and with its metrics as the function gave them."""
    metrics = {k: json.loads(v) if type(v) is JsonText else v for k, v in shard.metrics.items()}
    return shard._replace(metrics=metrics, tables={}, files={})
