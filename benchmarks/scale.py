"""How many cores one driver can feed: its cost for each pack, with many sleeping actors."""

import os
import tempfile
import time
from collections.abc import Iterator

import psutil

import sweeps
from common import Row, print_table
from sweeps.compute import packs
from sweeps.engine.execution import Execution
from sweeps.results.loading import Run

ACTOR_BYTES = 200e6
WAVES = 70  # one-second trials for each actor: enough to outlast their start on two cores


def nap() -> dict[str, float]:
    began = time.time()
    time.sleep(1)
    return {"began": began, "worker": os.getpgrp()}


def rows() -> Iterator[Row]:
    actors = int(min(psutil.virtual_memory().available * 0.8 / ACTOR_BYTES, 64))
    samples, ended = [], Execution.ended

    def sampled(*arguments: object) -> None:
        samples.append((time.time(), time.process_time()))  # all threads, Ray's included
        ended(*arguments)

    Execution.ended = sampled
    with tempfile.TemporaryDirectory() as folder:
        trials = sweeps.run({"experiment": nap, "repeats": actors * WAVES}, folder, workers=actors)
        assert Run(folder).manifest.runs[-1]["packs"] >= len(trials)  # one trial in each
    # From when the last actor joined until the work began to run out.
    start, end = trials.groupby("worker")["began"].min().max() + 1, trials["began"].max() - 1
    assert end - start > 10, "the actors took too long to start; raise WAVES"
    inside = (trials["began"] + trials["seconds"]).clip(start, end) - trials["began"].clip(
        start, end
    )
    workers = trials["worker"].nunique()
    yield Row(
        f"{workers} actors with one-second trials: busy",
        f"{inside.sum() / (end - start) / workers:.1%}",
        target="90%",
    )
    spent = [cpu for moment, cpu in samples if start <= moment <= end]
    cost = (spent[-1] - spent[0]) / (len(spent) - 1)
    yield Row("the driver's CPU time for a pack, storing included", f"{cost * 1e3:.2f} ms")
    # A pack lasts at least DRIVER_SECONDS for each worker, and holds whole one-second trials.
    load = max(cost * n / max(int(n * packs.DRIVER_SECONDS / 1.001), 1) for n in range(1, 2001))
    yield Row("so its greatest load with up to 2,000 cores (an estimate)", f"{load:.0%} of a core")


if __name__ == "__main__":
    print_table("One driver, many actors", rows())
