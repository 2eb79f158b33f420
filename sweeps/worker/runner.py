"""Has a job's trials run one after another, each in a clean copy and a new process.

This is the supervisor's side: it starts templates, prepares the copy, and collects what a trial
has left once its process has gone. `template` and `serving` are the other side.
"""

import os
import pickle
import re
import signal
import time
from collections.abc import Collection
from itertools import takewhile
from multiprocessing.reduction import send_handle
from pathlib import Path
from typing import Any

from sweeps.code.observing import NEW_INTERPRETER, RESTARTED, SCANNED, SPENT, Observation
from sweeps.code.project import explain_absence
from sweeps.code.snapshot import FOLDER, Snapshot
from sweeps.errors import SweepError
from sweeps.masking import Secrets
from sweeps.trial import Outcome
from sweeps.worker import calling, checkpoints, clock, position, printed
from sweeps.worker.addresses import in_users_terms
from sweeps.worker.files import Files
from sweeps.worker.job import Death, Job, Order
from sweeps.worker.outputs import storable
from sweeps.worker.process import Processes, Template
from sweeps.worker.sandbox import Description
from sweeps.worker.scratch import (
    ENDED,
    FLAGS,
    HAS_CHILDREN,
    NAMES_ALIAS,
    NO_ROOM,
    OBSERVED,
    RESUMABLE,
    STEPPED,
    STOP,
    TOUCHED,
    UNLOADABLE,
    WILL_RESTORE,
    Scratch,
    lacks_room,
)
from sweeps.worker.serving import FROM_OUTSIDE
from sweeps.worker.workspace import Workspace

START_TRIES = 5
LEAST_ROOM = 2**16  # bytes, below which a disk counts as full
LISTEN_SECONDS = 0.05  # between looks at what a running trial does with its files
MOVED = (
    "it could not go on at the path where it had paused, {}, which its checkpoint holds. A library "
    "that compares paths may have forgotten something, as Lightning does its best score"
)


class Runner:
    """One job's. Only `check` and `signal` may be called while `run` is at work."""

    def __init__(self, job: Job, processes: Processes, scratch: Scratch) -> None:
        self.job, self.processes, self.scratch = job, processes, scratch
        variables = processes.prepare_for(job)
        declared = {name: variables[name] for name in job.variables}
        self.secrets = Secrets(declared, job.env_files, variables)
        self.mask = self.secrets.mask
        self.workspace = Workspace(job.snapshot, processes.home)
        self.output = os.open(scratch.printed, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        self.began = time.time_ns()
        self.template: Template | None = None
        self.forks = False
        self.imported_at = ""  # the copy's address when the template imported from it
        self.held: Collection[str] = ()  # the files that the template has open
        self.reported: set[str] = set()  # the files that the driver knows to have been read
        self.left_large_files = False  # then the driver takes them before another trial needs room
        self.raised: bytes | None = None  # in a replay: the last trial's exception, pickled

    def start(self) -> None:
        """Raises SweepError if the user's code cannot be imported."""
        try:
            self.workspace.build()
            self.scratch.entries.write_bytes(pickle.dumps(self.job.snapshot.entries))
        except OSError as error:
            raise SweepError(f"cannot copy the project to {self.processes.home}: {error}") from None
        self._start_template()

    def run(self, orders: list[tuple[Any, ...]], deadline: float) -> Death | None:
        """Run trials until the deadline, or until one dies. Each outcome becomes an event."""
        resumed = set(os.listdir(self.scratch.inbox))  # noqa: PTH208

        def needs_us(order: tuple[Any, ...]) -> bool:
            return order[0] in resumed or bool(order[5] and self.job.snapshot.entries)

        at, size = 0, len(orders)
        while True:
            began, batch = time.perf_counter(), orders[at : at + 1]
            if self.job.reuse and not needs_us(batch[0]):
                batch = list(takewhile(lambda order: not needs_us(order), orders[at : at + size]))
            try:
                ended = self._run_batch(batch, deadline, needs_us(batch[0]), began)
            except OSError as error:
                if not lacks_room(error):
                    raise
                ended = self._out_of_room(None)
            if isinstance(ended, Death):
                return ended
            at, size = at + ended, 2 * ended or 1  # few, where each trial comes back to us
            if at == len(orders) or self.scratch.flags[STOP] or self.left_large_files:
                return None
            if ended and time.monotonic() > deadline:
                return None

    def check(self) -> None:
        """Raises SweepError if a trial has tried to leave its copy."""
        if path := self.workspace.followed_guard():
            snapshot = self.job.snapshot
            raise SweepError(explain_absence(path, snapshot.withheld[path], snapshot.spec_folder))

    def signal(self, number: int) -> None:
        if template := self.template:
            template.signal(number)

    def close(self) -> None:
        self._end_template()
        self.workspace.close()
        os.close(self.output)

    def _run_batch(
        self, batch: list[tuple[Any, ...]], deadline: float, collect: bool, began: float
    ) -> int | Death:
        """Returns how many have ended."""
        if not (self.template and self.template.is_idle()):
            self._start_template()
        assert self.template
        flags = self.scratch.flags
        flags[TOUCHED:FLAGS] = bytes(FLAGS - TOUCHED)
        self.left_large_files = False
        order = Order(*batch[0])
        left, problems = self._prepare_copy(order) if collect else (None, [])
        flags[WILL_RESTORE] = bool(left and left.generation == self.job.generation)
        self.template.send_bytes(pickle.dumps((batch, deadline, collect)))
        kind, *answer = self._receive()
        if kind == "ended":
            return answer[0]
        if kind == "interrupted":
            self._wait_for_exit()
            return self._died(-answer[0])
        if kind != "returned":
            return self._died(answer[0] if kind == "died" else 0)

        count, fields, goes_on, held, self.raised = answer
        outcome = Outcome(*fields)
        if not goes_on and (code := self._wait_for_exit()):
            if self._cause(code).cause != "crash":
                return self._died(code)
            problems.append(f"as it exited, {self._cause(code).detail}")
        files, is_full = Files(self.scratch, outcome.files), self._is_full()
        text = self._clear_up(files, outcome.status, left is not None, goes_on, held)
        failed = outcome.status == "failed"
        if is_full or flags[NO_ROOM] or (failed and lacks_room(f"{outcome.error}{text[-2000:]}")):
            return self._out_of_room(files)
        if left and failed and self._blames_checkpoint(left):
            files.discard()
            (self.scratch.inbox / order.trial).unlink()  # the driver's stays for now
            self._observe(Observation(RESTARTED, order.trial))
            return 0

        outcome = outcome._replace(tables=calling.finished_tables(outcome.tables, problems))
        if problems := [*filter(None, [outcome.error]), *problems, *files.problems]:
            outcome = outcome._replace(error=storable(self.mask("\n".join(problems))))
        if not self.job.reuse:
            self._observe(Observation(SPENT, "trial", time.perf_counter() - began))
        self.left_large_files = any(isinstance(blob, Path) for blob in files.blobs.values())
        private = files.holding(self.secrets)
        self.scratch.send(
            ENDED, *outcome._replace(files=files.blobs, printed=text, private=private)
        )
        return count + 1

    def _prepare_copy(self, order: Order) -> tuple[checkpoints.Folder | None, list[str]]:
        """Move it to the trial's address, with its files. Returns their state, and notes."""
        addresses, source = self.workspace.addresses, self.scratch.inbox / order.trial
        left = checkpoints.folder_of(source)
        if not self.job.snapshot.entries:
            return left, []
        if not left:
            if addresses.real == self.imported_at:  # which the trial would keep if it paused
                addresses.move(aliases=[self.imported_at])
            return None, []
        found = addresses.move(left.address, [self.imported_at, *left.named])
        checkpoints.put_back(source, addresses.real, self.job.snapshot.layout)
        return left, [] if found or left.address not in left.named else [MOVED.format(left.address)]

    def _blames_checkpoint(self, left: checkpoints.Folder) -> bool:
        """Of a failed trial: its checkpoint did not load, or is of other code and gave no step."""
        flags = self.scratch.flags
        is_older = left.generation != self.job.generation
        return bool(flags[UNLOADABLE] or (is_older and not flags[STEPPED]))

    def _is_full(self) -> bool:
        """Then a write may have been cut short, even if the trial did not notice."""
        status = os.statvfs(self.processes.home)
        return (
            status.f_bavail * status.f_frsize < LEAST_ROOM or status.f_favail < 8 < status.f_files
        )

    def _out_of_room(self, files: Files | None) -> Death:
        if files:
            files.discard()
        self._end_template()
        self._clear_up(None, None, resumed=True)
        place = f"in {self.processes.home.parent} or where the trial writes"
        return Death("disk", f"{os.uname().nodename} ran out of room, {place}")

    def _receive(self) -> tuple[Any, ...]:
        assert self.template
        activity = self.workspace.activity
        while (message := self.template.receive(LISTEN_SECONDS if activity else None)) is None:
            if activity and activity.has_news():
                self.scratch.flags[TOUCHED] = True  # since a reused process will now miss that
                activity.listen()
        if message[0] == "died" and self.scratch.exit_code.exists():  # the fork, not the template
            return "died", int(self.scratch.exit_code.read_text() or -signal.SIGKILL)
        return message

    def _wait_for_exit(self) -> int:
        message = self._receive()
        if message[0] == "exited":
            return 0
        self._end_template()
        return message[1]

    def _clear_up(
        self,
        files: Files | None,
        status: str | None,
        resumed: bool = False,
        goes_on: bool = False,
        held: Collection[str] = (),
    ) -> str:
        """After a trial, collect its files and leave nothing of it. Returns what it printed."""
        flags, workspace, addresses = self.scratch.flags, self.workspace, self.workspace.addresses
        if self.template and flags[HAS_CHILDREN] and not goes_on:
            self.processes.end_strays(self.template)
        keeps_address = flags[RESUMABLE] and status not in ("ok", "diverged")
        keeps_address = keeps_address and bool(self.job.snapshot.entries)
        if keeps_address and (flags[NAMES_ALIAS] or addresses.real == self.imported_at):
            self._end_template()
        used = workspace.collect(files, held if self.template else ())
        if not goes_on and not used.changed.isdisjoint(self.held):
            self._end_template()
        if keeps_address or (resumed and self.job.snapshot.entries):
            addresses.move(aliases=[self.imported_at] if self.template else [])
        self._report_reads(used.read)
        return self.mask(printed.take(self.output, self.scratch.printed))

    def _died(self, code: int) -> Death:
        if self._is_full() or self.scratch.flags[NO_ROOM]:
            return self._out_of_room(None)
        death = self._cause(code)
        self._end_template()
        files = Files(self.scratch) if death.cause in ("timeout", "crash") else None
        text = self._clear_up(files, None, resumed=True)
        if not files:
            return death._replace(printed=text)
        return death._replace(printed=text, files=files.blobs, private=files.holding(self.secrets))

    def _cause(self, code: int) -> Death:
        stack = self.mask(in_users_terms(clock.recorded_stack(self.scratch.stacks)))
        if code == -signal.SIGALRM and self.job.timeout:
            return Death("timeout", f"still running after {self.job.timeout:g} s", stack)
        if code == -signal.SIGKILL and _memory_kills() > self.memory_kills:
            return Death("memory", "the system killed it for want of memory")
        if -code in FROM_OUTSIDE:
            return Death("signal", f"it was ended by {signal.Signals(-code).name}")
        how = f"crashed ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"
        return Death("crash", f"its process {how}", stack)

    def _start_template(self) -> None:
        job, workspace = self.job, self.workspace
        for _ in range(START_TRIES):
            self._end_template()
            workspace.addresses.drop_aliases()
            workspace.keep_nothing()
            self._report_reads(workspace.collect(None).read)
            self.scratch.exit_code.unlink(missing_ok=True)
            position.post(self.scratch, None)  # a trial that died has left its own
            self.memory_kills, self.imported_at = _memory_kills(), workspace.addresses.real
            self.template = self.processes.start_template()
            layout, scratch = job.snapshot.layout, str(self.scratch.path)
            secrets = [*job.variables], [*job.env_files]
            description = Description(
                scratch, self.imported_at, layout, *secrets, self.began, job.generation, job.goal
            )
            self.template.send((job._replace(snapshot=Snapshot(layout)), description))
            kind, *answer = self._receive()
            if kind == "ready":
                self._settle(*answer)
                return
            self.check()
            if kind == "refused":
                break
        self._end_template()
        raise SweepError(answer[0] if kind == "refused" else self._cause(answer[0]).detail)

    def _settle(self, obstacle: str | None, held: Collection[str]) -> None:
        """Decide whether the template forks, now that it has imported the user's module."""
        assert self.template
        job, workspace = self.job, self.workspace
        made = workspace.differences()
        written = [path for path, entry in made.found.items() if entry.kind != FOLDER]
        if changed := [*written, *made.missing]:
            obstacle = f"importing changes {os.path.relpath(changed[0], job.snapshot.layout.home)}"
        self.forks, self.held = not (obstacle or job.reuse or job.replaying), held
        if self.forks or job.reuse:
            workspace.keep(made)
        if obstacle and not job.reuse:
            self._observe(Observation(NEW_INTERPRETER, obstacle))
        printed.take(self.output, self.scratch.printed)
        activity = workspace.activity
        inotify = activity.inotify if job.reuse and activity and activity.complete else None
        self.template.send((self.forks, inotify is not None))
        if inotify is not None:
            send_handle(self.template.connection, inotify.fileno(), self.template.pid)

    def _end_template(self) -> None:
        if self.template:
            template, self.template = self.template, None
            self.processes.end_template(template)

    def _report_reads(self, read: set[str] | None) -> None:
        """None: some may have been missed."""
        new = ({""} if read is None else read) - self.reported
        if new:
            self.reported |= new
            self._observe(*(Observation(SCANNED, path) for path in sorted(new)))

    def _observe(self, *observations: Observation) -> None:
        self.scratch.send(OBSERVED, list(observations))


def _memory_kills() -> int:
    """How many processes Linux has killed for memory since it started."""
    counts = Path("/proc/vmstat")
    found = re.search(r"oom_kill (\d+)", counts.read_text()) if counts.exists() else None
    return int(found[1]) if found else 0
