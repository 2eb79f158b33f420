"""Starts and ends a supervisor's child process, with all that it has started in turn."""

import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from sweeps.worker.job import Job

THREADED = ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMBA", "NUMEXPR", "RAYON")
_START = f"""
import sys
sys.path.append({str(Path(__file__).parents[2])!r})
from sweeps.worker.child import main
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
    given = {
        name: re.sub(r"\$\{(\w+)\}", lambda found: base.get(found[1], found[0]), value)
        for name, value in job.variables.items()
    }
    assigned = {k: v for k, v in os.environ.items() if job.gpus and k.endswith("_VISIBLE_DEVICES")}
    return base | ours | given | assigned


class ChildProcess:
    """It leads a process group, which a terminal's Ctrl-C does not reach."""

    def __init__(self, environment: dict[str, str]) -> None:
        self.environment = environment
        ours, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                env=environment,
                pass_fds=[theirs.fileno()],
                process_group=0,
            )
        self.connection = Connection(ours.detach())
        self.group = self.process.pid

    def is_idle(self) -> bool:
        """Between packs, anything that it says is news of a death."""
        return self.process.poll() is None and not self.connection.poll()

    def send(self, message: Any) -> None:
        with suppress(ConnectionError):  # `receive` tells why
            self.connection.send(message)

    def receive(self, seconds: float | None) -> tuple[Any, ...] | None:
        """Its next message; ("died", exit code) if it has none and never will."""
        with suppress(EOFError, ConnectionError):
            if self.connection.poll(seconds):
                return self.connection.recv()
            if self.process.poll() is None:  # its fork may hold the connection open
                return None
        return "died", self.process.wait()

    def signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):  # the latter on macOS, for zombies
            os.killpg(self.group, number)

    def end(self) -> None:
        self.signal(signal.SIGKILL)
        self.process.wait()
        self.connection.close()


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
