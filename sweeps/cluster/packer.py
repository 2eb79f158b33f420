"""A script for the head, which packs small result files so that one request can fetch them.

It is shipped beside a list of their names, and imports nothing of ours, so any head can run it.
The archive lies in Ray's log folder until the job is stopped.
"""

import json
import signal
import sys
import tarfile
import time
from contextlib import suppress
from pathlib import Path

NAMES = "names.json"
READY = "Packed."
SMALL_BYTES = 2**20  # a larger file is worth a request of its own
MAX_BYTES = 2**30  # since the archive takes room on the head
KEEP_SECONDS = 3600  # in case nobody stops the job


def pack(folder: Path, names: list[str], archive: Path) -> None:
    with tarfile.open(archive, "w", format=tarfile.GNU_FORMAT) as tar:
        for name in names:
            with suppress(FileNotFoundError):  # a running sweep has replaced it
                entry = tarfile.TarInfo(name)
                entry.size = (folder / name).stat().st_size
                if entry.size <= SMALL_BYTES and tar.offset < MAX_BYTES:
                    with (folder / name).open("rb") as file:
                        tar.addfile(entry, file)


if __name__ == "__main__":
    logs = Path("/proc/self/fd/1").readlink().parent
    folder, archive = (logs / argument for argument in sys.argv[1:])
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        pack(folder, json.loads(Path(NAMES).read_text()), archive)
        print(READY)
        time.sleep(KEEP_SECONDS)
    finally:
        archive.unlink(missing_ok=True)
