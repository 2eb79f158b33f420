"""Runs a spec's `command` as a trial, and reads metrics from what it prints and logs."""

import os
import select
import signal
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from sweeps.code.command import Command
from sweeps.code.importing import advice_on_src
from sweeps.code.syntax import is_code
from sweeps.worker.log_files import LogFiles, UnreadableLog
from sweeps.worker.printed_metrics import PrintedMetrics
from sweeps.worker.scratch import RELAYING, SCRIPT_LOGS, Scratch
from sweeps.worker.scripts import SEED_VARIABLE
from sweeps.worker.steps import Steps

QUIET_SECONDS = 0.1  # after which a silent program's logs are looked at
EXIT_SECONDS = 2.0  # for a program that is told to end


class CommandFailed(Exception):
    """Its message says all; the traceback would show only our own code."""


def run(command: Command, values: Mapping[str, Any], seed: int, steps: Steps) -> dict[str, Any]:
    """Returns the last value of each metric."""
    scratch, words = steps.scratch, command.argv({**values, "seed": seed})
    words = [steps.sandbox.in_copy(word) if is_code(word) else word for word in words]
    scratch.flags[SCRIPT_LOGS] = False
    variables = {SEED_VARIABLE: str(seed)}
    if command.python_path and "PYTHONPATH" not in steps.sandbox.description.variables:
        folders = map(steps.sandbox.in_copy, command.python_path)
        variables["PYTHONPATH"] = os.pathsep.join([os.environ["PYTHONPATH"], *folders])
    try:
        process = subprocess.Popen(
            words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=os.environ | variables
        )
    except OSError as error:
        raise CommandFailed(f"cannot start {words[0]!r}: {error.strerror}") from None
    reader = PrintedMetrics(command.patterns)
    with process:
        try:
            if command.logs:
                _follow_logs(command, process, reader, steps)
            else:
                for step in _printed_steps(process, reader, scratch):
                    if not scratch.flags[SCRIPT_LOGS]:  # then its own steps are the trial's
                        steps.log(step)
            process.wait()
        finally:
            if process.poll() is None:
                leader = psutil.Process(process.pid)
                end_processes([leader, *leader.children(recursive=True)], EXIT_SECONDS)
            if scratch.flags[SCRIPT_LOGS]:
                steps.ledger.catch_up()
                steps.position.metrics = reader.last | steps.position.metrics
    if process.returncode and not steps.position.halted:
        cause = subprocess.CalledProcessError(process.returncode, words[0])
        last_line = steps.mask(reader.last_line)[:500]
        ending = f" Its last line: {last_line}" if last_line else ""
        with steps.sandbox.observer.paused():
            advice = advice_on_src(last_line, Path(steps.sandbox.layout.home))
        raise CommandFailed(f"{cause}{ending}{advice}") from cause
    if not steps.position.metrics:
        raise CommandFailed(
            "the command gave no metric. Print a JSON object on one line, call sweeps.log, or give "
            "patterns under `metrics` or `logs`"
        )
    return steps.position.metrics


def _printed_steps(
    process: subprocess.Popen[bytes], reader: PrintedMetrics, scratch: Scratch
) -> Iterator[dict[str, Any]]:
    for piece in _output(process, scratch):
        yield from reader.read(piece)
    yield from reader.finish()


def _follow_logs(
    command: Command, process: subprocess.Popen[bytes], reader: PrintedMetrics, steps: Steps
) -> None:
    """The steps are those of its log files. What it prints only adds to its last metrics."""
    logs, unobserved = LogFiles(command.logs, steps.goal.objective), steps.sandbox.observer.paused

    def log(found: list[dict[str, Any]]) -> None:
        if steps.scratch.flags[SCRIPT_LOGS]:
            raise CommandFailed("logs: the command calls sweeps.log itself; remove one of the two")
        for step in found:
            steps.log(step)

    try:
        for piece in _output(process, steps.scratch):
            list(reader.read(piece))
            with unobserved():
                found = logs.read()
            log(found)
        list(reader.finish())
        with unobserved():
            found = list(logs.finish(succeeded=process.wait() == 0))
        log(found)
    except UnreadableLog as error:
        raise CommandFailed(str(error)) from None
    if not steps.position.metrics and not process.returncode:
        patterns = ", ".join(pattern.text for pattern in command.logs)
        raise CommandFailed(
            f"logs: the command wrote no metric to {patterns}. A log is a TensorBoard event file, "
            "or a .csv file with a column `step` or `epoch`, or a CSV file that a pattern names"
        )
    steps.position.metrics = reader.last | steps.position.metrics


def _output(process: subprocess.Popen[bytes], scratch: Scratch) -> Iterator[bytes]:
    """Passes the output on as it comes, and yields it; in a silence, it yields empty pieces.

    Ends with the process, even if a child holds the pipe or the process has closed it.
    """
    assert process.stdout
    while True:
        ended, piece = process.poll() is not None, b""
        if select.select([process.stdout], [], [], 0 if ended else QUIET_SECONDS)[0]:
            scratch.flags[RELAYING] = True
            piece = os.read(process.stdout.fileno(), 2**16)
            os.write(1, piece)
            scratch.flags[RELAYING] = False
            if not piece:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(QUIET_SECONDS)
        if ended and not piece:
            return
        yield piece


def end_processes(processes: list[psutil.Process], seconds: float = 0) -> None:
    """As Ctrl-C would, so that `finally` blocks run; after that long, by force."""
    for number, wait in ((signal.SIGINT, seconds), (signal.SIGKILL, 0)):
        for process in processes:
            with suppress(psutil.Error):
                process.send_signal(number)
        processes = psutil.wait_procs(processes, wait)[1]
