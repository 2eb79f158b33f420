"""`identify` with no settings, beside an ARX model whose order is chosen on held-out samples.

    python benchmarks/plants.py [RECORDS]   RECORDS of each simulated kind; 8 by default

The measured plants are read from ../shared/data, and left out without it.
"""

import os

os.environ["OMP_NUM_THREADS"] = "1"  # as in a worker

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

from common import Row, print_table
from sweeps.experiments import reading
from sweeps.experiments.identify.experiment import first_revision, identify
from sweeps.experiments.identify.model import Model

SHARED = Path(__file__).parents[2] / "shared/data"
ORDERS = (1, 2, 3, 4, 6, 8, 10)
LENGTHS = (150, 250, 400, 600)
SEED = 2  # the defaults were chosen on other draws


def arx_run(train: np.ndarray, test: np.ndarray, order: int) -> np.ndarray:
    """Fit by least squares, and run free from the test's first outputs. Those are its last half."""
    outputs = train.shape[1] // 2

    def regressors(record: np.ndarray, t: int) -> np.ndarray:
        return np.concatenate([record[t - order : t].ravel(), record[t, :-outputs], [1]])

    rows = [regressors(train, t) for t in range(order, len(train))]
    coefficients, run = np.linalg.lstsq(np.array(rows), train[order:, -outputs:])[0], test.copy()
    for t in range(order, len(run)):
        run[t, -outputs:] = np.clip(regressors(run, t) @ coefficients, -1e9, 1e9)
    return (run - test)[:, -outputs:]


def rmse(errors: np.ndarray) -> float:
    return float(np.sqrt(np.mean(errors**2)))


def beside_arx(train: np.ndarray, test: np.ndarray, function=identify) -> tuple[dict, float]:
    """Our metrics, and the ARX model's test error on the same samples."""
    width, split = train.shape[1], round(0.75 * len(train))
    result = function(
        data=reading.as_data(train),
        test_data=reading.as_data(test),
        input=[*range(width // 2)],
        output=[*range(width // 2, width)],
        keep={"weights"},
    )
    warmup = Model.from_bytes(result.files["weights.npz"]).warmup
    order = min(ORDERS, key=lambda order: rmse(arx_run(train[:split], train, order)[split:]))
    return result.metrics, rmse(arx_run(train, test, order)[warmup:])


def measured() -> Iterator[Row]:
    def read(name: str, *columns: str | int) -> np.ndarray:
        return reading.numbers(reading.as_data(SHARED / name), columns)

    records = {
        "ball and beam": np.split(read("plants/ball-and-beam.csv", 0, 1), [500]),
        "TCLab": np.split(read("plants/tclab_data.txt", 1, 2, 3, 4), [150]),
        "heat exchanger": np.split(read("plants/exchanger.dat", 1, 2), [3000]),
        "cascaded tanks": np.hsplit(read("cascaded_tanks.csv", "uEst", "yEst", "uVal", "yVal"), 2),
    }
    for name, (train, test) in records.items():
        found, arx = beside_arx(train, test)
        ours, linear, constant = (found[f"{k}test_rmse"] for k in ("", "linear_", "constant_"))
        shown = f"{ours:.3f} (linear {linear:.3f}, constant {constant:.3f})"
        yield Row(
            f"{name}, {len(train):,} samples", shown, f"{arx:.3f}", f"{ours / arx:.2f}", "1.05"
        )


def steps(rng: np.random.Generator, n: int, hold: int) -> np.ndarray:
    return np.repeat(rng.uniform(-1, 1, n // hold + 1), hold)[:n]


def lag(signal: np.ndarray, time_constant: float, delay: int = 1) -> np.ndarray:
    pole = np.exp(-1 / time_constant)
    return lfilter([0] * delay + [1 - pole], [1, -pole], signal)


def noisy(rng: np.random.Generator, y: np.ndarray, least: float, most: float) -> np.ndarray:
    share = np.exp(rng.uniform(np.log(least), np.log(most)))
    return y + share * y.std(axis=0) * rng.normal(size=y.shape)


def dead_time(rng, n):
    u = steps(rng, n, rng.integers(5, 25))
    y = lag(lag(u, rng.uniform(4, 30), rng.integers(1, 12)), rng.uniform(0.3, 4))
    return u, noisy(rng, y, 0.005, 0.15)


def drifting(rng, n):
    u, y = dead_time(rng, n)
    return u, y + y.std() * rng.uniform(0.1, 0.5) * np.cumsum(rng.normal(size=n)) / np.sqrt(n)


def integrating(rng, n):
    u = steps(rng, n, rng.integers(3, 20))
    rate = lag(u, rng.uniform(0.5, 8), rng.integers(1, 4)) + rng.normal(0, rng.uniform(0, 0.2), n)
    return u, noisy(rng, np.cumsum(rate), 0.002, 0.05)


def integrating_twice_under_feedback(rng, n):
    wanted, speed = lag(steps(rng, n, rng.integers(15, 50)), 5), rng.uniform(0.06, 0.15)
    pushes = lag(rng.normal(size=n), 8) * speed**2 * rng.uniform(0.02, 0.5)
    (u, y), x, v, a = np.zeros((2, n)), 0.0, 0.0, 0.0
    for t in range(n):
        a += 0.4 * (speed**2 * (wanted[t] - x) - 1.2 * speed * v - a)
        u[t], y[t] = a, x
        x, v = x + v, v + a + pushes[t]
    return u, y + rng.normal(0, rng.uniform(0.002, 0.02), n)


def two_slow_heaters(rng, n):
    hold, slow, coupling = rng.integers(12, 30), rng.uniform(25, 60), rng.uniform(0.1, 0.4)
    u = np.array([steps(rng, n, hold), steps(rng, n, hold + 7)]) + 1
    y = lag(lag(u + coupling * lag(u[::-1], slow / 2), slow), rng.uniform(3, 9))
    y += rng.uniform(0, 0.12) * lag(rng.normal(size=n), 30) - 0.08 * y**2
    return u.T, noisy(rng, y.T, 0.003, 0.03)


def saturating(rng, n):
    u = steps(rng, n, rng.integers(2, 10))
    y = lag(np.tanh(rng.uniform(1, 3) * u + rng.uniform(-1, 1)), rng.uniform(2, 15))
    return u, noisy(rng, y, 0.01, 0.1)


KINDS = (dead_time, drifting, integrating, integrating_twice_under_feedback, two_slow_heaters)
KINDS += (saturating,)


def simulated(count: int, function=identify) -> Iterator[Row]:
    """The test record follows on from the training record, and is as long."""
    for number, kind in enumerate(KINDS):
        ratios = []
        for draw in range(count):
            rng = np.random.default_rng([SEED, number, draw])
            record = np.column_stack(kind(rng, 2 * LENGTHS[draw % len(LENGTHS)]))
            found, arx = beside_arx(*np.split(record, 2), function)
            ratios.append(found["test_rmse"] / arx)
        within = sum(ratio <= 1.05 for ratio in ratios)
        shown = f"median {np.median(ratios):.2f}, worst {max(ratios):.2f}; {within} within 1.05"
        name = kind.__name__.replace("_", " ")
        yield Row(f"{name}: {count} records of 150 to 600", "", "", shown, "1.05")


def main(count: int = 8) -> None:
    rows = [*(measured() if SHARED.exists() else []), *simulated(count)]
    print_table("Test RMSE of `identify` with no settings; the peer is ARX", rows)
    if count > 8:
        print_table("The same for revision 1", simulated(count, first_revision))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
