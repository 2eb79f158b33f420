"""Runs a spec's `command` as a trial, and reads metrics from what it prints."""

import json
import os
import re
import select
import signal
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import psutil

from sweeps.code.command import Command
from sweeps.code.syntax import is_code
from sweeps.worker.scratch import RELAYING, SCRIPT_LOGS, Scratch
from sweeps.worker.scripts import SEED_VARIABLE
from sweeps.worker.steps import Steps

MAX_LINE = 2**20  # bytes; a longer line is printed, but not read
EXIT_SECONDS = 2.0  # for a program that is told to end


class CommandFailed(Exception):
    """Its message says all; the traceback would show only our own code."""


def run(command: Command, values: Mapping[str, Any], seed: int, steps: Steps) -> dict[str, Any]:
    """Returns the last value of each metric."""
    scratch, words = steps.scratch, command.argv({**values, "seed": seed})
    words = [steps.sandbox.in_copy(word) if is_code(word) else word for word in words]
    scratch.flags[SCRIPT_LOGS] = False
    variables = {SEED_VARIABLE: str(seed)}
    try:
        process = subprocess.Popen(
            words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=os.environ | variables
        )
    except OSError as error:
        raise CommandFailed(f"cannot start {words[0]!r}: {error.strerror}") from None
    reader, last_line = Reader(command.patterns), ""
    with process:
        try:
            for line in _lines(process, scratch):
                last_line = line.strip()
                for step in reader.read(line):
                    if not scratch.flags[SCRIPT_LOGS]:  # then its own steps are the trial's
                        steps.log(step)
            if reader.pending and not scratch.flags[SCRIPT_LOGS]:
                steps.log(reader.pending)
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
        ending = f" Its last line: {steps.mask(last_line)[:500]}" if last_line else ""
        raise CommandFailed(f"{cause}{ending}") from cause
    if not steps.position.metrics:
        raise CommandFailed(
            "the command gave no metric. Print a JSON object on one line, call sweeps.log, or give "
            "patterns under `metrics`"
        )
    return steps.position.metrics


class Reader:
    """Finds steps in lines. A JSON object is one; so is a match for each of the patterns."""

    def __init__(self, patterns: Mapping[str, re.Pattern[str]]) -> None:
        self.patterns = patterns
        self.pending: dict[str, Any] = {}  # the matches of a step that may have more
        self.last: dict[str, Any] = {}

    def read(self, line: str) -> Iterator[dict[str, Any]]:
        text = line.removeprefix("\r")
        matches = {name: pattern.search(text) for name, pattern in self.patterns.items()}
        found = {name: _value(m[1 if m.re.groups else 0]) for name, m in matches.items() if m}
        printed = _json_object(line)
        self.last |= printed | found
        if found.keys() & self.pending.keys():
            yield self._take()
        self.pending |= found
        if printed or (found and len(self.pending) == len(self.patterns)):
            yield printed | self._take()

    def _take(self) -> dict[str, Any]:
        step, self.pending = self.pending, {}
        return step


def _json_object(line: str) -> dict[str, Any]:
    if line.startswith("\r"):  # a progress bar, which has not ended its line
        line = line[max(line.find('{"'), 0) :]
    if line.lstrip().startswith("{"):
        with suppress(ValueError, RecursionError):
            return json.loads(line)
    return {}


def _value(text: str | None) -> Any:
    for number in (int, float):
        with suppress(TypeError, ValueError):
            return number(text and text.rstrip(",;"))  # type: ignore[arg-type]
    return text


def _lines(process: subprocess.Popen[bytes], scratch: Scratch) -> Iterator[str]:
    """Passes the output on as it comes. Ends with the process, even if a child holds the pipe."""
    assert process.stdout
    rest = b""
    while True:
        ended = process.poll() is not None
        if not select.select([process.stdout], [], [], 0 if ended else 0.1)[0]:
            if ended:
                break
            continue
        scratch.flags[RELAYING] = True
        piece = os.read(process.stdout.fileno(), 2**16)
        os.write(1, piece)
        scratch.flags[RELAYING] = False
        if not piece:
            break
        *lines, rest = re.split(rb"\n|(?=\r)", rest[-MAX_LINE:] + piece)
        yield from (_text(line) for line in lines if line.strip())
    if rest.strip():
        yield _text(rest)


def _text(line: bytes) -> str:
    return re.sub(r"\x1b\[[\d;]*[A-Za-z]", "", line.decode(errors="replace"))  # without colours


def end_processes(processes: list[psutil.Process], seconds: float = 0) -> None:
    """As Ctrl-C would, so that `finally` blocks run; after that long, by force."""
    for number, wait in ((signal.SIGINT, seconds), (signal.SIGKILL, 0)):
        for process in processes:
            with suppress(psutil.Error):
                process.send_signal(number)
        processes = psutil.wait_procs(processes, wait)[1]
