"""Runs packs in a child process, and reports on them. A Ray actor wraps it.

The user's code never runs here, so a crash, a timeout or a signal there costs only the child.
"""

import atexit
import os
import re
import shutil
import signal
import tempfile
import time
from pathlib import Path

from sweeps.code import build
from sweeps.errors import SweepError, masker
from sweeps.worker import attachments, clock, printed, workspace
from sweeps.worker.files import Files
from sweeps.worker.job import Death, Job, Report
from sweeps.worker.process import ChildProcess, Guardian, Launcher, environment
from sweeps.worker.scratch import RESUMABLE, SAVING, STOP, Blob, Scratch

CHUNK = 2**23  # bytes that travel in one call
REPORT_SECONDS = 0.25  # past a pack's budget, between reports on a long trial
STEP_GRACE = 10.0  # after a stop request, for a trial that can save at its next step
END_GRACE = 0.3  # for any other
FINALLY_GRACE = 3.0  # once it has been interrupted
MAX_PRINTED = 2**28  # bytes on disk
START_TRIES = 5


class Supervisor:
    """Serves one job after another."""

    def __init__(self) -> None:
        self.home = Path(tempfile.mkdtemp(prefix="sweeps-worker-")).resolve()
        self.guardian = Guardian(self.home)
        self.scratch: Scratch | None = None
        self.child: ChildProcess | None = None
        self.launcher: Launcher | None = None
        self.shared_files: list[Path] = []
        atexit.register(self._end_child)

    def start(self, job: Job, shared_folder: Path) -> None:
        """shared_folder: where the workers on this node find each other's copies of data."""
        if job.build:
            build.require(job.build, os.uname().nodename)
        self._clear()
        self.shipped = None
        if job.shipped_from:
            self.shipped = [str(Path.cwd()), job.shipped_from]
            workdir = os.path.relpath(job.workdir, job.shipped_from)
            program = job.program.moved(Path(job.shipped_from), Path.cwd())
            job = job._replace(program=program, workdir=workdir)
        self.scratch = Scratch(Path(tempfile.mkdtemp(dir=self.home)))
        workdir = job.workdir if Path(job.workdir).is_dir() else str(self.scratch.inbox)
        self.job = job._replace(workdir=str(Path(workdir).resolve()))
        self.shared_folder, self.environment = shared_folder, environment(job)
        self.mask = masker({name: self.environment[name] for name in job.variables})
        self.read_to = 0
        self._start_child()

    def finish(self) -> None:
        """End the job, and have a Python ready for the next."""
        self._clear()
        self.job = self.job._replace(attachments={})  # so that Ray can free them
        self._live_launcher()

    def run(self, orders: bytes, budget: float, checkpoints: dict[str, bytes]) -> Report:
        """Start a pack. No trial but the first starts after `budget` seconds."""
        scratch = self.scratch
        assert scratch
        for trial, content in checkpoints.items():
            (scratch.inbox / trial).write_bytes(content)
        if not (self.child and self.child.is_idle()):
            self._start_child()
        assert self.child
        scratch.flags[STOP] = scratch.flags[SAVING] = False
        self.began, self.wait = time.monotonic(), budget + REPORT_SECONDS
        self.stop_due: float | None = None
        self.interrupted, self.ended, self.memory_kills = False, False, _memory_kills()
        self.death: Death | None = None
        self.last_printed = ""
        self.child.send((orders, self.began + budget))
        return self.poll(stop=False)

    def poll(self, stop: bool) -> Report:
        """Wait a little for the pack to end."""
        scratch = self.scratch
        assert scratch
        if not self.ended:
            if stop:
                self._press_to_stop()
            behind = scratch.events.stat().st_size - self.read_to > CHUNK
            self._wait(0 if behind else 0.05 if stop else self.wait)
        seconds = time.monotonic() - self.began  # first, so that the events reach that far
        with scratch.events.open("rb") as file:
            file.seek(self.read_to)
            events = file.read(min(CHUNK, os.fstat(file.fileno()).st_size - self.read_to))
        self.read_to += len(events)
        unread = len(events) == CHUNK
        if done := self.ended and not unread:
            os.truncate(scratch.events, 0)
            self.read_to = 0
            for path in list(scratch.inbox.iterdir()):
                (shutil.rmtree if path.is_dir() else os.unlink)(path)
        elif not self.ended:
            self._look_at_printed()
        death = self.death if done else None
        files = self._files_left() if death and death.cause in ("timeout", "crash") else {}
        return Report(events, unread, done, seconds, self.last_printed, death, files)

    def take(self, path: Path, start: int) -> bytes:
        """A chunk of a file in the outbox, which is deleted with its last one."""
        with path.open("rb") as file:
            file.seek(start)
            chunk = file.read(CHUNK)
        if len(chunk) < CHUNK:
            path.unlink()
        return chunk

    def give(self, trial: str, chunk: bytes) -> None:
        """The next chunk of a checkpoint for the coming pack."""
        assert self.scratch
        with (self.scratch.inbox / trial).open("ab") as file:
            file.write(chunk)

    def _wait(self, seconds: float) -> None:
        assert self.child and self.scratch
        if (message := self.child.receive(seconds)) is None:
            return
        self.ended, self.last_printed = True, ""
        if message[0] == "died":
            self._end_child()
            self.death = self._death(message[1])
            self.last_printed = self.mask(printed.excerpt(self.scratch.printed))
            return
        _, number, goes_on = message
        self.death = self._death(-number) if number else None
        if not goes_on:
            self._end_child()

    def _death(self, code: int) -> Death:
        assert self.scratch
        stack = self.mask(clock.recorded_stack(self.scratch.stacks))
        if code == -signal.SIGALRM and self.job.timeout:
            return Death("timeout", f"still running after {self.job.timeout:g} s", stack)
        if code == -signal.SIGKILL and _memory_kills() > self.memory_kills:
            return Death("memory", "the system killed it for want of memory")
        if -code in (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            return Death("signal", f"it was ended by {signal.Signals(-code).name}")
        how = f"crashed ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"
        return Death("crash", f"its process {how}", stack)

    def _files_left(self) -> dict[str, Blob]:
        assert self.scratch
        left = workspace.Workspace(self.scratch.work, Path(self.job.workdir))
        left.join()
        files = Files(self.scratch, self.mask)
        files.add_written(left)
        return files.blobs

    def _press_to_stop(self) -> None:
        """First a flag that `log` sees, then an interrupt, and at last a kill."""
        assert self.child and self.scratch
        flags, now = self.scratch.flags, time.monotonic()
        if self.stop_due is None:
            flags[STOP] = True
            self.stop_due = now + (STEP_GRACE if flags[RESUMABLE] else END_GRACE)
        elif flags[SAVING]:
            self.stop_due = max(self.stop_due, now + FINALLY_GRACE)
        elif now > self.stop_due:
            self.child.signal(signal.SIGKILL if self.interrupted else signal.SIGINT)
            self.interrupted, self.stop_due = True, now + FINALLY_GRACE

    def _look_at_printed(self) -> None:
        assert self.scratch
        path = self.scratch.printed
        if path.stat().st_size > MAX_PRINTED:
            printed.replace(path, printed.excerpt(path))
        self.last_printed = self.mask(printed.excerpt(path, 4000).rpartition(printed.GAP)[2])

    def _start_child(self) -> None:
        assert self.scratch
        description = [
            str(self.scratch.path),
            self.job.workdir,
            [*self.job.variables],
            self.shipped,
        ]
        for _ in range(START_TRIES):
            self._end_child()
            workspace.remove(self.scratch.work)
            child = self.child = ChildProcess(self._live_launcher())
            self.guardian.watch(child.group)
            child.send((self.job._replace(attachments=self._place_attachments()), description))
            self.memory_kills = _memory_kills()
            kind, detail = child.receive(None)  # type: ignore[misc]
            if kind == "ready":
                return
            if kind == "refused":
                break
            detail = self._death(detail).detail
        self._end_child()
        raise SweepError(detail)

    def _live_launcher(self) -> Launcher:
        wanted, old = (self.environment, self.job.own_modules), self.launcher
        if old and old.started_with == wanted and old.process.poll() is None:
            return old
        if old:
            old.end()
        self.launcher = Launcher(*wanted)
        return self.launcher

    def _place_attachments(self) -> dict[str, attachments.Placed]:
        try:
            placed = {
                mark: attachments.place(packed, self.shared_folder / f"sweeps-{packed.name}")
                for mark, packed in self.job.attachments.items()
            }
        except OSError as error:
            raise SweepError(f"cannot keep the data in {self.shared_folder}: {error}") from None
        self.shared_files = [each.path for each in placed.values()]
        return placed

    def _end_child(self) -> None:
        if self.child:
            self.child.end()
            self.child = None
            self.guardian.watch(None)

    def _clear(self) -> None:
        self._end_child()
        for path in self.shared_files:
            path.unlink(missing_ok=True)
        if self.scratch:
            self.scratch.close()
            workspace.remove(self.scratch.path)
            self.scratch = None


def _memory_kills() -> int:
    """How many processes Linux has killed for memory since it started."""
    counts = Path("/proc/vmstat")
    found = re.search(r"oom_kill (\d+)", counts.read_text()) if counts.exists() else None
    return int(found[1]) if found else 0
