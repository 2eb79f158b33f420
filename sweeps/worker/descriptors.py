"""The files that this process has open."""

import fcntl
import gc
import io
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

_BUFFERED = frozenset({io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom})


class Descriptor(NamedTuple):
    number: int
    status: os.stat_result
    writable: bool

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.status.st_mode)


def numbers() -> set[int]:
    return {each.number for each in descriptors()}


def descriptors(but: Iterable[int] = ()) -> Iterator[Descriptor]:
    for number in set(map(int, os.listdir("/dev/fd"))).difference(but):  # noqa: PTH208
        try:
            access = fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE
            yield Descriptor(number, os.fstat(number), access != os.O_RDONLY)
        except OSError:  # the listing's own
            continue


def buffered_files() -> list[Any]:
    """Python's, which may hold unwritten text; but for any that `gc.freeze` has set aside."""
    return [thing for thing in gc.get_objects() if type(thing) in _BUFFERED]


def flush(files: Iterable[Any]) -> None:
    for file in files:
        with suppress(AttributeError, OSError, ValueError):  # it is closed, or is None
            file.flush()
