"""Loads the user's code in a sandbox, and runs packs of trials there, each as if it were alone."""

import gc
import os
import pickle
import signal
import subprocess
import sys
import time
from contextlib import AbstractContextManager
from importlib import import_module
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

from sweeps import protocol, trial
from sweeps.code.sources import is_local
from sweeps.protocol import Result
from sweeps.trial import Attached, Pickled
from sweeps.worker import calling, generators, printed, settings
from sweeps.worker.alarms import FROM_OUTSIDE, Alarms
from sweeps.worker.attachments import Attachment
from sweeps.worker.clock import Clock
from sweeps.worker.imports import ImportHook
from sweeps.worker.isolation import Isolation
from sweeps.worker.job import Job, Order
from sweeps.worker.sandbox import Sandbox
from sweeps.worker.scratch import ENDED, RESUMABLE, STOP
from sweeps.worker.steps import Halt, Steps


class Runner:
    """Runs one job's trials in this process."""

    def __init__(self, job: Job, sandbox: Sandbox) -> None:
        """Whatever the user's code raises on import passes."""
        self.job, self.sandbox, self.scratch = job, sandbox, sandbox.scratch
        self.clock = Clock(job.timeout)
        self.isolation: Isolation | None = None
        self.attachments = {mark: Attachment(placed) for mark, placed in job.attachments.items()}
        self.output = os.open(self.scratch.printed, os.O_WRONLY | os.O_APPEND)
        self.spent = False  # whether this process must be replaced

        sandbox.enter()
        sys.argv[:] = [job.program.name]

        sandbox.seed, sandbox.on_library = job.seed % 2**32, self._library_imported
        sandbox.install(settings.LIBRARIES)
        if "numba" in sys.modules:  # from the launcher
            self.clock.listen_to_numba()
        sandbox.observer.install(sandbox.workspace.folders())
        generators.seed(sandbox.seed)  # for draws on import
        self.function: Any = None if job.program.command else job.program.load()
        for module in job.preload:
            import_module(module)
        sandbox.report()
        sandbox.observing = False
        sandbox.open_files = printed.open_files()
        printed.flush(sandbox.open_files)
        sandbox.workspace.settle()
        sandbox.observing = True
        self.isolation = Isolation(self.function, lambda: self.clock.compilations)
        ImportHook(self._around_import).install()
        self.folder = Path.cwd()
        gc.freeze()  # so that looking through a trial's objects is quick

    def begin(self, forked: bool) -> None:
        """In the process that is to run the trials."""
        assert self.isolation
        for number in FROM_OUTSIDE - {signal.SIGKILL}:
            signal.signal(number, self._signalled)
        os.chdir(self.folder)  # which an earlier fork may have removed and made anew
        self.alarms = Alarms()
        self.alarms.watch(self.sandbox.workspace.folders())
        self.isolation.begin(forked)
        self._take_printed()

    def run(self, orders: list[Order], deadline: float) -> int | None:
        """Run trials until the deadline. Returns the signal that interrupted one, if any did."""
        self.alarms.take()  # a signal between trials harms none
        for order in orders:
            if number := self._attempt(*order):
                self.spent = True
                return number
            if self.spent or self.scratch.flags[STOP] or time.monotonic() > deadline:
                break
        return None

    def _attempt(
        self,
        id_: str,
        sent: dict[str, Any],
        phase: str,
        repeat: int,
        shard: int,
        shards: int,
        pause_at: int | None,
        end_at: int | None,
    ) -> int | None:
        assert self.isolation
        job, sandbox, clock = self.job, self.sandbox, self.clock
        seed = trial.seed(job.seed, phase, repeat)
        steps = Steps(sandbox, id_ if shards == 1 else None, pause_at, end_at, clock.read)
        self.scratch.flags[RESUMABLE] = False
        result: Result | BaseException
        try:
            arguments = {name: self._argument(value) for name, value in sent.items()}
            result = calling.call(job, self.function, arguments, seed, shard, steps, clock)
        except BaseException as error:
            result = error
        seconds = clock.stop()
        text = self._take_printed()
        number, touched = self.alarms.take()
        number = number or _signal_behind(result)
        if steps.position.halted == "interrupted":
            number = number or signal.SIGTERM

        sandbox.observing = False
        if touched:
            printed.flush(printed.open_files())  # as the end of a process would
        if not number:
            shard_of = id_ if shards > 1 else None
            outcome = calling.outcome_of(result, seed, steps, seconds, text, touched, shard_of)
            sandbox.report()
            self.scratch.send(ENDED, *outcome)
        if touched:
            sandbox.workspace.reset()
            self.alarms.watch(sandbox.workspace.folders())
        result = arguments = None  # type: ignore[assignment]  # they may be large
        self.spent = not self.isolation.restore(seconds)
        sandbox.observing = True
        return number

    def _argument(self, value: Any) -> Any:
        if type(value) is Attached:
            value = self.attachments[value.digest].load()
        return pickle.loads(value.content) if type(value) is Pickled else value

    def _take_printed(self) -> str:
        printed.flush(self.sandbox.open_files)
        os.dup2(self.output, 1)  # which the trial may have closed, or led elsewhere
        os.dup2(self.output, 2)
        if not os.lseek(self.output, 0, os.SEEK_END):
            return ""
        text = printed.excerpt(self.scratch.printed)
        os.ftruncate(self.output, 0)
        return text

    def _signalled(self, number: int, _: Any) -> None:
        """The trial will be run again. One that can resume first goes on to its next step."""
        if number != signal.SIGINT and self.scratch.flags[RESUMABLE]:
            self.scratch.flags[STOP] = True
        elif isinstance(steps := protocol.running, Steps):
            steps.position.halted = "interrupted"
            raise Halt

    def _library_imported(self, name: str) -> None:
        if name == "numba":
            self.clock.listen_to_numba()
        if self.isolation and name in settings.LIBRARIES:
            self.isolation.track_library(name)

    def _around_import(self, spec: ModuleSpec) -> AbstractContextManager[None] | None:
        if self.isolation and protocol.running and is_local(spec.name, spec.origin):
            return self.isolation.importing(spec.name)
        return None


def _signal_behind(result: Result | BaseException) -> int | None:
    """The signal from outside that ended one of the trial's processes, if it failed by that."""
    error = result if isinstance(result, BaseException) else None
    while error and not isinstance(error, subprocess.CalledProcessError):
        error = error.__cause__
    if not isinstance(error, subprocess.CalledProcessError):
        return None
    number = -error.returncode if error.returncode < 0 else error.returncode - 128  # by a shell
    return number if number in FROM_OUTSIDE else None
