"""Ends a local Ray's processes and deletes its folder once the driver has gone, however it went.

Run as a script, it waits for its standard input to close. Ray's agents would otherwise outlive
a killed driver.
"""

import shutil
import sys
from contextlib import suppress

import psutil


def clean(folder: str) -> None:
    """The folder's name is random, and only the processes started for it carry it as an option."""
    found = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if any(word.startswith("--") and folder in word for word in process.cmdline()):
                found |= {process, *process.children(recursive=True)}
    for process in found:
        with suppress(psutil.Error):
            process.kill()
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    sys.stdin.read()
    clean(sys.argv[1])
