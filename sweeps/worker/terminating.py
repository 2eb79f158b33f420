"""Lets a trial that takes checkpoints reach its next one when it is told to terminate.

A scheduler may send SIGTERM to every process of a job, and not to the driver alone.
"""

import os
import signal
from contextlib import suppress
from functools import partial

from sweeps import protocol
from sweeps.worker.scratch import RESUMABLE, STOP, Scratch

SIGNALS = (signal.SIGTERM, signal.SIGHUP)


def grant(scratch: Scratch) -> None:
    """A handler of the user's own stays."""
    for number in SIGNALS:
        if signal.getsignal(number) == signal.SIG_DFL:
            with suppress(ValueError):  # not in the main thread
                signal.signal(number, partial(_stop_soon, scratch))


def withdraw() -> None:
    """In a process that the trial has forked: a pool ends its workers with SIGTERM."""
    for number in SIGNALS:
        if getattr(signal.getsignal(number), "func", None) is _stop_soon:
            signal.signal(number, signal.SIG_DFL)


def _stop_soon(scratch: Scratch, number: int, _: object) -> None:
    if protocol.running and scratch.flags[RESUMABLE]:
        scratch.flags[STOP] = True
    else:  # the trial is over
        withdraw()
        os.kill(os.getpid(), number)
