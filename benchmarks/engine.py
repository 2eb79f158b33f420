"""What the engine costs for each trial and each step, beside Optuna, Ray Tune and joblib."""

import logging
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, redirect_stdout
from itertools import pairwise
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


def tune_rate(folder: Path, count: int = 150, reuse: bool = True) -> float:
    with ray_for_tune():
        from ray import tune

        results = tune.Tuner(
            lambda config: {"value": config["x"] ** 2, "ended": time.time()},
            param_space={"x": tune.grid_search(list(range(count)))},
            tune_config=tune.TuneConfig(reuse_actors=reuse),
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
    (folder := folder / "reused").mkdir(exist_ok=True)
    (folder / "square.py").write_text("def square(x): return x * x")
    (folder / "spec.yaml").write_text(
        "experiment: square.py:square\nreuse: true\n"
        f"grid: {{x: {{low: 1, high: {count}, step: 1}}}}"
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
        work = "100,000 trials with `reuse`, a second after start-up"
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
    sweeps.load(folder / "reused/1000000")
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


BARE_FORKS = """
import os, time, {}
start = time.perf_counter()
for _ in range(2000):
    os.waitpid(os.fork() or os._exit(0), 0)
print((time.perf_counter() - start) / 2000)
"""


def isolated_trials(folder: Path, count: int = 3000) -> Iterator[Row]:
    """Each in a new process and a clean copy. Like the bare forks, the module imports NumPy."""
    (project := folder / "isolated").mkdir()
    (project / "square.py").write_text("import numpy.random\ndef square(x): return x * x")
    spec = f"experiment: square.py:square\ngrid: {{x: {{low: 1, high: {count}, step: 1}}}}"
    (project / "spec.yaml").write_text(spec)
    rates = {}
    for workers in (1, limits.cores()):
        sweeps.run(project / "spec.yaml", out := folder / f"isolated{workers}", workers=workers)
        rates[workers] = count / Run(out).manifest.runs[-1]["seconds"]
    one_thread = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    for module in ("numpy", "numpy.random"):  # which brings Python's own hooks for a fork
        command = [sys.executable, "-c", BARE_FORKS.format(module)]
        fork = float(subprocess.check_output(command, env=one_thread))
        ours, peer = f"{1e3 / rates[1]:.2f} ms", f"{fork * 1e3:.2f} ms (a bare fork, {module})"
        yield Row("an isolated trial, on one worker", ours, peer, f"{1 / rates[1] / fork:.1f}", "3")
    rate, tune = rates[limits.cores()], tune_rate(folder, 20, reuse=False)
    peer = f"{tune:.2g} (Ray Tune, a new actor for each)"
    yield Row("isolated trials, a second", f"{rate:,.0f}", peer, f"{rate / tune:,.0f}x")


TORCH = """
import sys, time
import torch

def train(steps):
    began, model = time.time(), torch.nn.GRU(8, 32)
    optimiser = torch.optim.Adam(model.parameters())
    for _ in range(steps):
        optimiser.zero_grad()
        model(torch.randn(20, 16, 8))[0].square().mean().backward()
        optimiser.step()
    return {"began": began}

if __name__ == "__main__":
    train(50)
    if sys.argv[1:]:
        print(*(train(int(sys.argv[1]))["began"] for _ in range(6)))
    else:
        print(round(200 / -(train(200)["began"] - time.time())))
"""


def torch_trials(folder: Path) -> Iterator[Row]:
    """From one trial's start to the next, beside a plain loop that calls the function."""
    (project := folder / "torch").mkdir()
    (project / "gru.py").write_text(TORCH)
    command, one_thread = [sys.executable, "gru.py"], os.environ | {"OMP_NUM_THREADS": "1"}
    steps = int(subprocess.check_output(command, cwd=project, env=one_thread))
    spec = f"experiment: gru.py:train\nparams: {{steps: {steps}}}\nrepeats: 6"
    (project / "spec.yaml").write_text(spec)
    in_sweeps, in_loops = [], []
    for turn in range(4):  # by turns, since the machine's speed drifts by more than the difference
        trials = sweeps.run(project / "spec.yaml", folder / f"gru{turn}", workers=1)
        in_sweeps += trials["began"].sort_values().diff().dropna().tolist()
        starts = subprocess.check_output([*command, str(steps)], cwd=project, env=one_thread)
        in_loops += [float(b) - float(a) for a, b in pairwise(starts.split())]
    ours, plain = statistics.median(in_sweeps), statistics.median(in_loops)
    peer = f"{plain:.3f} s (a loop in one process)"
    yield Row("a PyTorch trial with Adam", f"{ours:.3f} s", peer, f"{ours / plain - 1:+.1%}", "5%")


if __name__ == "__main__":
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        parts = grids, isolated_trials, steps, torch_trials
        print_table("The engine", [row for part in parts for row in part(Path(scratch))])
