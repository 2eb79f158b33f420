"""The folder through which a supervisor, its trials and their own processes talk."""

import errno
import mmap
import os
import pickle
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# Events, which reach the driver in the order they were written. Plain tuples pickle fastest.
STEP = 0  # trial, step, whether this is its first row, metrics
SAVED = 1  # trial, step, the name of a secret in the checkpoint or None, the checkpoint as a blob
ENDED = 2  # the fields of an Outcome
OBSERVED = 3  # a list of `Observation`s
LEFT = 4  # the files of a trial that died; the pool makes this one from a Report

# Flags, a byte each.
STOP = 0  # the run is ending
TOUCHED = 1  # the supervisor has taken in news of the trial's files
RELAYING = 2  # what a command printed has left its pipe, but is not in the file yet
RESUMABLE = 3  # the running trial would save a checkpoint at its next step
SAVING = 4  # it is saving one now
NAMES_ALIAS = 5  # its checkpoint holds the template's path; see `addresses`
SCRIPT_LOGS = 6  # a command's script calls `log` or `restore`
HAS_CHILDREN = 7  # it has started a process
UNLOADABLE = 8  # its checkpoint could not be loaded
STEPPED = 9  # it has logged a step
NO_ROOM = 10  # a write has failed for want of room
WILL_RESTORE = 11  # it has a checkpoint of the same code, and has not asked for it yet
FLAGS = 12
NOTICE = 16  # where the same memory says which trial is running; see `position`
SHARED_BYTES = 256

INLINE_BYTES = 2**18  # larger files travel in chunks
_LENGTH = struct.Struct("Q")

Blob = bytes | Path  # a small file's content, or a large one's place


class Scratch:
    """Events go to a file and not a pipe, so that a trial never waits for the driver."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.events = path / "events"
        self.printed = path / "printed"
        self.stacks = path / "stacks"  # where a trial was when it crashed or timed out
        self.exit_code = path / "exit"  # of a trial's process that has died
        self.entries = path / "entries"  # the snapshot's, for a checkpoint to compare with
        self.inbox = path / "inbox"  # checkpoints to resume from, by trial
        self.outbox = path / "outbox"  # large files that the driver has yet to take
        self.descriptor = os.open(self.events, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        self.ledger = os.open(path / "ledger", os.O_RDWR | os.O_CREAT)  # see `position`
        with (path / "flags").open("a+b") as file:
            if not file.tell():  # written, since a hole would need room when it is first set
                file.write(bytes(SHARED_BYTES))
                file.flush()
            self.flags = mmap.mmap(file.fileno(), SHARED_BYTES)
        for folder in (self.inbox, self.outbox):
            folder.mkdir(exist_ok=True)

    def close(self) -> None:
        os.close(self.descriptor)
        os.close(self.ledger)
        self.flags.close()

    def send(self, *event: Any) -> None:
        content = pickle.dumps(event, 5)
        frame = _LENGTH.pack(len(content)) + content
        try:
            while frame:  # the system writes at most 2 GB at once
                frame = frame[os.write(self.descriptor, frame) :]
        except OSError as error:
            self.flags[NO_ROOM] |= lacks_room(error)
            written = _LENGTH.size + len(content) - len(frame)  # half an event would spoil the next
            os.ftruncate(self.descriptor, os.fstat(self.descriptor).st_size - written)
            raise

    def write_ledger(self, content: bytes, start: int) -> int:
        """Returns where it ends."""
        end = start + len(content)
        try:
            while content:
                content = content[os.pwrite(self.ledger, content, end - len(content)) :]
        except OSError as error:
            self.flags[NO_ROOM] |= lacks_room(error)
            raise
        return end

    def outgoing(self) -> Path:
        return self.outbox / os.urandom(8).hex()


def lacks_room(error: BaseException | str | None) -> bool:
    """Whether an error, or a program's message, tells of a full disk."""
    return any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT))


def blob(path: Path) -> Blob:
    """Of a file in the outbox."""
    if path.stat().st_size > INLINE_BYTES:
        return path
    content = path.read_bytes()
    path.unlink()
    return content


def decode(stream: bytearray) -> Iterator[tuple[Any, ...]]:
    """Take the whole events off the front of `stream`."""
    start, size = 0, len(stream)
    while start + 8 <= size and (end := start + 8 + _LENGTH.unpack_from(stream, start)[0]) <= size:
        yield pickle.loads(stream[start + 8 : end])
        start = end
    del stream[:start]
