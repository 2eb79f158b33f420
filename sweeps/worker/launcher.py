"""A Python that has imported our modules and none of the user's, and forks a supervisor's children.

It outlasts them, so the next sweep, and the next trial after a crash, need not start Python again.
Where forking is unsafe it becomes the child itself.
"""

import os
import signal
import sys
from contextlib import suppress
from importlib import import_module, invalidate_caches
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from typing import NoReturn

from sweeps.worker import child
from sweeps.worker.alarms import FROM_OUTSIDE


def main() -> NoReturn:
    """For each socket that it is sent, answers with a child's process id and then its exit code."""
    descriptor, *modules = sys.argv[1:]
    control = Connection(int(descriptor))
    os.set_inheritable(control.fileno(), False)
    for name in modules:
        with suppress(Exception):  # the child imports it again, and says what is wrong
            import_module(name)
    if "numba" in sys.modules:
        _start_numba()
    with suppress(EOFError, ConnectionError):  # the supervisor has gone
        while True:
            _launch(control, recv_handle(control))
    os._exit(0)


def _start_numba() -> None:
    """What the first call of compiled code would otherwise do in every child."""
    import numpy.ma  # noqa: F401
    from numba.core.registry import cpu_target
    from numba.core.runtime import rtsys

    rtsys.initialize(cpu_target.target_context)


def _launch(control: Connection, socket: int) -> None:
    invalidate_caches()  # files have come and gone since the last child
    if not child.can_fork():
        control.send(os.getpid())
        child.main(socket)
    # A signal to every process is for the child to answer. Blocked here, it ends nothing early.
    signal.pthread_sigmask(signal.SIG_BLOCK, FROM_OUTSIDE)
    if not (pid := os.fork()):
        os.setpgid(0, 0)
        control.close()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, FROM_OUTSIDE)
        child.main(socket)
    os.close(socket)
    with suppress(ProcessLookupError):
        os.setpgid(pid, pid)  # as it does itself, but before anyone can signal that group
    control.send(pid)
    control.send(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
