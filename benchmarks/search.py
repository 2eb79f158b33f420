"""How much training a search needs, beside Optuna and Syne Tune. Ours goes through `sweeps.run`.

Without arguments it runs the quick parts. Name parts to run those, and give --seeds for more runs:
`peers` adds the slower peers on LCBench, `optuna-gp` Optuna's own Gaussian-process sampler, and
`latching` and `vowels` search real training.
"""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import redirect_stderr
from functools import partial
from io import StringIO
from pathlib import Path

import numpy as np
import optuna

import search_peers as peers
import search_problems as problems
import sweeps
from common import Row, print_table
from sweeps.engine.search.model import Observation
from sweeps.engine.search.proposer import Proposer
from sweeps.planning.domain import Dimension, Domain
from sweeps.results.gaussian_process import one_thread

QUICK_PEERS = ("Optuna TPE, Hyperband", "Syne Tune ASHA")
FLOOR = 1e-4  # added to a regret, so that its logarithm is finite
LATCHING = {
    "experiment": "latching",
    "params": {"cell": "gru", "length": 70, "set_size": 200, "max_epochs": 30, "stop_mse": 0},
}
LATCHING_SPACE = {
    "learning_rate": {"low": 1e-4, "high": 0.3, "log": True},
    "init_scale": {"low": 0.05, "high": 3.0, "log": True},
    "hidden": {"low": 2, "high": 16, "log": True},
}


def search(spec: dict, workers: int | None = None):
    """The winners, and the record of the run."""
    with tempfile.TemporaryDirectory() as out, redirect_stderr(StringIO()):
        sweeps.run(spec, out, workers=workers)
        return sweeps.best(out), json.loads(Path(out, "sweep.json").read_text())["runs"][-1]


def mean_and_error(by_seed: list[float]) -> str:
    error = f" ± {statistics.stdev(by_seed) / len(by_seed) ** 0.5:.1f}" if by_seed[1:] else ""
    return f"{statistics.mean(by_seed):.1f}{error}"


def our_accuracy(parallel: int, seed: int, resumes: bool = True) -> float:
    """Of the winners at their last epoch; the peers may count their best epoch."""
    keys = {"maximize": "accuracy", "max_steps": problems.EPOCHS, "total_steps": 260, "confirm": 0}
    spec = {
        "experiment": problems.lcbench,
        "seed": seed,
        "params": {"resumes": resumes},
        "grid": {"task": problems.TASKS},
        "search": {"space": problems.LCBENCH_SPACE, "parallel": parallel, **keys},
    }
    return search(spec)[0]["search_accuracy"].mean()


def peer_accuracy(name: str, parallel: int, seed: int) -> np.ndarray:
    """After 260 and 1,040 epochs."""
    curves = []
    for at, task in enumerate(problems.TASKS):
        curve = partial(problems.lcbench_curve, task)
        trials = peers.STOPPING[name](
            curve, problems.LCBENCH_SPACE, problems.EPOCHS, 99 * seed + at
        )
        curves.append(peers.best_by_step(trials, 1040, parallel))
    return np.mean(curves, axis=0)[[259, 1039]]


def peer_rows(names: list[str], parallel: int, seeds: range) -> Iterator[Row]:
    for name in names:
        early, late = np.transpose([peer_accuracy(name, parallel, s) for s in seeds]).tolist()
        figures = f"{mean_and_error(early)} in 260, {mean_and_error(late)} in 1,040"
        yield Row(f"LCBench accuracy, parallel {parallel}: {name}", "", figures)


def lcbench(seeds: range) -> Iterator[Row]:
    for parallel in (1, 8):
        ours = mean_and_error([our_accuracy(parallel, seed) for seed in seeds])
        work = f"LCBench accuracy, parallel {parallel}"
        yield Row(work, f"{ours} in 260 epochs", target="the best peer's in 1,040")
        yield from peer_rows(list(QUICK_PEERS), parallel, seeds)


def slower_peers(seeds: range) -> Iterator[Row]:
    for parallel in (1, 8):
        yield from peer_rows([n for n in peers.STOPPING if n not in QUICK_PEERS], parallel, seeds)


def no_checkpoints(seeds: range) -> Iterator[Row]:
    ours = mean_and_error([our_accuracy(8, seed, resumes=False) for seed in seeds])
    yield Row("LCBench accuracy, parallel 8, without checkpoints", f"{ours} in 260 epochs")


def regret(name: str, winners: list[dict]) -> float:
    """The geometric mean of the winners' true losses."""
    function = (problems.SMOOTH | problems.AWKWARD)[name][0]
    return statistics.geometric_mean(function(**setting) + FLOOR for setting in winners)


def our_regret(name: str, space: dict, seeds: range) -> float:
    keys = {"space": space, "minimize": "value", "candidates": 40, "confirm": 0}
    spec = {"experiment": problems.measured, "params": {"problem": name}, "search": keys}
    winners = []
    for seed in seeds:
        best = search(spec | {"seed": seed}, workers=1)[0].iloc[0]
        winners.append(best["problem":"search_value"].iloc[1:-1].dropna().to_dict())
    return regret(name, winners)


def peer_regret(sampler: type, name: str, space: dict, count: int, seeds: range) -> float:
    loss = partial(problems.measured, name)
    return regret(
        name, [peers.optuna_winner(sampler(seed=s), loss, space, count, 8) for s in seeds]
    )


def functions(seeds: range) -> Iterator[Row]:
    seeds = range(3 * len(seeds))
    for name, (_, space, _) in (problems.SMOOTH | problems.AWKWARD).items():
        count = 80 if name in problems.SMOOTH else 40
        ours = our_regret(name, space, seeds)
        tpe = peer_regret(optuna.samplers.TPESampler, name, space, count, seeds)
        figures = f"{ours:.2g} in 40", f"TPE {tpe:.2g} in {count}", f"{tpe / ours:.2g}x"
        yield Row(f"regret: {name}", *figures, "1x")


def optuna_gp(seeds: range) -> Iterator[Row]:
    for name, (_, space, _) in (problems.SMOOTH | problems.AWKWARD).items():
        began = time.process_time()
        theirs = peer_regret(optuna.samplers.GPSampler, name, space, 40, seeds)
        each = (time.process_time() - began) / len(seeds) / 40
        yield Row(
            f"regret: {name}", "", f"Optuna's GP {theirs:.2g} in 40, {each * 1e3:.0f} ms each"
        )


def proposing(_: range) -> Iterator[Row]:
    """The CPU time of 40 proposals in a row, in 6 dimensions, with the fitting that falls due."""
    unit = optuna.distributions.FloatDistribution(0, 1)
    domain = Domain([Dimension(name, unit) for name in problems.box(6, 0, 1)])
    for count in (200, 10_000):
        proposer, times = Proposer(domain, seed=0), []
        for number in range(count + 41):
            began = time.process_time()
            with one_thread():
                outlook = proposer.outlook(number, [], None)
                if number >= count and outlook.has_new(number):
                    proposal = outlook.propose(number)
                    times.append(time.process_time() - began)
                else:
                    proposal = domain.spread(number, 0)
            loss = problems.hartmann(**proposal)
            proposer.model.observations.append(Observation(proposal, number, 1, [loss]))
        times = times[1:]  # the first also takes in all the earlier results
        figures = f"{statistics.mean(times) * 1e3:.0f} ms, at most {max(times) * 1e3:.0f}"
        yield Row(f"a proposal after {count:,} candidates", figures, target="50 ms")


def busy(_: range) -> Iterator[Row]:
    keys = {"minimize": "loss", "max_steps": 10, "total_steps": 120, "confirm": 0}
    spec = {"experiment": problems.sleeper, "search": {"space": problems.box(2, 0, 1), **keys}}
    record = search(spec, workers=2)[1]
    share = record["busy_seconds"] / record["seconds"] / record["workers"]
    yield Row("two workers busy, with one-second steps", f"{share:.0%}", target="90%")


def training(work: str, spec: dict, keys: dict, steps: int, seeds: range) -> Iterator[Row]:
    """The winners' mean confirmed score: with stopping, and with TPE, which trains each in full."""
    column = f"{keys.get('minimize') or keys['maximize']}_mean"

    def score(**budget) -> float:
        searches = (spec | {"seed": seed, "search": keys | budget} for seed in seeds)
        return statistics.mean(search(each)[0][column].item() for each in searches)

    yield Row(work, f"{score(max_steps=steps, total_steps=6 * steps):.3g} in {6 * steps} epochs")
    for count in (6, 24):
        yield Row(work, "", f"TPE {score(sampler='tpe', candidates=count):.3g} in {count * steps}")


def latching(seeds: range) -> Iterator[Row]:
    keys = {"space": LATCHING_SPACE, "maximize": "validation_accuracy", "confirm": 3}
    return training("latching, validation accuracy", LATCHING, keys, 30, seeds)


def vowels(seeds: range) -> Iterator[Row]:
    spec, steps = {"experiment": problems.vowels_gru}, problems.VOWEL_EPOCHS
    keys = {"space": problems.VOWEL_SPACE, "minimize": "loss", "confirm": 2}
    return training("PyTorch GRU on the vowels, held-out loss", spec, keys, steps, seeds)


QUICK = {"lcbench": lcbench, "functions": functions, "proposing": proposing, "busy": busy}
PARTS = QUICK | {
    "peers": slower_peers,
    "no-checkpoints": no_checkpoints,
    "optuna-gp": optuna_gp,
    "latching": latching,
    "vowels": vowels,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--seeds", type=int, default=2)
    options = parser.parse_args()
    parts = options.parts or [p for p in QUICK if p != "lcbench" or problems.LCBENCH.exists()]
    print_table("Search", (row for part in parts for row in PARTS[part](range(options.seeds))))
