"""Large arguments, as one file on each node that all of its workers map into memory.

Each trial unpickles its own view. Arrays are copied on write, so no trial can change another's.
Large `bytes` cannot lie in a map, so each template reads them once, for all of its forks.
"""

import fcntl
import io
import mmap
import os
import pickle
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

LARGE = 2**16  # bytes objects below this stay in the pickle
ALIGNMENT = 64


class Packed(NamedTuple):
    """On its way from the driver. Ray shares arrays between actors, so the parts are arrays."""

    name: str  # of its file, which no other run shares
    header: bytes
    buffers: list[Any]  # of arrays and tables
    texts: list[Any]  # of bytes objects


class Placed(NamedTuple):
    """In a file. Each part is its start and its end."""

    path: Path
    header: bytes
    buffers: list[tuple[int, int]]
    texts: list[tuple[int, int]]


def pack(value: Any) -> Packed:
    import numpy as np

    buffers: list[pickle.PickleBuffer] = []
    texts: list[bytes] = []

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, thing: Any) -> int | None:
            if type(thing) is not bytes or len(thing) < LARGE:
                return None
            texts.append(thing)
            return len(texts) - 1

    Pickler(header := io.BytesIO(), 5, buffer_callback=buffers.append).dump(value)
    return Packed(
        os.urandom(8).hex(),
        header.getvalue(),
        [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers],
        [np.frombuffer(text, np.uint8) for text in texts],
    )


def place(packed: Packed, path: Path) -> Placed:
    """Write the file, unless another worker has."""
    parts, spans, end = [*packed.buffers, *packed.texts], [], 0
    for part in parts:
        start = (end // ALIGNMENT + 1) * ALIGNMENT
        spans.append((start, end := start + len(part)))
    with os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        if os.fstat(file.fileno()).st_size <= end:
            for part, (start, _) in zip(parts, spans, strict=True):
                file.seek(start)
                file.write(part)
            file.seek(end)
            file.write(b"\0")
    count = len(packed.buffers)
    return Placed(path, packed.header, spans[:count], spans[count:])


class Attachment:
    """One of them, open in the process that runs trials."""

    def __init__(self, placed: Placed) -> None:
        self.placed = placed
        self.descriptor = os.open(placed.path, os.O_RDONLY)
        with self._map() as memory:
            self.texts = [memory[start:end] for start, end in placed.texts]

    def load(self) -> Any:
        buffers = []
        if self.placed.buffers:
            view = memoryview(self._map())
            buffers = [view[start:end] for start, end in self.placed.buffers]
        texts = self.texts

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, number: int) -> bytes:
                return texts[number]

        return Unpickler(io.BytesIO(self.placed.header), buffers=buffers).load()

    def _map(self) -> mmap.mmap:
        return mmap.mmap(self.descriptor, 0, access=mmap.ACCESS_COPY)
