"""Finds steps in the TensorBoard event files and CSV logs that a command is writing.

A file is a series of *records*: some metrics, with the script's own step number if it has one.
Neighbouring records with the same number make one step, which is therefore complete only when the
next begins. In which order several files grow is a matter of timing, so only one is *followed*
while the command runs. The others' steps come after its own.
"""

import csv
import io
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from sweeps.code.log_patterns import NO_READER, LogPattern, is_event_file
from sweeps.worker.printed_metrics import value_of

LOOK_SECONDS = 0.1  # between two looks at the files, at least
LOOKING_SHARE = 0.2  # of the time, at most
COUNTERS = {"step", "epoch"}  # any record may have these, so they tell no step or log from another


class UnreadableLog(Exception):
    """Its message names the file, and says what to do."""


class Record(NamedTuple):
    """A row of a CSV log, or a scalar of an event file."""

    number: Any  # None if it is a step by itself
    metrics: dict[str, Any]


class LogFiles:
    """All of one trial's logs. It follows the first that has `objective`, or else any metric."""

    def __init__(self, patterns: Sequence[LogPattern], objective: str | None) -> None:
        self.patterns, self.objective = patterns, objective
        self.logs: dict[str, _Log] = {}  # by path
        self.followed: _Log | None = None
        self.due = 0.0

    def read(self) -> list[dict[str, Any]]:
        """The steps that have been completed since the last call."""
        if (began := time.monotonic()) < self.due:
            return []
        for log in [self.followed] if self.followed else self._find():
            log.read(finished=False)
        self._choose()
        self.due = began + max(LOOK_SECONDS, (time.monotonic() - began) / LOOKING_SHARE)
        return self.followed.take() if self.followed else []

    def finish(self, succeeded: bool) -> Iterator[dict[str, Any]]:
        """The remaining steps. A command that has failed may have left half a record."""
        logs = self._find()
        for log in logs:
            log.read(finished=succeeded)
            log.end_step()
        self._choose()
        for log in sorted(logs, key=lambda log: log is not self.followed):
            yield from log.take()

    def _choose(self) -> None:
        sources: dict[str, str] = {}
        for log in self._in_order():
            for name in sorted(log.names - COUNTERS):
                if sources.setdefault(name, log.source) != log.source:
                    raise UnreadableLog(
                        f"logs: both {sources[name]} and {log.source} have {name!r}. Narrow the "
                        "pattern to the one that is meant"
                    )
            if not self.followed and (self.objective in log.names if self.objective else log.names):
                self.followed = log

    def _find(self) -> list["_Log"]:
        for pattern in self.patterns:
            for path in _files_at(str(pattern.base)):
                if path not in self.logs and pattern.matches(path):
                    self.logs[path] = _Log(path, pattern.names(path))
        return self._in_order()

    def _in_order(self) -> list["_Log"]:
        """By name, with 9 before 10: event files are numbered as they are made."""
        paths = sorted(self.logs, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), path))
        return [self.logs[path] for path in paths]


class _Log:
    """One file's records, gathered into steps."""

    def __init__(self, path: str, is_named: bool) -> None:
        self.file = EventFile(path) if is_event_file(path) else CsvFile(path, is_named)
        # To TensorBoard, the event files of one folder are one run.
        self.source = f"{Path(path).parent}/" if is_event_file(path) else path
        self.names: set[str] = set()
        self.steps: list[dict[str, Any]] = []
        self.open = Record(None, {})  # the step that may have more

    def read(self, finished: bool) -> None:
        for number, metrics in self.file.records(finished):
            self.names.update(metrics)
            if number != self.open.number or (metrics.keys() & self.open.metrics.keys()) - COUNTERS:
                self.end_step()
            self.open = Record(number, self.open.metrics | metrics)
            if number is None:
                self.end_step()

    def end_step(self) -> None:
        if self.open.metrics:
            self.steps.append(self.open.metrics)
        self.open = Record(None, {})

    def take(self) -> list[dict[str, Any]]:
        steps, self.steps = self.steps, []
        return steps


class EventFile:
    """The scalars of an event file. TensorBoard's reader waits at a half-written record."""

    def __init__(self, path: str) -> None:
        try:
            from tensorboard.backend.event_processing import event_file_loader
        except ImportError as error:
            raise UnreadableLog(f"{NO_READER} ({error})") from None
        self.path, self.loader = path, event_file_loader.LegacyEventFileLoader(path)

    def records(self, finished: bool) -> Iterator[Record]:
        """Those that are new."""
        from tensorboard.util.tensor_util import make_ndarray

        for event in self.loader.Load() if Path(self.path).exists() else ():
            for value in event.summary.value:
                if value.HasField("simple_value"):
                    yield Record(event.step, {value.tag: value.simple_value})
                elif value.metadata.plugin_data.plugin_name == "scalars":  # as TensorFlow 2 writes
                    yield Record(event.step, {value.tag: make_ndarray(value.tensor).item()})


class CsvFile:
    """The rows of a CSV log. It is read from its start each time, since it may gain columns.

    Unless it `is_named` by its pattern, a file without a counter is some other table.
    """

    def __init__(self, path: str, is_named: bool) -> None:
        self.path, self.is_named = Path(path), is_named
        self.content = b""  # at the last look
        self.count = 0  # of the rows that have been read
        self.last_row: dict[str, str] = {}

    def records(self, finished: bool) -> Iterator[Record]:
        """Those that are new. Until the file is `finished`, a row needs its newline."""
        try:
            content = self.path.read_bytes()
            # What is read while the file is being rewritten may be half old and half new.
            if not finished and (
                content == self.content or not self.path.read_bytes().startswith(content)
            ):
                return
        except FileNotFoundError:
            return
        self.content = content
        header, *rows = self._rows(content if finished else content[: content.rfind(b"\n") + 1])
        if len(rows) < self.count and not finished:
            return
        if self.count and (
            len(rows) < self.count or self._cells(header, rows, self.count - 1) != self.last_row
        ):
            raise UnreadableLog(f"logs: {self.path} was overwritten; give each log its own file")
        while self.count < len(rows):
            self.last_row = self._cells(header, rows, self.count)
            self.count += 1
            metrics = {name: value_of(cell) for name, cell in self.last_row.items()}
            yield Record(metrics.pop("step", None), metrics)

    def _rows(self, content: bytes) -> list[list[str]]:
        """The header, and then the others."""
        text = content.decode("utf-8-sig", errors="replace").lstrip("\r\n")
        delimiter = max(",;\t", key=text.partition("\n")[0].count)
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
        try:
            header = [name.strip() for name in next(reader, [])]
            names = [name.lower() if name.lower() in COUNTERS else name for name in header]
            if not self.is_named and COUNTERS.isdisjoint(names):
                return [header]
            if "\0" in text:
                raise csv.Error("it is not UTF-8 text")
            if len(set(header)) < len(header) or any(type(value_of(n)) is float for n in header):
                raise csv.Error("its first line must give each column a name of its own")
            return [names, *(row for row in reader if "".join(row).strip() and row != header)]
        except csv.Error as error:
            raise UnreadableLog(f"logs: {self.path} is no CSV log: {error}") from None

    def _cells(self, header: list[str], rows: list[list[str]], index: int) -> dict[str, str]:
        """Those that have a name and a value. Keras writes NA for none."""
        if len(rows[index]) != len(header):
            raise UnreadableLog(
                f"logs: row {index + 1} of {self.path} has {len(rows[index])} cells, but its first "
                f"line names {len(header)} columns"
            )
        if commas := [cell for cell in rows[index] if re.fullmatch(r"-?\d+,\d+", cell)]:
            raise UnreadableLog(
                f"logs: row {index + 1} of {self.path} has {commas[0]}; write numbers with a "
                "decimal point and no comma"
            )
        cells = zip(header, map(str.strip, rows[index]), strict=True)
        return {name: cell for name, cell in cells if name and cell not in ("", "NA")}


def _files_at(path: str) -> Iterator[str]:
    """The file, or all below the folder. Links, which may lead to shared files, are skipped."""
    if Path(path).is_file():
        yield path
        return
    with suppress(OSError), os.scandir(path) as entries:
        for entry in entries:
            if not entry.is_symlink():
                yield from _files_at(os.path.normpath(entry.path))
