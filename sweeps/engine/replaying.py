"""Runs a stored trial again, as a worker would: in a new process and a copy of the project.

The process keeps the caller's terminal, so `breakpoint()` works. A built-in needs neither a
process nor a copy, and runs in the caller's.
"""

import pickle
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from sweeps.code import program, project
from sweeps.code.fingerprint import pickled
from sweeps.code.snapshot import Layout, Snapshot
from sweeps.engine.rebuilding import Call, rebuild
from sweeps.errors import SweepError, brief, printable
from sweeps.protocol import Options, Result
from sweeps.storage import columns
from sweeps.storage.folder import Folder
from sweeps.trial import Outcome, Pickled
from sweeps.values import cell, pivot
from sweeps.worker import calling, generators, outputs, scratch
from sweeps.worker.clock import Clock
from sweeps.worker.job import Job, Order
from sweeps.worker.position import Goal
from sweeps.worker.process import Processes
from sweeps.worker.runner import Runner
from sweeps.worker.sandbox import Description, Sandbox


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
    options = Options() if call.program.command else program.options_of(call.program.load())
    shards = options.shards(call.arguments) if options.shards else 1
    spec, seed = call.spec, call.row["seed"]
    search = spec.get("search") if call.row["phase"] != "grid" else None
    job = Job(
        call.program,
        Snapshot(),
        seed=spec.get("seed", 0),
        timeout=None,
        keep=frozenset([*options.keeps, *(spec.get("keep") or ())]),
        supplied=call.supplied,
        preload=options.preload,
        threads=max(int((spec.get("resources") or {}).get("cpus", 1)), 1),
        goal=Goal.of(search)._replace(cut_off=True),  # as it may have been when the trial ran
        replaying=True,
    )
    given = {name: value for name, value in call.given.items() if name not in call.supplied}
    end_at = search.get("max_steps") if search else None
    orders = [
        Order(call.row["trial"], given, seed, shard, shards, call.stopped_at, end_at)
        for shard in range(shards)
    ]
    outcomes = _run_here(job, orders) if call.program.is_built_in else _run_apart(call, job, orders)
    parts = list(map(_checked, outcomes))
    pieces = pivot([part.tables for part in parts])
    return Result(
        outputs.joined_metrics(options, [part.metrics for part in parts]),
        {k: columns.concatenate([t for t in v if t is not None]) for k, v in pieces.items()},
        {name: content for part in parts for name, content in part.files.items()},
    )


def _run_here(job: Job, orders: list[Order]) -> Iterator[Outcome]:
    with tempfile.TemporaryDirectory() as folder, generators.undisturbed():
        sandbox, function = (
            Sandbox(Description(folder, "", Layout(), [], [], 0, goal=job.goal)),
            job.program.load(),
        )
        with closing(sandbox.scratch):
            for order in orders:
                clock = Clock(None)
                steps = calling.begin(sandbox, job, order, None, clock)
                result = calling.call(job, function, order.arguments, order, steps, clock)
                yield calling.outcome_of(result, order.seed, steps, clock.read())


def _run_apart(call: Call, job: Job, orders: list[Order]) -> Iterator[Outcome]:
    home = (call.workdir if call.workdir.is_dir() else Path()).resolve()
    lists: Any = {key: call.spec.get(key) or () for key in ("shared", "ignore", "include")}
    job = job._replace(snapshot=project.take_snapshot(call.program, project.Choice(home, **lists)))
    homes = call.program.homes
    sent = {name: Pickled(pickled(value, homes)) for name, value in orders[0].arguments.items()}
    with (
        closing(Processes()) as processes,
        closing(scratch.Scratch(processes.home)) as folder,
        closing(Runner(job, processes, folder)) as runner,
    ):
        runner.start()
        for order in orders:
            death = runner.run([tuple(order._replace(arguments=sent))], 0)
            runner.check()
            if death:
                raise SweepError(f"{death.stack}\n{death.detail}".lstrip())
            events = list(scratch.decode(bytearray(folder.events.read_bytes())))
            outcome = Outcome(*events[-1][1:])
            if error := _exception(runner.raised):
                error.add_note(f"In the trial's process:\n{outcome.error}")
                raise error
            yield outcome


def _exception(content: bytes | None) -> Exception | None:
    """The trial's own, if this process can have it."""
    with suppress(Exception):  # unpickling raises all sorts
        error = pickle.loads(content or b"")
        return error if isinstance(error, Exception) else None
    return None


def _checked(outcome: Outcome) -> Outcome:
    if outcome.status == "failed":
        raise SweepError(outcome.error)
    if outcome.error:
        print(printable(outcome.error), file=sys.stderr)
    return outcome._replace(
        metrics=outputs.decoded(outcome.metrics),
        files={k: v.read_bytes() if isinstance(v, Path) else v for k, v in outcome.files.items()},
    )
