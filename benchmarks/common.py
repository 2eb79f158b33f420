"""Clocks and the table that every benchmark prints."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple


class Row(NamedTuple):
    work: str
    ours: str
    peer: str = ""
    ratio: str = ""
    target: str = ""


def one_core() -> None:
    """Call before importing a peer, so that its threads share the one core that we use."""
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def cpu_seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """The least CPU time of a few calls, after one call to warm up."""
    work()
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def process_seconds(*arguments: object, **environment: str) -> float:
    """Wall time of a new Python process, as in `process_seconds("-m", "sweeps", "--help")`."""
    start = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True, env=os.environ | environment)
    return time.perf_counter() - start


def print_table(title: str, rows: Iterable[Row]) -> None:
    print(f"\n### {title}\n\n| {' | '.join(Row._fields)} |\n{'|---' * len(Row._fields)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
