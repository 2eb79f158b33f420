"""Starts and ends a worker's processes, with all that its trials have started in turn."""

import fcntl
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.reduction import send_handle
from pathlib import Path
from typing import Any

import psutil

from sweeps.code.importing import expanded
from sweeps.worker.addresses import HELD
from sweeps.worker.job import Job

WORKER_VARIABLE = "SWEEPS_WORKER"  # marks every process of a worker's trials, even a daemon
STRAY_SECONDS = 1.0  # between asking a trial's leftover processes to end and killing them
CPU_VARIABLES = (
    *(f"{name}_NUM_THREADS" for name in ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMBA", "NUMEXPR")),
    "RAYON_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "POLARS_MAX_THREADS",
    "TF_NUM_INTRAOP_THREADS",
    "LOKY_MAX_CPU_COUNT",  # joblib's `n_jobs=-1`
    "PYTHON_CPU_COUNT",  # `os.cpu_count`, and so the size of Python's own pools
)
# A worker's place in a job of Slurm or MPI. A framework would take it for the trial's own rank.
_OF_A_TASK = re.compile(
    r"SLURM_(N?TASKS.*|NPROCS|PROCID|LOCALID|NODEID|GTIDS|TASK_PID|NNODES|JOB_NUM_NODES|STEP.*)"
    r"|PMIX?_.*|OMPI_COMM_WORLD_.*|LOCAL_RANK"
)
_START = f"""
import sys
sys.path.append({str(Path(__file__).parents[2])!r})
from sweeps.worker.launcher import main
main()
"""


def environment(job: Job) -> dict[str, str]:
    """The trials' variables. In the spec's, ${NAME} stands for the worker's own."""
    inherited = job.environ or os.environ
    base = {name: value for name, value in inherited.items() if not _OF_A_TASK.fullmatch(name)}
    ours = dict.fromkeys(CPU_VARIABLES, str(job.threads)) | {"PYTHONHASHSEED": "0"}
    ours["PYTHONUNBUFFERED"] = "1"  # or a script's lines would come late, and a crash lose them
    ours["GIT_OPTIONAL_LOCKS"] = "0"  # or `git status` would rewrite the user's index
    python_folder = str(Path(sys.executable).parent)
    if python_folder not in os.get_exec_path(base):  # so that a command's `python` is ours
        base["PATH"] = os.pathsep.join([python_folder, *os.get_exec_path(base)])
    given = expanded(job.variables, base)
    assigned = {k: v for k, v in os.environ.items() if job.gpus and k.endswith("_VISIBLE_DEVICES")}
    return base | ours | given | assigned


class Launcher:
    """The process that forks templates, one at a time; see `launcher`."""

    def __init__(self, variables: dict[str, str], modules: tuple[str, ...], attached: bool) -> None:
        """attached: it keeps our terminal, and becomes the template itself."""
        self.started_with, self.attached = (variables, modules, attached), attached
        ours, theirs = socket.socketpair()
        with theirs:
            arguments = [str(theirs.fileno()), "become" if attached else "fork", *modules]
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, *arguments],
                stdin=None if attached else subprocess.DEVNULL,
                env=variables,
                pass_fds=[theirs.fileno()],
                process_group=None if attached else 0,
            )
        self.control = Connection(ours.detach())

    def launch(self, descriptor: int) -> int:
        """Returns the template's process id, or its own if it has died."""
        with suppress(EOFError, ConnectionError):
            send_handle(self.control, descriptor, self.process.pid)
            return self.control.recv()
        return self.process.pid

    def wait(self) -> int:
        """The template's exit code, or its own if it was the template or has died."""
        with suppress(EOFError, ConnectionError):
            return self.control.recv()
        return self.process.wait()

    def end(self) -> None:
        self.process.kill()
        self.process.wait()
        self.control.close()


class Template:
    """Our end of a template. It leads a process group, which a terminal's Ctrl-C does not reach."""

    def __init__(self, launcher: Launcher) -> None:
        self.launcher = launcher
        self.code: int | None = None
        ours, theirs = socket.socketpair()
        with theirs:
            self.pid = launcher.launch(theirs.fileno())
        self.connection = Connection(ours.detach())

    def is_idle(self) -> bool:
        """Between trials, anything that it says is news of a death."""
        return not wait([self.launcher.control, self.connection], 0)

    def send(self, message: Any) -> None:
        with suppress(ConnectionError):  # `receive` tells why
            self.connection.send(message)

    def send_bytes(self, message: bytes) -> None:
        with suppress(ConnectionError):
            self.connection.send_bytes(message)

    def receive(self, seconds: float | None) -> tuple[Any, ...] | None:
        """Its next message; ("died", exit code) if it has none and never will."""
        if not (ready := wait([self.connection, self.launcher.control], seconds)):
            return None
        with suppress(EOFError, OSError):
            if self.connection in ready:  # a fork may hold it open after the template's death
                return self.connection.recv()
        return "died", self.wait()

    def signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):  # the latter on macOS, for zombies
            if not self.launcher.attached:
                os.killpg(self.pid, number)
            elif self.code is None:
                os.kill(self.pid, number)

    def wait(self) -> int:
        if self.code is None:
            self.code = self.launcher.wait()
        return self.code


class Processes:
    """A worker's processes, and its temporary folder `home`. None of them outlives this one."""

    # A shell that waits for this process to go. It is nobody's child, since Ray kills an actor's
    # children before they could act. It inherits the lock on `home`; see `addresses`.
    GUARDIAN = f"""trap '' INT TERM HUP; exec 3<&0
    (
        group=; while read -r line; do group=$line; done <&3
        [ -z "$group" ] || kill -9 "-$group"
        kill -9 $(grep -lsxzF "{WORKER_VARIABLE}=$0" /proc/[0-9]*/environ | cut -d/ -f3)
        while read -r path; do mv "$path" "$0"; done <"$0/{HELD}"
        chmod -R u+rwx "$0"; rm -rf "$0"
    ) &"""

    def __init__(self) -> None:
        self.home = Path(tempfile.mkdtemp(prefix="sweeps-worker-")).resolve()
        self._launcher: Launcher | None = None
        self.wanted: tuple[dict[str, str], tuple[str, ...], bool] = {}, (), False
        self.foreign: set[int] = set()  # processes that have been looked at, and are not ours
        lock = os.open(self.home, os.O_RDONLY)
        fcntl.flock(lock, fcntl.LOCK_EX)
        reader, self.guardian = os.pipe()
        quiet: dict[str, Any] = dict.fromkeys(["stdout", "stderr"], subprocess.DEVNULL)
        command = ["/bin/sh", "-c", self.GUARDIAN, str(self.home)]
        subprocess.run(command, stdin=reader, start_new_session=True, pass_fds=[lock], **quiet)
        os.close(reader)
        os.close(lock)

    def prepare_for(self, job: Job) -> dict[str, str]:
        """Returns the variables that its trials will have."""
        variables = environment(job) | {WORKER_VARIABLE: str(self.home)}
        self.wanted = variables, job.own_modules, job.replaying
        return variables

    def launcher(self) -> Launcher:
        old = self._launcher
        if old and old.started_with == self.wanted and old.process.poll() is None:
            return old
        if old:
            old.end()
        self._launcher = Launcher(*self.wanted)
        return self._launcher

    def start_template(self) -> Template:
        template = Template(self.launcher())
        self._tell_guardian("" if template.launcher.attached else template.pid)
        return template

    def end_template(self, template: Template) -> None:
        template.signal(signal.SIGKILL)
        template.wait()
        self.end_strays(template)
        template.connection.close()
        self._tell_guardian("")

    def end_strays(self, template: Template) -> None:
        """End what a trial has left running. Asked first, a process may clear up after itself."""
        deadline = time.monotonic() + STRAY_SECONDS
        asked: set[int] = set()
        while (strays := self._strays(template)) and time.monotonic() < deadline + STRAY_SECONDS:
            late = time.monotonic() > deadline
            for pid in strays if late else strays - asked:
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, signal.SIGKILL if late else signal.SIGTERM)
            asked |= strays
            time.sleep(0.002)

    def close(self) -> None:
        """The guardian does the rest."""
        if self._launcher:
            self._launcher.end()
        os.close(self.guardian)

    def _strays(self, template: Template) -> set[int]:
        pids = set(psutil.pids())
        self.foreign &= pids
        strays = set()
        for pid in pids - self.foreign - {template.pid, template.launcher.process.pid}:
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                if process.status() == psutil.STATUS_ZOMBIE:
                    continue
                marked = process.environ().get(WORKER_VARIABLE) == str(self.home)
                if marked or os.getpgid(pid) == template.pid:
                    strays.add(pid)
                    continue
            self.foreign.add(pid)
        return strays

    def _tell_guardian(self, group: int | str) -> None:
        with suppress(BrokenPipeError):
            os.write(self.guardian, f"{group}\n".encode())
