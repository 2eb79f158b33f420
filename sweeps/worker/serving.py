"""Runs trials in this process: one, or with `reuse` one after another until one fails.

It gets a list of orders from the `Runner`, and answers with one of these:

    ("ended", count)              that many trials have ended, and the driver has been told
    ("returned", count, ...)      then one more has, whose files the runner must collect
    ("interrupted", signal)       a signal from outside has reached a trial, so it must run again
"""

import os
import pickle
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import cloudpickle

from sweeps import protocol
from sweeps.protocol import Result
from sweeps.trial import FAILURES, OVERRAN, Attached, Outcome, Pickled
from sweeps.worker import calling, descriptors, exiting, forking, position, printed, terminating
from sweeps.worker.attachments import Attachment
from sweeps.worker.clock import Clock
from sweeps.worker.files import Files
from sweeps.worker.job import Job, Order
from sweeps.worker.sandbox import Sandbox
from sweeps.worker.scratch import ENDED, NO_ROOM, RESUMABLE, STOP, TOUCHED
from sweeps.worker.steps import HALT_SIGNAL

FROM_OUTSIDE = frozenset({signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGKILL})


class Server:
    """The template makes it and fills in the fields below; each fork has its own from there."""

    def __init__(self, job: Job, sandbox: Sandbox, connection: Connection) -> None:
        self.job, self.sandbox, self.connection = job, sandbox, connection
        self.scratch, self.clock = sandbox.scratch, Clock(job.timeout)
        self.attachments = {mark: Attachment(placed) for mark, placed in job.attachments.items()}
        self.output = os.open(self.scratch.printed, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        self.finalizers = any(b"__del__" in file for file in job.program.sources.files.values())
        # Python writes each signal to this pipe, whichever handler the user's code has installed.
        self.signals, self.wakeup = os.pipe()
        os.set_blocking(self.wakeup, False)
        self.news = select.poll()  # of signals and of files, in one system call
        self.news.register(self.signals, select.POLLIN)

        signal.signal(HALT_SIGNAL, calling.halt_with_a_child)

        self.function: Any = None
        self.folder = "/"  # where trials start
        self.ours: set[int] = set()  # descriptors
        self.hears_files = not job.snapshot.layout.roots

    def listen_to_files(self, inotify: int) -> None:
        os.set_inheritable(inotify, False)
        self.news.register(inotify, select.POLLIN)
        self.hears_files = True

    def serve(self) -> NoReturn:
        self.pid = os.getpid()
        signal.set_wakeup_fd(self.wakeup)
        os.register_at_fork(after_in_child=self._leave_to_the_trial)
        with suppress(EOFError, ConnectionError):  # the supervisor has gone
            while self._run(*pickle.loads(self.connection.recv_bytes())):
                pass
        self.clock.go_on()  # so that the time limit also ends a trial that never exits
        self.function = None  # or its module's objects would outlive the rest of Python
        exiting.leave(self.ours, self.finalizers, self.sandbox.leave)

    def _leave_to_the_trial(self) -> None:
        """In a process that the trial has forked, whose signals are not the trial's."""
        with suppress(ValueError):  # forked by another thread
            signal.set_wakeup_fd(-1)
            terminating.withdraw()
        self.connection.close()
        protocol.running = None  # it joins the trial as a spawned process does

    def _run(self, orders: list[tuple[Any, ...]], deadline: float, collect: bool) -> bool:
        """Returns whether this process may run more. collect: whether the runner must do so."""
        flags, count = self.scratch.flags, 0
        os.chdir(self.folder)  # which an earlier trial may have removed, so that it is made anew
        if (real := os.getcwd()) != self.folder:  # noqa: PTH109 (the copy has moved)
            os.environ["PWD"] = real
        for order in orders:
            flags[RESUMABLE] = False
            outcome, error, number = self._attempt(*order)
            news = self.news.poll(0)
            if number := number or self._heard(news):
                self.connection.send(("interrupted", number))
                return False
            goes_on = self.job.reuse and outcome.status not in (*FAILURES, OVERRAN)
            touched = news or flags[TOUCHED] or not self.hears_files
            if collect or touched or not goes_on or flags[NO_ROOM]:
                self._hand_over(count, outcome, error, goes_on)
                return goes_on
            self.sandbox.report()
            if text := printed.take(self.output, self.scratch.printed):
                outcome = outcome._replace(printed=self.sandbox.mask(text))
            if outcome.files:
                private = Files(self.scratch, outcome.files).holding(self.sandbox.secrets)
                outcome = outcome._replace(private=private)
            self.scratch.send(ENDED, *outcome)
            count += 1
            if flags[STOP] or time.monotonic() > deadline:
                break
        self.connection.send(("ended", count))
        return True

    def _attempt(self, *fields: Any) -> tuple[Outcome, BaseException | None, int | None]:
        """The outcome, what the trial raised, and the signal that ended it."""
        job, order, clock = self.job, Order(*fields), self.clock
        stores = order.shards == 1 and not job.replaying
        trial = order.trial if stores else None
        steps = calling.begin(self.sandbox, job, order, trial, clock)
        result: Result | BaseException
        try:
            arguments = {name: self._argument(value) for name, value in order.arguments.items()}
            result = calling.call(job, self.function, arguments, order, steps, clock)
        except BaseException as raised:
            result = raised
        error = result if isinstance(result, BaseException) else None
        if os.getpid() != self.pid:  # the trial has forked, and this copy has come back
            raise error or SystemExit
        seconds = clock.stop()
        position.post(self.scratch, None)
        if job.reuse:
            descriptors.flush([sys.stdout, sys.stderr, *self.sandbox.open_files])
        else:
            self.sandbox.spent["compiling"] += clock.compiling_seconds
            self.sandbox.spent["function"] += clock.compiling_seconds + seconds
        shard_of = order.trial if order.shards > 1 and not job.replaying else None
        # Importing Arrow here would take longer than many a trial. The runner has it already.
        later = not job.reuse and "pyarrow" not in sys.modules
        outcome = calling.outcome_of(result, order.seed, steps, seconds, shard_of, later)
        halted = signal.SIGTERM if steps.position.halted == "interrupted" else None
        return outcome, error, halted or _signal_behind(error)

    def _hand_over(
        self, count: int, outcome: Outcome, error: BaseException | None, goes_on: bool
    ) -> None:
        held: set[str] = set()
        if goes_on:
            self.sandbox.report()
            if self.job.snapshot.layout.roots:
                descriptors.flush(files := descriptors.buffered_files())
                held = forking.held_files()
                self.sandbox.open_files += set(files).difference(self.sandbox.open_files)
                self.sandbox.open_files = [f for f in self.sandbox.open_files if not f.closed]
        raised = None
        if self.job.replaying and error and not self.job.program.command:
            with suppress(Exception):  # not every exception can be pickled
                raised = cloudpickle.dumps(error)
        answer = "returned", count, tuple(outcome), goes_on, held, raised
        self.connection.send_bytes(pickle.dumps(answer))  # `send` is slower

    def _heard(self, news: list[tuple[int, int]]) -> int | None:
        if not any(descriptor == self.signals for descriptor, _ in news):
            return None
        return min(FROM_OUTSIDE.intersection(os.read(self.signals, 2**16)), default=None)

    def _argument(self, value: Any) -> Any:
        if type(value) is Attached:
            value = self.attachments[value.digest].load()
        return pickle.loads(value.content) if type(value) is Pickled else value


def _signal_behind(error: BaseException | None) -> int | None:
    """The signal from outside that ended one of the trial's processes, if it failed by that."""
    while error and not isinstance(error, subprocess.CalledProcessError):
        error = error.__cause__
    if not isinstance(error, subprocess.CalledProcessError):
        return None
    number = -error.returncode if error.returncode < 0 else error.returncode - 128  # by a shell
    return number if number in FROM_OUTSIDE else None
