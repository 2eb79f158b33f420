"""Starts and ends a supervisor's child process, with all that it has started in turn."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from pathlib import Path
from typing import Any

from sweeps.code.importing import expanded
from sweeps.worker.job import Job

THREADED = ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMBA", "NUMEXPR", "RAYON")
_START = f"""
import sys
sys.path.append({str(Path(__file__).parents[2])!r})
from sweeps.worker.launcher import main
main()
"""


def environment(job: Job) -> dict[str, str]:
    """The child's variables. In the spec's, ${NAME} stands for the worker's own."""
    base = dict(job.environ or os.environ)
    limits = [*(f"{library}_NUM_THREADS" for library in THREADED), "VECLIB_MAXIMUM_THREADS"]
    ours = dict.fromkeys(limits, str(job.threads)) | {"PYTHONHASHSEED": "0"}
    ours["PYTHONUNBUFFERED"] = "1"  # or a script's lines would come late, and a crash lose them
    python_folder = str(Path(sys.executable).parent)
    if python_folder not in os.get_exec_path(base):  # so that a command's `python` is ours
        base["PATH"] = os.pathsep.join([python_folder, *os.get_exec_path(base)])
    given = expanded(job.variables, base)
    assigned = {k: v for k, v in os.environ.items() if job.gpus and k.endswith("_VISIBLE_DEVICES")}
    return base | ours | given | assigned


class Launcher:
    """The process that forks children, one at a time; see `launcher`."""

    def __init__(self, environment: dict[str, str], modules: tuple[str, ...]) -> None:
        self.started_with = environment, modules
        ours, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, str(theirs.fileno()), *modules],
                stdin=subprocess.DEVNULL,
                env=environment,
                pass_fds=[theirs.fileno()],
                process_group=0,
            )
        self.control = Connection(ours.detach())

    def launch(self, descriptor: int) -> int:
        """Returns the child's process id, or its own if it has died."""
        with suppress(EOFError, ConnectionError):
            send_handle(self.control, descriptor, self.process.pid)
            return self.control.recv()
        return self.process.pid

    def wait(self) -> int:
        """The child's exit code, or its own if it was the child or has died."""
        with suppress(EOFError, ConnectionError):
            return self.control.recv()
        return self.process.wait()

    def end(self) -> None:
        self.process.kill()
        self.process.wait()
        self.control.close()


class ChildProcess:
    """It leads a process group, which a terminal's Ctrl-C does not reach."""

    def __init__(self, launcher: Launcher) -> None:
        self.launcher = launcher
        self.code: int | None = None
        ours, theirs = socket.socketpair()
        with theirs:
            self.group = launcher.launch(theirs.fileno())
        self.connection = Connection(ours.detach())

    def is_idle(self) -> bool:
        """Between packs, anything that it says is news of a death."""
        return not (self.launcher.control.poll() or self.connection.poll())

    def send(self, message: Any) -> None:
        with suppress(ConnectionError):  # `receive` tells why
            self.connection.send(message)

    def receive(self, seconds: float | None) -> tuple[Any, ...] | None:
        """Its next message; ("died", exit code) if it has none and never will."""
        with suppress(EOFError, ConnectionError):
            if self.connection.poll(seconds):
                return self.connection.recv()
            if not self.launcher.control.poll():  # its fork may hold the connection open
                return None
        return "died", self._wait()

    def signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):  # the latter on macOS, for zombies
            os.killpg(self.group, number)

    def end(self) -> None:
        self.signal(signal.SIGKILL)
        self._wait()
        self.connection.close()

    def _wait(self) -> int:
        if self.code is None:
            self.code = self.launcher.wait()
        return self.code


class Guardian:
    """A shell that ends the child's group and deletes a folder when this process has gone.

    It is nobody's child, since Ray kills an actor's children before they could act.
    """

    SCRIPT = """trap '' INT TERM HUP; exec 3<&0
    (
        group=; while read -r line; do group=$line; done <&3
        [ -z "$group" ] || kill -9 "-$group"
        rm -rf "$0"
    ) &"""

    def __init__(self, folder: Path) -> None:
        reader, self.writer = os.pipe()
        quiet: dict[str, Any] = dict.fromkeys(["stdout", "stderr"], subprocess.DEVNULL)
        command = ["/bin/sh", "-c", self.SCRIPT, str(folder)]
        subprocess.run(command, stdin=reader, start_new_session=True, **quiet)
        os.close(reader)

    def watch(self, group: int | None) -> None:
        with suppress(BrokenPipeError):
            os.write(self.writer, f"{group or ''}\n".encode())
