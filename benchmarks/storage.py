"""The results folder alone, on one core: loading steps, wide commits, and copying small files."""

import shutil
import tempfile
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

import sweeps
from common import Row, cpu_seconds, one_core, print_table
from sweeps.storage import columns
from sweeps.storage.copying import Copier
from sweeps.storage.folder import Folder
from sweeps.storage.store import Store
from sweeps.values import digest

RANDOM = np.random.default_rng(0)
SERIAL = count()


def new_ids(how_many: int) -> list[str]:
    return [digest(str(next(SERIAL))) for _ in range(how_many)]


def steps(folder: Path) -> Row:
    """1,000 trials that log side by side, two steps each for every commit."""
    trials = np.repeat(new_ids(1000), 2)
    with Store.open(folder) as store:
        for first in range(1, 1000, 2):
            step = np.tile([first, first + 1], 1000)
            metrics = {name: RANDOM.random(len(step)) for name in ("loss", "accuracy")}
            with store.commit():
                store.add("progress", pa.table({"trial": trials, "step": step, **metrics}))
    ours = cpu_seconds(lambda: sweeps.load(folder, "progress"))
    path = folder / "progress.parquet"
    peer = cpu_seconds(lambda: pd.read_parquet(path).sort_values("trial", kind="stable"))
    return Row(
        "load a million logged steps, checked and sorted",
        f"{ours:.2f} s",
        f"{peer:.2f} s (pandas, unchecked)",
        f"{peer / ours:.1f}x",
        "under 1 s",
    )


def commit_seconds(folder: Path, metrics: int) -> float:
    values = {f"m{n:04}": RANDOM.random(20).tolist() for n in range(metrics)}
    with Store.open(folder) as store:

        def commit() -> None:
            with store.commit():
                store.add("trials", columns.from_cells({"trial": new_ids(20), **values}, {}))

        return cpu_seconds(commit)


def small_files(folder: Path) -> Row:
    with Store.open(folder / "source") as store, store.commit():
        for trial in new_ids(2500):
            store.add_files(trial, {"a.txt": bytes(200), "b.txt": bytes(200)})
    targets = (folder / str(n) for n in count())
    ours = cpu_seconds(lambda: Copier(Folder(next(targets))).update(Folder(store.path)), 1)
    peer = cpu_seconds(lambda: shutil.copytree(store.path, next(targets)), 1)
    return Row(
        "mirror 5,000 small files to a disk, flushed",
        f"{ours:.2f} s",
        f"{peer:.2f} s (copytree, not flushed)",
        f"{peer / ours:.1f}x",
    )


def rows(folder: Path) -> Iterator[Row]:
    yield steps(folder / "steps")
    narrow, wide = (commit_seconds(folder / str(metrics), metrics) for metrics in (300, 3000))
    growth = f"{wide * 1000:.0f} ms, {wide / narrow:.1f} times that of 300"
    yield Row("commit 20 trials of 3,000 metrics", growth, target="10 times")
    yield small_files(folder / "files")


if __name__ == "__main__":
    one_core()
    with tempfile.TemporaryDirectory() as scratch:
        print_table("Storage (CPU time)", rows(Path(scratch)))
