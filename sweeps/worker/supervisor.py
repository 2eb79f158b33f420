"""Takes packs of trials from the driver, and reports on them. A Ray actor wraps it.

A thread has a `Runner` work through the pack, while the driver polls for events. The user's code
never runs in this process, so a crash, a timeout or a signal there costs only that trial.
"""

import atexit
import os
import pickle
import shutil
import signal
import tempfile
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path

from sweeps.code import build
from sweeps.errors import SweepError
from sweeps.worker import attachments, printed
from sweeps.worker.job import Death, Job, Report
from sweeps.worker.process import Processes
from sweeps.worker.runner import Runner
from sweeps.worker.scratch import RESUMABLE, SAVING, STOP, Scratch

CHUNK = 2**23  # bytes that travel in one call
REPORT_SECONDS = 0.25  # past a pack's budget, between reports on a long trial
STEP_GRACE = 10.0  # after a stop request, for a trial that can save at its next step
END_GRACE = 0.3  # for any other
FINALLY_GRACE = 3.0  # once it has been interrupted
MAX_PRINTED = 2**28  # bytes on disk


class Supervisor:
    """Serves one job after another."""

    def __init__(self) -> None:
        self.processes = Processes()
        self.thread = ThreadPoolExecutor(1)
        self.runner: Runner | None = None
        self.shared_files: list[Path] = []
        atexit.register(self._clear)

    def start(self, job: Job, shared_folder: Path) -> None:
        """shared_folder: where the workers on this node find each other's copies of data."""
        if job.build:
            build.require(job.build, os.uname().nodename)
        self._clear()
        job = job._replace(attachments=self._place_attachments(job, shared_folder))
        self.scratch = Scratch(Path(tempfile.mkdtemp(dir=self.processes.home)))
        self.read_to = 0
        self.runner = Runner(job, self.processes, self.scratch)
        self.runner.start()

    def finish(self) -> None:
        """End the job, and have a Python ready for the next."""
        self._clear()
        self.processes.launcher()

    def run(self, orders: bytes, budget: float, checkpoints: dict[str, bytes]) -> Report:
        """Start a pack. No trial but the first starts after `budget` seconds."""
        assert self.runner
        for trial, content in checkpoints.items():
            (self.scratch.inbox / trial).write_bytes(content)
        self.scratch.flags[STOP] = False
        self.began, self.wait = time.monotonic(), budget + REPORT_SECONDS
        self.stop_due: float | None = None
        self.interrupted = False
        self.pack: Future[Death | None] = self.thread.submit(
            self.runner.run, pickle.loads(orders), self.began + budget
        )
        return self.poll(stop=False)

    def poll(self, stop: bool) -> Report:
        """Wait a little for the pack to end."""
        assert self.runner
        scratch = self.scratch
        if stop and not self.pack.done():
            self._press_to_stop()
        behind = scratch.events.stat().st_size - self.read_to > CHUNK
        ended = bool(wait([self.pack], 0 if behind else 0.05 if stop else self.wait).done)
        seconds = time.monotonic() - self.began  # first, so that the events reach that far
        with scratch.events.open("rb") as file:
            file.seek(self.read_to)
            events = file.read(min(CHUNK, os.fstat(file.fileno()).st_size - self.read_to))
        self.runner.check()  # before any outcome leaves that may rest on it
        self.read_to += len(events)
        unread = len(events) == CHUNK
        if not ended or unread:
            return Report(events, unread, False, seconds, self._last_printed())
        os.truncate(scratch.events, 0)
        self.read_to = 0
        for path in list(scratch.inbox.iterdir()):
            (shutil.rmtree if path.is_dir() else os.unlink)(path)
        return Report(events, False, True, seconds, "", self.pack.result())

    def take(self, path: Path, end: int | None) -> tuple[int, bytes]:
        """The chunk of a file in the outbox that ends there, or its last one; and its start.

        The file shrinks as it goes, so that on one machine it never takes up room twice.
        """
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            end = status.st_size if end is None else end
            start = file.seek(max(end - CHUNK, 0))
            chunk = file.read(end - start)
        if not start:
            path.unlink()
        elif status.st_nlink == 1 and os.access(path, os.W_OK):
            os.truncate(path, start)
        return start, chunk

    def give(self, trial: str, chunk: bytes) -> None:
        """The next chunk of a checkpoint for the coming pack."""
        with (self.scratch.inbox / trial).open("ab") as file:
            file.write(chunk)

    def _press_to_stop(self) -> None:
        """First a flag that `log` sees, then an interrupt, and at last a kill."""
        assert self.runner
        flags, now = self.scratch.flags, time.monotonic()
        if self.stop_due is None:
            flags[STOP] = True
            self.stop_due = now + (STEP_GRACE if flags[RESUMABLE] else END_GRACE)
        elif flags[SAVING]:
            self.stop_due = max(self.stop_due, now + FINALLY_GRACE)
        elif now > self.stop_due:
            self.runner.signal(signal.SIGKILL if self.interrupted else signal.SIGINT)
            self.interrupted, self.stop_due = True, now + FINALLY_GRACE

    def _last_printed(self) -> str:
        assert self.runner
        path = self.scratch.printed
        if path.stat().st_size > MAX_PRINTED:
            printed.replace(path, printed.excerpt(path))
        return self.runner.mask(printed.excerpt(path, 4000).rpartition(printed.GAP)[2])

    def _place_attachments(self, job: Job, folder: Path) -> dict[str, attachments.Placed]:
        try:
            placed = {
                mark: attachments.place(packed, folder / f"sweeps-{packed.name}")
                for mark, packed in job.attachments.items()
            }
        except OSError as error:
            raise SweepError(f"cannot keep the data in {folder}: {error}") from None
        self.shared_files = [each.path for each in placed.values()]
        return placed

    def _clear(self) -> None:
        for path in self.shared_files:
            path.unlink(missing_ok=True)
        if self.runner:
            runner, self.runner = self.runner, None
            runner.close()
            self.scratch.close()
            shutil.rmtree(self.scratch.path, ignore_errors=True)
