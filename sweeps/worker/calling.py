"""Calls a trial, and makes an outcome of what it gave. Workers and `replay` both do it here."""

import os
import pickle
import socket
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from sweeps import protocol
from sweeps.code.importing import advice_on_src
from sweeps.protocol import Result
from sweeps.trial import OVERRAN, Outcome, Pickled
from sweeps.worker import commands, generators, outputs
from sweeps.worker.addresses import in_users_terms
from sweeps.worker.clock import Clock
from sweeps.worker.files import Files
from sweeps.worker.job import Job, Order
from sweeps.worker.position import Notice, post
from sweeps.worker.sandbox import Sandbox
from sweeps.worker.steps import Halt, Steps

HOST = socket.gethostname()


def begin(sandbox: Sandbox, job: Job, order: Order, trial: str | None, clock: Clock) -> Steps:
    """trial: None if its steps are not to be stored."""
    is_command, here = bool(job.program.command), os.getpid()
    notice = trial, order.seed, order.pause_at, order.end_at, is_command, here, time.monotonic()
    post(sandbox.scratch, notice)
    return Steps(sandbox, Notice(*notice), clock.read)


def halt_with_a_child(*_: object) -> None:
    """A signal's handler: one of the trial's processes has paused or ended it."""
    if isinstance(steps := protocol.running, Steps) and not steps.position.halted:
        steps.halted_by_a_child = True
        raise Halt


def call(
    job: Job,
    function: Callable[..., Any],
    arguments: dict[str, Any],
    order: Order,
    steps: Steps,
    clock: Clock,
) -> Result:
    """What the trial returned, or else what it logged last. Its exceptions pass."""
    seed, returned, outer = order.seed, None, protocol.running  # a trial may replay another
    supplies = {"seed": seed, "keep": job.keep, "shard": order.shard}
    supplied = {name: supplies[name] for name in job.supplied if name in supplies}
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
        steps.ledger.catch_up()
        # The trial's clean-up may have turned a Halt into another error.
        expected = steps.position.halted or (_is_clean_exit(error) and steps.position.metrics)
        if not expected or isinstance(error, KeyboardInterrupt):
            raise
    finally:
        clock.stop()
        protocol.running = outer
    if steps.halted_by_a_child:  # its fellows may be waiting for it
        commands.end_processes(psutil.Process().children(recursive=True), commands.EXIT_SECONDS)
    steps.ledger.catch_up()
    result = outputs.as_result(returned)
    if steps.position.halted or not result.metrics:
        result.metrics = steps.position.metrics
    elif steps.end_at:  # a search goes by what was logged, whatever else is returned
        result.metrics = {**steps.position.metrics, **result.metrics}
    if steps.position.best:
        result.metrics = {**result.metrics, **steps.position.best}
    return result


def outcome_of(
    result: Result | BaseException,
    seed: int,
    steps: Steps,
    seconds: float,
    shard_of: str | None = None,
    tables_later: bool = False,
) -> Outcome:
    """Without what it printed or wrote, which the runner adds.

    shard_of: the trial, for a shard. tables_later: leave them pickled, for `finished_tables`.
    """
    sandbox, position = steps.sandbox, steps.position
    status = "failed"
    problems: list[str] = []
    metrics: dict[str, Any] = {}
    tables: dict[str, Any] = {}
    files: dict[str, Any] = {}
    if isinstance(result, Result):
        metrics, finite, weights = _metrics(result.metrics, problems)
        if metrics or not problems:
            status = "stopped" if position.halted == "paused" else "ok" if finite else "diverged"
        if position.halted == "overran":
            status = OVERRAN
        files = {**weights, **result.files}
        if result.tables and status != "failed":
            taken = {"progress": position.row_step(steps.end_at), "printed": steps.has_printed()}
            tables = _tables(result.tables, taken, shard_of, tables_later, problems)
    else:
        with sandbox.observer.paused():
            advice = advice_on_src(f"{type(result).__name__}: {result}", Path(sandbox.layout.home))
        problems.append(describe(result) + advice.lstrip())
    if files:
        with sandbox.observer.paused():
            files = _files(files, steps, problems)
    return Outcome(
        seed,
        status,
        outputs.storable(sandbox.mask("\n".join(problems))) if problems else None,
        position.earlier_seconds + seconds,
        HOST,
        metrics,
        tables,
        files,
        "",
        0 if shard_of else position.step,
        status == "stopped" and position.saved_step == position.step,
        steps.suggested,
        None,
        0 if shard_of else position.row_step(steps.end_at),
    )


def describe(error: BaseException) -> str:
    """Its traceback, from the user's first frame on."""
    if isinstance(error, commands.CommandFailed):
        return str(error)
    frames, ours = error.__traceback__, str(Path(__file__).parent)
    while frames and frames.tb_frame.f_code.co_filename.startswith(ours):
        frames = frames.tb_next
    return in_users_terms("".join(traceback.format_exception(type(error), error, frames)))


def _is_clean_exit(error: BaseException) -> bool:
    """As a script's `main` may end."""
    return isinstance(error, SystemExit) and not error.code


def _metrics(
    given: Mapping[str, Any], problems: list[str]
) -> tuple[dict[str, Any], bool, dict[str, Any]]:
    """The cells, whether they are finite, and as files any weights that were among them."""
    cells, all_finite, weights = {}, True, {}
    for name, value in given.items():
        if outputs.is_state_dict(value):
            weights[f"{name}.pt"] = value
            continue
        try:
            cell, finite = outputs.metric_cells({name: value})
        except (TypeError, RecursionError) as error:
            problems.append(f"{error}, so it was not kept")
        else:
            cells.update(cell)
            all_finite = all_finite and finite
    return cells, all_finite, weights


class Unfinished(NamedTuple):
    """A table as the trial gave it."""

    content: Any
    shard_of: str | None

    def pickled(self) -> "Unfinished":
        return self._replace(content=Pickled(pickle.dumps(self.content)))


def finished_tables(tables: Mapping[str, Any], problems: list[str]) -> dict[str, Any]:
    """As Arrow tables, or a shard's as Parquet."""
    finished = {}
    for name, table in tables.items():
        with _costing_only_itself(name, problems):
            if type(table) is Unfinished:
                content, shard_of = table
                content = pickle.loads(content.content) if type(content) is Pickled else content
                table = outputs.arrow_table(name, content)
                table = outputs.parquet_bytes(table, shard_of) if shard_of else table
            finished[name] = table
    return finished


def _tables(
    given: Mapping[str, Any],
    taken: Mapping[str, Any],
    shard_of: str | None,
    later: bool,
    problems: list[str],
) -> dict[str, Any]:
    tables = {}
    for name, content in given.items():
        if taken.get(name):
            problems.append(f"the sweep needs the name {name!r}, so that table is 'own_{name}'")
            name = f"own_{name}"
        with _costing_only_itself(name, problems):
            table = Unfinished(outputs.without_tensors(content), shard_of)
            tables[name] = table.pickled() if later else table
    return tables if later else finished_tables(tables, problems)


@contextmanager
def _costing_only_itself(table: str, problems: list[str]) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Arrow raises all sorts
        problems.append(f"the table {str(table)[:80]!r} was not kept: {error}")


def _files(returned: Mapping[str, Any], steps: Steps, problems: list[str]) -> dict[str, Any]:
    files = Files(steps.scratch)
    for name, content in returned.items():
        files.add(name, content)
    problems += files.problems
    return files.blobs
