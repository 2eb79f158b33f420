"""Keeps a second writer out of a results folder.

`flock` settles it on one machine, but a shared file system may lack it, or keep each machine's
locks to itself. So the holder also signs the lock file, and signs it again every few seconds.
"""

import fcntl
import json
import os
import secrets
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from sweeps.errors import SpecError, SweepError

LOCK = ".lock"
BEAT_SECONDS = 2.0
SILENT_BEATS = 5  # after these, a holder on another machine is taken for dead


class Lock:
    """A context manager. However its process ends, the next one can take the lock."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.path = folder, folder / LOCK
        self.released = threading.Event()
        self.heart = threading.Thread(target=self._beat, daemon=True)

    def __enter__(self) -> "Lock":
        self.descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT, 0o666)
        self.signature = {
            "token": secrets.token_hex(8),
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "born": psutil.Process().create_time(),
            "inode": os.fstat(self.descriptor).st_ino,  # a copy of the folder is not locked
        }
        try:
            if self._flocked() or self._holder_lives():
                raise SpecError(
                    f"{self.folder} is in use by another run; wait, or choose another --out"
                )
            os.ftruncate(self.descriptor, 0)
            self._sign(0)
        except BaseException:
            os.close(self.descriptor)
            raise
        self.heart.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.released.set()
        self.heart.join()
        with suppress(OSError):
            if self.held():  # the token stays, for a writer that this one took for dead
                os.ftruncate(self.descriptor, 0)
                os.pwrite(self.descriptor, b'{"token": "released"}', 0)
        os.close(self.descriptor)

    def held(self) -> bool:
        """False once another writer has taken this one for dead, as after a long suspension."""
        return self._holder().get("token") in (None, self.signature["token"])

    def require(self) -> None:
        if not self.held():
            raise SweepError(f"another run has taken over {self.folder}, so this one stops")

    def _flocked(self) -> bool:
        try:
            fcntl.flock(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:  # any other than this means that there is no flock here
            return isinstance(error, BlockingIOError)
        return False

    def _holder_lives(self) -> bool:
        holder = self._holder()
        if holder.get("inode") != self.signature["inode"]:
            return False
        if holder["host"] == self.signature["host"]:
            with suppress(psutil.Error):
                process = psutil.Process(holder["pid"])
                return process.create_time() == holder["born"] and process.status() != "zombie"
            return False
        # The machines' clocks may differ, so look for a change rather than at a time.
        for _ in range(4 * SILENT_BEATS):
            time.sleep(BEAT_SECONDS / 4)
            if (now := self._holder()) != holder:
                return "pid" in now
        return False

    def _holder(self) -> dict[str, Any]:
        try:
            return json.loads(self.path.read_bytes())
        except (FileNotFoundError, ValueError):
            return {}

    def _sign(self, beat: int) -> None:
        os.pwrite(self.descriptor, json.dumps(self.signature | {"beat": beat}).encode(), 0)
        os.fsync(self.descriptor)

    def _beat(self) -> None:
        beat = 0
        while not self.released.wait(BEAT_SECONDS):
            beat += 1
            with suppress(OSError):  # the next commit reports a failing disk
                if self.held():
                    self._sign(beat)
