"""Ends a trial's process as a script ends, without the time that it takes to free its memory.

Python first waits for the threads and runs the `atexit` handlers. Then it takes every module
apart, which costs half a second with PyTorch, and whose one lasting effect is to close open files.
Our handler is registered first and so runs last. If no file is still open for writing, it leaves
at once; otherwise Python goes on to the end.
"""

import atexit
import gc
import os
import sys
from collections.abc import Callable
from typing import NoReturn

from sweeps.worker.descriptors import buffered_files, descriptors, flush

_may_skip_teardown: dict[int, Callable[[], bool]] = {}  # by process, so not for a trial's forks


def leave(ours: set[int], finalizers: bool, last: Callable[[], None]) -> NoReturn:
    """ours: the worker's descriptors. finalizers: whether the user's code has a `__del__`.

    `last` is called after the user's handlers.
    """

    def finish() -> bool:
        last()
        flush([sys.stdout, sys.stderr])
        if finalizers or any(each.is_file and each.writable for each in descriptors(ours)):
            gc.unfreeze()  # or the modules' objects would never be finalized
            flush(buffered_files())  # Python may close a file before its buffer
            return False
        gc.collect()  # quick, since what the template holds is frozen
        return True

    _may_skip_teardown[os.getpid()] = finish
    sys.exit()


@atexit.register
def _after_all_other_handlers() -> None:
    if (finish := _may_skip_teardown.get(os.getpid())) and finish():
        os._exit(0)
