"""The engine on a trivial function, beside Optuna, Ray Tune and joblib."""

import logging
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import joblib
import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage

import sweeps
from common import Row, print_table
from sweeps.compute import limits
from sweeps.compute.keeping import keeper
from sweeps.results.loading import Run


def square(x: float) -> float:
    return x * x


def optuna_seconds(folder: Path, sampler: optuna.samplers.BaseSampler, count: int) -> float:
    storage = JournalStorage(JournalFileBackend(str(folder / f"{id(sampler)}.journal")))
    study = optuna.create_study(storage=storage, sampler=sampler)
    start = time.perf_counter()
    study.optimize(lambda trial: square(trial.suggest_float("x", -1, 1)), count)
    return (time.perf_counter() - start) / count


def tune_rate(folder: Path, count: int = 150) -> float:
    with keeper.lend(limits.cores()):
        from ray import tune

        logging.disable(logging.WARNING)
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
        "Optuna, journal": (
            1 / optuna_seconds(folder, optuna.samplers.RandomSampler(0), 2000),
            "30x",
        ),
        "Ray Tune, actors reused": (tune_rate(folder), "700x"),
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


def searches(folder: Path) -> Iterator[Row]:
    samplers = {
        "random": optuna.samplers.RandomSampler(0),
        "tpe": optuna.samplers.TPESampler(seed=0),
    }
    for (name, sampler), count in zip(samplers.items(), (2000, 1000), strict=True):
        search = {"space": {"x": {"low": -1, "high": 1}}, "minimize": "value", "sampler": name}
        sweeps.run({"experiment": square, "search": search | {"candidates": count}}, folder / name)
        ours = Run(folder / name).manifest.runs[-1]["seconds"] / count
        theirs = optuna_seconds(folder, sampler, count)
        peer, ratio = f"{theirs * 1e3:.2f} ms (Optuna, journal)", f"{ours / theirs:.2f}x the cost"
        yield Row(
            f"a candidate, {name}, of {count:,}",
            f"{ours * 1e3:.2f} ms",
            peer,
            ratio,
            "at most 1.5x",
        )


def busy_searches(folder: Path) -> Iterator[Row]:
    rates = dict.fromkeys(["learning_rate", "momentum"], {"low": 0.1, "high": 0.9})
    for length, set_size, candidates in (60, 50, 100), (80, 100, 40):
        search = {"space": rates, "minimize": "epochs", "candidates": candidates}
        params, out = {"length": length, "set_size": set_size}, folder / f"latching{length}"
        spec = {"experiment": "latching", "repeats": 32, "params": params, "search": search}
        sweeps.run(spec, out, workers=2)
        run = Run(out).manifest.runs[-1]
        each = run["busy_seconds"] / run["trials"] * 1e3
        work = f"two workers busy in a `latching` search, T = {length} ({each:.0f} ms a trial)"
        yield Row(work, f"{run['busy_seconds'] / run['seconds'] / 2:.0%}", target="80%")


if __name__ == "__main__":
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        parts = grids, searches, busy_searches
        print_table("The engine", [row for part in parts for row in part(Path(scratch))])
