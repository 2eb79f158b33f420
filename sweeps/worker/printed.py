"""What a trial prints. Descriptors 1 and 2 both append to one file."""

import fcntl
import os
import sys
import termios
import time
from pathlib import Path

from sweeps.worker import descriptors
from sweeps.worker.scratch import RELAYING, Scratch

KEPT_BYTES = 2**23  # of more than this, the start and the end are kept
GAP = "[... left out ...]\n"
RELAY_SECONDS = 2.0  # the script's pipe may be another, which nobody reads


def capture(path: Path) -> None:
    """Send all that this process and its children print to that file."""
    output = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]


def take(descriptor: int, path: Path) -> str:
    """Empty the file, which is open as `descriptor`, and return what it held."""
    if not os.lseek(descriptor, 0, os.SEEK_END):
        return ""
    text = excerpt(path)
    os.ftruncate(descriptor, 0)
    return text


def wait_until_written(scratch: Scratch) -> None:
    """A command's script prints into a pipe, from which the worker writes the file."""
    descriptors.flush([sys.stdout, sys.stderr])
    deadline = time.monotonic() + RELAY_SECONDS
    while (_is_in_pipe() or scratch.flags[RELAYING]) and time.monotonic() < deadline:
        time.sleep(0.001)


def _is_in_pipe() -> bool:
    return Path("/dev/fd/1").is_fifo() and any(fcntl.ioctl(1, termios.FIONREAD, bytes(4)))


def excerpt(path: Path, most: int = KEPT_BYTES) -> str:
    """Cut between lines where there are any, so that no secret is cut in two."""
    with path.open("rb") as file:
        if (size := os.fstat(file.fileno()).st_size) <= most:
            return file.read(most).decode(errors="backslashreplace")
        start = file.read(most // 2)
        file.seek(size - most // 2)
        end = file.read(most // 2)
    start, end = start[: start.rfind(b"\n") + 1] or start, end.partition(b"\n")[2] or end
    return (start + GAP.encode() + end).decode(errors="backslashreplace")


def replace(path: Path, text: str) -> None:
    """In place, since the writers keep their descriptors."""
    path.write_bytes(text.encode())
