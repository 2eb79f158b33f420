"""A Python that has imported our modules and none of the user's, and forks each template.

It outlasts them, so the next sweep, and the next trial after a crash, need not start Python again.
It imports no library that the user's code could import with other variables set, not even NumPy;
only a built-in's modules. Where forking is unsafe it becomes the template itself.
"""

from sweeps.worker import exiting  # noqa: F401, I001 (first, for the order of `atexit` handlers)

import os
import signal
import sys
from contextlib import suppress
from importlib import import_module, invalidate_caches
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from typing import NoReturn

from sweeps.worker import forking, template
from sweeps.worker.serving import FROM_OUTSIDE


def main() -> NoReturn:
    """For each socket that it is sent, answers with a template's process id, then its exit code."""
    descriptor, mode, *modules = sys.argv[1:]
    control = Connection(int(descriptor))
    os.set_inheritable(control.fileno(), False)
    for name in modules:
        with suppress(Exception):  # the template imports it again, and says what is wrong
            import_module(name)
    if "numba" in sys.modules:
        _start_numba()
    forks = mode == "fork" and sys.platform == "linux" and not forking.has_threads()
    while True:
        try:
            socket = recv_handle(control)
            if not forks:
                control.send(os.getpid())
            elif _fork_and_wait(control, socket):
                continue
        except (EOFError, ConnectionError):  # the supervisor has gone
            os._exit(0)
        _use_default_signals()
        template.main(socket)


def _start_numba() -> None:
    """What the first call of compiled code would otherwise do in every template."""
    import numpy.ma  # noqa: F401
    from numba.core.registry import cpu_target
    from numba.core.runtime import rtsys

    rtsys.initialize(cpu_target.target_context)


def _fork_and_wait(control: Connection, socket: int) -> bool:
    """Returns False in the fork, and True here once that has ended."""
    invalidate_caches()  # files have come and gone since the last one
    # A signal to every process is for the trial to answer. Blocked here, it ends nothing early.
    signal.pthread_sigmask(signal.SIG_BLOCK, FROM_OUTSIDE)
    if not (pid := forking.fork()):
        os.setpgid(0, 0)
        control.close()
        return False
    os.close(socket)
    with suppress(ProcessLookupError):
        os.setpgid(pid, pid)  # as it does itself, but before anyone can signal that group
    control.send(pid)
    control.send(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    return True


def _use_default_signals() -> None:
    """As at a terminal, whatever Ray or `nohup` has passed down."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
