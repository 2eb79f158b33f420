"""What the engine costs for each trial and each step, beside Optuna, Ray Tune and joblib."""

import logging
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from unittest.mock import patch

import joblib
import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage

import sweeps
from common import Row, print_table
from sweeps.compute import limits, local
from sweeps.compute.keeping import keeper
from sweeps.results.loading import Run


def square(x: float) -> float:
    return x * x


def journal_study(path: Path) -> optuna.Study:
    storage = JournalStorage(JournalFileBackend(str(path)))
    return optuna.create_study(storage=storage, sampler=optuna.samplers.RandomSampler(0))


def optuna_rate(folder: Path, count: int = 2000) -> float:
    study, start = journal_study(folder / "trials.journal"), time.perf_counter()
    study.optimize(lambda trial: square(trial.suggest_float("x", -1, 1)), count)
    return count / (time.perf_counter() - start)


@contextmanager
def ray_for_tune() -> Iterator[None]:
    """Our Ray on loopback, with the agents that Tune needs and we leave out."""
    keeper.release()
    logging.disable(logging.WARNING)
    with patch.object(local, "NO_AGENTS", []), keeper.lend(limits.cores()), redirect_stdout(None):
        yield
    keeper.release()


def tune_rate(folder: Path, count: int = 150) -> float:
    with ray_for_tune():
        from ray import tune

        results = tune.Tuner(
            lambda config: {"value": config["x"] ** 2, "ended": time.time()},
            param_space={"x": tune.grid_search(list(range(count)))},
            tune_config=tune.TuneConfig(reuse_actors=True),
            run_config=tune.RunConfig(storage_path=str(folder), verbose=0),
        ).fit()
    times = [result.metrics["ended"] for result in results]
    return (count - 1) / (max(times) - min(times))


def joblib_rate(count: int = 200_000) -> float:
    with joblib.Parallel(-1) as parallel:
        parallel(joblib.delayed(square)(x) for x in range(100))
        start = time.perf_counter()
        parallel(joblib.delayed(square)(x) for x in range(count))
    return count / (time.perf_counter() - start)


def whole_run(folder: Path, count: int) -> tuple[float, float, float, int]:
    """The process's seconds, trials a second after start-up, the driver's peak MB, and files."""
    (folder / "square.py").write_text("def square(x): return x * x")
    (folder / "spec.yaml").write_text(
        f"experiment: square.py:square\ngrid: {{x: {{low: 1, high: {count}, step: 1}}}}"
    )
    peak = "print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)"
    code = (
        f"import atexit, resource, sweeps.cli; atexit.register(lambda: {peak}); sweeps.cli.main()"
    )
    command = [sys.executable, "-c", code, "run", "spec.yaml", "--out", str(count)]
    start = time.perf_counter()
    output = subprocess.run(command, cwd=folder, check=True, capture_output=True).stdout
    seconds, out = time.perf_counter() - start, folder / str(count)
    rate = count / Run(out).manifest.runs[-1]["seconds"]
    return seconds, rate, int(output.split()[-1]) / 1024, sum(p.is_file() for p in out.rglob("*"))


def grids(folder: Path) -> Iterator[Row]:
    small, large = whole_run(folder, 100_000), whole_run(folder, 1_000_000)
    peers = {
        "Optuna, journal": (optuna_rate(folder), "50x"),
        "Ray Tune, actors reused": (tune_rate(folder), ""),
        "joblib, nothing stored": (joblib_rate(), ""),
    }
    for name, (rate, target) in peers.items():
        work = "100,000 trials, a second after start-up"
        yield Row(
            work, f"{small[1]:,.0f}", f"{rate:,.0f} ({name})", f"{small[1] / rate:,.1f}x", target
        )
    ratio = f"{large[0] / small[0]:.1f}x"
    yield Row(
        "a million trials, whole process",
        f"{large[0]:.1f} s",
        f"{small[0]:.1f} s (100,000)",
        ratio,
        "10x",
    )
    yield Row(
        "its driver's peak memory; its files",
        f"{large[2]:,.0f} MB; {large[3]}",
        target="1 GB; hundreds",
    )
    start = time.perf_counter()
    sweeps.load(folder / "1000000")
    yield Row("loading it", f"{time.perf_counter() - start:.2f} s")


def seconds_for_each(report: Callable[[int], object], count: int) -> float:
    start = time.perf_counter()
    for step in range(count):
        report(step)
    return (time.perf_counter() - start) / count


def logs(count: int) -> dict[str, float]:
    sweeps.restore()
    each = seconds_for_each(lambda step: sweeps.log({"loss": 0.5}, checkpoint=step), count)
    return {"each": each}


def optuna_report(folder: Path, trials: int = 20, steps: int = 100) -> float:
    """In short trials, since a report costs more as a trial's steps grow."""

    def objective(trial: optuna.Trial) -> float:
        return seconds_for_each(lambda step: trial.report(0.5, step), steps)

    (study := journal_study(folder / "steps.journal")).optimize(objective, trials)
    return statistics.mean(trial.value for trial in study.trials)


def tune_report(folder: Path, count: int = 500) -> float:
    with ray_for_tune():
        from ray import tune

        def trainable(_: object) -> dict[str, float]:
            start = time.perf_counter()
            for _ in range(count):
                tune.report({"loss": 0.5})
            return {"each": (time.perf_counter() - start) / count}

        config = tune.RunConfig(storage_path=str(folder), verbose=0)
        return tune.Tuner(trainable, run_config=config).fit()[0].metrics["each"]


def steps(folder: Path) -> Iterator[Row]:
    spec = {"experiment": logs, "params": {"count": 10_000}, "repeats": 100}
    ours = sweeps.run(spec, folder / "steps")["each"].mean()
    peers = {"Optuna, journal": optuna_report(folder), "Ray Tune": tune_report(folder)}
    for name, theirs in peers.items():
        peer = f"{theirs * 1e6:,.0f} µs ({name})"
        yield Row("logging a step", f"{ours * 1e6:.1f} µs", peer, f"{theirs / ours:,.0f}x", "10x")
    start = time.perf_counter()
    count = len(sweeps.load(folder / "steps", "progress"))
    yield Row(f"loading {count:,} steps", f"{time.perf_counter() - start:.2f} s", target="1 s")


UNTIDY = """
import itertools, os, time
import torch

CALLS, COUNTER = [], itertools.count()

def untidy():
    began = time.time()
    CALLS.append(next(COUNTER))  # which cannot be undone, so each trial needs a new process
    os.environ["CHANGED"] = "1"
    while time.time() < began + 5:
        torch.ones(100, 100) @ torch.ones(100, 100)
    return {"began": began, "calls": len(CALLS), "worker": os.getpgrp()}
"""


def long_trials(folder: Path) -> Iterator[Row]:
    (folder / "untidy.py").write_text(UNTIDY)
    spec = {"experiment": f"{folder}/untidy.py:untidy", "repeats": 4 * limits.cores()}
    trials = sweeps.run(spec, folder / "untidy")
    assert (trials["calls"] == 1).all()
    workers = trials.assign(ended=trials["began"] + trials["seconds"]).groupby("worker")
    busy = trials["seconds"].sum() / (workers["ended"].max() - workers["began"].min()).sum()
    yield Row("workers busy with 5 s trials that change module state", f"{busy:.1%}", target="98%")


if __name__ == "__main__":
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        parts = grids, steps, long_trials
        print_table("The engine", [row for part in parts for row in part(Path(scratch))])
