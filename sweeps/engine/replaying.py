"""Runs a stored trial again, in this process and in a workspace as a worker would."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sweeps.code import program
from sweeps.engine.rebuilding import Call, rebuild
from sweeps.errors import SweepError, brief, printable
from sweeps.protocol import Options, Result
from sweeps.storage import columns
from sweeps.storage.folder import Folder
from sweeps.trial import Outcome
from sweeps.values import cell, pivot
from sweeps.worker import calling, commands, generators, isolation, outputs
from sweeps.worker.clock import Clock
from sweeps.worker.job import Job
from sweeps.worker.sandbox import Sandbox
from sweeps.worker.steps import Steps


def replay(folder: str | Path, trial: str) -> Result:
    """Run one trial again, keeping its weights and curves. Exceptions reach the caller.

    trial: its id, or enough of the start of it. Tables come back as DataFrames.
    If a metric differs from the stored one, it says so on standard error.
    """
    return replay_beside_stored(folder, trial)[1]


def replay_beside_stored(
    folder: str | Path, trial: str
) -> tuple[str, Result, dict[str, tuple[Any, Any]]]:
    """The trial's id, its result, and each metric's stored and new value."""
    results = Folder(folder)
    call = rebuild(results, trial)
    result, pairs = rerun(call), {}
    for name, value in result.metrics.items():
        stored = call.row.get(columns.metric_column(name, results.manifest.parameters))
        pairs[name] = cell(stored), cell(value)
    for name, (stored, value) in pairs.items():
        if stored != value and repr(stored) != repr(value):  # NaN is not equal to itself
            note = f"{name} differs from the stored one: {brief(value)}, not {brief(stored)}."
            print(printable(f"The replayed {note}"), file=sys.stderr)
    tables = {name: table.to_pandas() for name, table in result.tables.items()}
    return call.row["trial"], Result(result.metrics, tables, result.files), pairs


def rerun(call: Call) -> Result:
    """With plain metrics, Arrow tables, and files as bytes."""
    if call.revision != call.row["revision"]:
        print(f"The code has changed since trial {call.row['trial']} ran.", file=sys.stderr)
    function = None if call.program.command else call.program.load()
    options = program.options_of(function) if function else Options()
    shards = options.shards(call.arguments) if options.shards else 1
    with _sandbox(call.workdir) as sandbox, call.program.assignments.applied():
        keep = frozenset([*options.keeps, *call.keep])
        job = Job(call.program, str(call.workdir), 0, None, keep, call.supplied)
        parts = [_run_shard(call, job, function, shard, sandbox) for shard in range(shards)]
    pieces = pivot([part.tables for part in parts])
    return Result(
        outputs.joined_metrics(options, [part.metrics for part in parts]),
        {k: columns.concatenate([t for t in v if t is not None]) for k, v in pieces.items()},
        {name: content for part in parts for name, content in part.files.items()},
    )


def _run_shard(call: Call, job: Job, function: Any, shard: int, sandbox: Sandbox) -> Outcome:
    clock, seed = Clock(None), call.row["seed"]
    steps = Steps(sandbox, None, None, call.end_at, clock.read)
    arguments = {name: value for name, value in call.arguments.items() if name not in job.supplied}
    with isolation.undoing(function):
        sys.argv[:] = [call.program.name]
        try:
            result = calling.call(job, function, arguments, seed, shard, steps, clock)
        except commands.CommandFailed as error:
            raise SweepError(str(error)) from None
        outcome = calling.outcome_of(result, seed, steps, clock.read())
    sandbox.workspace.reset()
    if outcome.status == "failed":
        raise SweepError(outcome.error)
    if outcome.error:
        print(printable(outcome.error), file=sys.stderr)
    return outcome._replace(
        metrics=outputs.decoded(outcome.metrics),
        files={k: v.read_bytes() if isinstance(v, Path) else v for k, v in outcome.files.items()},
    )


@contextmanager
def _sandbox(workdir: Path) -> Iterator[Sandbox]:
    """Afterwards the folder, the variables and the generators are the caller's again."""
    drawn = generators.state()
    with tempfile.TemporaryDirectory() as scratch, isolation.undoing(None):
        original = (workdir if workdir.is_dir() else Path()).resolve()
        sandbox = Sandbox(str(Path(scratch).resolve()), str(original), [])
        sandbox.enter()
        sandbox.install()
        try:
            yield sandbox
        finally:
            sandbox.uninstall()
            generators.set_state(drawn)
