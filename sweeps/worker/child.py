"""The process that a supervisor starts. It imports the user's code once, and forks to run trials.

Where forking is unsafe it runs them itself, and ends when it is spent.
"""

import os
import pickle
import signal
import sys
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn

import numpy.random  # noqa: F401 (before the job arrives, and for seeding)
import psutil

from sweeps.errors import SweepError
from sweeps.worker import calling, clock, commands, printed
from sweeps.worker.alarms import FROM_OUTSIDE
from sweeps.worker.runner import Runner
from sweeps.worker.sandbox import Sandbox


def main(socket: int) -> NoReturn:
    connection = Connection(socket)
    os.set_inheritable(connection.fileno(), False)
    with suppress(EOFError, ConnectionError):  # the supervisor has gone
        _serve(connection)
    os._exit(0)


def _serve(connection: Connection) -> None:
    job, description = connection.recv()
    sandbox = Sandbox(*description)
    scratch = sandbox.scratch
    output = os.open(scratch.printed, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_TRUNC)
    os.dup2(output, 1)
    os.dup2(output, 2)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    clock.record_stacks(scratch.stacks)
    try:
        runner = Runner(job, sandbox)
    except BaseException as error:
        printed.flush()
        cause = str(error) if isinstance(error, SweepError) else calling.describe(error)
        cause = f"{cause}\n{printed.excerpt(scratch.printed, 2000)}".strip()
        connection.send(("refused", sandbox.mask(cause)))
        return
    for number in FROM_OUTSIDE - {signal.SIGKILL}:
        signal.signal(number, lambda *_: None)
    connection.send(("ready", None))

    while can_fork():
        scratch.farewell.unlink(missing_ok=True)
        printed.flush()
        if not (fork := os.fork()):
            _run_packs(runner, connection, forked=True)
        code = os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1])
        if code or not scratch.farewell.exists():
            connection.send(("died", code))
            return
        for name in pickle.loads(scratch.farewell.read_bytes()):  # so that no fork need again
            with suppress(Exception):
                import_module(name)
    _run_packs(runner, connection, forked=False)


def _run_packs(runner: Runner, connection: Connection, forked: bool) -> NoReturn:
    assert runner.isolation
    me = os.getpid()
    try:
        runner.begin(forked)
        while not runner.spent:
            orders, deadline = connection.recv()
            number = runner.run(pickle.loads(orders), deadline)
            if os.getpid() != me:  # a trial forked, and its copy returned
                os._exit(0)
            if runner.spent:
                commands.end_processes(psutil.Process().children(recursive=True))
            connection.send(("done", number, forked or not runner.spent))
        runner.scratch.farewell.write_bytes(pickle.dumps(runner.isolation.imported))
    except Exception as error:
        print(calling.describe(error), file=sys.stderr)
    finally:
        os._exit(0)


def can_fork() -> bool:
    """Not on macOS, and not once threads run, such as CUDA's, JAX's or OpenMP's."""
    if sys.platform != "linux":
        return False
    names = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
    return sum(not name.startswith("jemalloc") for name in names) == 1
