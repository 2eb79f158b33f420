"""Calls a trial, and makes an outcome of what it gave. Workers and `replay` both do it here."""

import socket
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from sweeps import protocol
from sweeps.protocol import Result
from sweeps.trial import Outcome
from sweeps.worker import commands, generators, outputs
from sweeps.worker.clock import Clock
from sweeps.worker.files import Files
from sweeps.worker.job import Job
from sweeps.worker.sandbox import Sandbox
from sweeps.worker.steps import Steps

HOST = socket.gethostname()


def call(
    job: Job,
    function: Callable[..., Any],
    arguments: dict[str, Any],
    seed: int,
    shard: int,
    steps: Steps,
    clock: Clock,
) -> Result:
    """What the trial returned, or else what it logged last. Its exceptions pass."""
    supplies = {"seed": seed, "keep": job.keep, "shard": shard}
    supplied = {name: supplies[name] for name in job.supplied if name in supplies}
    returned = None
    steps.sandbox.seed = seed
    generators.seed(seed)
    protocol.running = steps
    clock.start()
    try:
        if job.program.command:
            returned = commands.run(job.program.command, arguments, seed, steps)
        elif "trial" in job.supplied:
            from sweeps.worker import optuna_trial  # imports Optuna

            returned = optuna_trial.run(function, arguments | supplied, steps)
        else:
            returned = function(**arguments, **supplied)
    except BaseException as error:
        # The trial's clean-up may have turned a Halt into another error.
        expected = steps.position.halted or (_is_clean_exit(error) and steps.position.metrics)
        if not expected or isinstance(error, KeyboardInterrupt):
            raise
    finally:
        clock.stop()
        protocol.running = None
    result = outputs.as_result(returned)
    if steps.position.halted or not result.metrics:
        result.metrics = steps.position.metrics
    elif steps.end_at:  # a search goes by what was logged, whatever else is returned
        result.metrics = {**steps.position.metrics, **result.metrics}
    return result


def outcome_of(
    result: Result | BaseException,
    seed: int,
    steps: Steps,
    seconds: float,
    printed: str = "",
    touched: bool = True,
    shard_of: str | None = None,
) -> Outcome:
    """touched: whether the trial may have written files. shard_of: the trial, for a shard."""
    sandbox, position = steps.sandbox, steps.position
    status = "failed"
    problems: list[str] = []
    metrics: dict[str, Any] = {}
    tables: dict[str, Any] = {}
    files: dict[str, Any] = {}
    if isinstance(result, Result):
        metrics, finite, weights = _metrics(result.metrics, sandbox, problems)
        if metrics or not problems:
            status = "stopped" if position.halted == "paused" else "ok" if finite else "diverged"
        files = {**weights, **result.files}
        if result.tables and status != "failed":
            taken = {"progress": position.step, "printed": printed}
            tables = _tables(result.tables, sandbox, taken, shard_of, problems)
    else:
        problems.append(describe(result))
    if files or touched:
        files = _files(files, sandbox, problems)
    return Outcome(
        seed,
        status,
        outputs.storable(sandbox.mask("\n".join(problems))) if problems else None,
        position.earlier_seconds + seconds,
        HOST,
        metrics,
        tables,
        files,
        printed and sandbox.mask(printed),
        0 if shard_of else position.step,
        status == "stopped" and position.saved_step == position.step,
        steps.suggested,
    )


def describe(error: BaseException) -> str:
    """Its traceback, from the user's first frame on."""
    if isinstance(error, commands.CommandFailed):
        return str(error)
    frames, ours = error.__traceback__, str(Path(__file__).parent)
    while frames and frames.tb_frame.f_code.co_filename.startswith(ours):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))


def _is_clean_exit(error: BaseException) -> bool:
    """As a script's `main` may end."""
    return isinstance(error, SystemExit) and not error.code


def _metrics(
    given: Mapping[str, Any], sandbox: Sandbox, problems: list[str]
) -> tuple[dict[str, Any], bool, dict[str, Any]]:
    """The cells, whether they are finite, and as files any weights that were among them."""
    cells, all_finite, weights = {}, True, {}
    for name, value in given.items():
        if outputs.is_state_dict(value):
            weights[f"{name}.pt"] = value
            continue
        try:
            cell, finite = outputs.metric_cells({name: value}, sandbox.mask)
        except (TypeError, RecursionError) as error:
            problems.append(f"{error}, so it was not kept")
        else:
            cells.update(cell)
            all_finite = all_finite and finite
    return cells, all_finite, weights


def _tables(
    given: Mapping[str, Any],
    sandbox: Sandbox,
    taken: Mapping[str, Any],
    shard_of: str | None,
    problems: list[str],
) -> dict[str, Any]:
    tables = {}
    for name, content in given.items():
        if taken.get(name):
            problems.append(f"the sweep needs the name {name!r}, so that table is 'own_{name}'")
            name = f"own_{name}"
        try:
            table = outputs.arrow_table(name, content, sandbox.mask)
            tables[name] = outputs.parquet_bytes(table, shard_of) if shard_of else table
        except Exception as error:  # Arrow raises all sorts
            problems.append(f"the table {str(name)[:80]!r} was not kept: {error}")
    return tables


def _files(returned: Mapping[str, Any], sandbox: Sandbox, problems: list[str]) -> dict[str, Any]:
    files = Files(sandbox.scratch, sandbox.mask)
    for name, content in returned.items():
        files.add(name, content)
    written = files.add_written(sandbox.workspace)
    sandbox.observer.wrote([sandbox.driver_path(path) for path in written])
    problems += files.problems
    return files.blobs
