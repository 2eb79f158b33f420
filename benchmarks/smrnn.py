"""SMRNN training on one core, in CPU time per trained symbol, beside JAX and plain Numba.

The first table times whole trials of `latching` under `sweeps run`, and the others `smrnn.train`.
Before they are timed, the peers must reach our weights after an update.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from common import Row, cpu_seconds, one_core, print_table, process_seconds
from rnn_kernels import smrnn
from rnn_kernels.codegen import simd
from rnn_kernels.codegen.jit import jit
from trials import trial_seconds

RATE, MOMENTUM = 0.1, 0.4


class Shape(NamedTuple):
    units: int = 10
    length: int = 60
    inputs: int = 26
    segment: int = 15
    frames: bool = False
    dtype: str = "float32"

    def problem(self, work: float) -> tuple[dict, np.ndarray, np.ndarray]:
        """A network, and as many sequences as make about `work` multiply-adds for eBPTT."""
        rng, n = np.random.default_rng(0), self.units
        weights = smrnn.random_weights(rng, self.inputs, n, n, 1, min(1, 3.2 / n**0.5), self.dtype)
        size = max(1, int(work / (3 * max(n, 10) ** 2 * self.length))), self.length
        if self.frames:
            inputs = rng.normal(size=(*size, self.inputs)).astype(self.dtype)
        else:
            inputs = rng.integers(self.inputs, size=size, dtype=np.int32)
        return weights, inputs, rng.integers(2, size=(len(inputs), 1)).astype(self.dtype)

    def train(self, weights: dict, inputs: np.ndarray, targets: np.ndarray, **options) -> Callable:
        data = smrnn.Sequences.pack(inputs, segment=self.segment)
        options |= {"learning_rate": RATE, "momentum": MOMENTUM, "stop_mse": 0}
        return lambda: smrnn.train(weights, data, targets, **options).weights

    def check(self, weights: dict, inputs: np.ndarray, targets: np.ndarray, found: np.ndarray):
        wanted = self.train(weights, inputs, targets, max_epochs=1)()["xx"]
        np.testing.assert_allclose(found, wanted, atol=1e-2 * abs(wanted - weights["xx"]).max())


TARGETS = {Shape(10, 60): "20x", Shape(10, 120): "15x", Shape(100, 60): "5x", Shape(70, 300): "4x"}


def nanoseconds(work: Callable, symbols: int, repeats: int = 3) -> float:
    return cpu_seconds(work, repeats) / symbols * 1e9


def ours(shape: Shape, algorithm: str = "ebptt") -> float:
    weights, inputs, targets = shape.problem(1e6 if algorithm == "ertrl" else 1e7)
    epochs = 1 if algorithm == "ertrl" else 20 if shape.units < 500 else 40
    work = shape.train(weights, inputs, targets, algorithm=algorithm, max_epochs=epochs)
    return nanoseconds(work, epochs * len(inputs) * shape.length, 9 if shape.units < 100 else 3)


def jax_forms(shape: Shape) -> list[tuple[bool, int]]:
    """(lookup, unroll). Each costs seconds to compile, so only the headlines try a second."""
    if shape in TARGETS:
        return [(False, shape.segment), (True, shape.segment)]
    return [(True, 1) if shape.units > 500 else (shape.inputs > 100, shape.segment)]


@cache
def best_jax(shape: Shape) -> float:
    """Small networks train 100 at a time, which suits JAX; large ones are faster alone."""
    import jax

    from smrnn_peers import jax_epoch

    weights, inputs, targets = shape.problem(3e5 if shape.units < 50 else 1e8)
    if shape.units > 500:
        inputs, targets = inputs.repeat(3, 0), targets.repeat(3, 0)
    networks, times = 100 if shape.units < 50 else 1, []
    arguments = weights, inputs, targets
    if networks > 1:
        arguments = jax.tree.map(lambda a: np.broadcast_to(a, (networks, *a.shape)), arguments)
    arguments = jax.device_put(arguments)
    for lookup, unroll in jax_forms(shape):
        epoch = jax_epoch(shape.segment, RATE, MOMENTUM, lookup, unroll)
        if not times and shape == Shape():
            found = jax.jit(epoch)(weights, inputs[:1], targets[:1])[0]["xx"]
            shape.check(weights, inputs[:1], targets[:1], found)
        epoch = jax.jit(jax.vmap(epoch) if networks > 1 else epoch)
        symbols = networks * len(inputs) * shape.length
        times.append(nanoseconds(lambda f=epoch: jax.block_until_ready(f(*arguments)), symbols, 3))
    return min(times)


def plain_numba(shape: Shape) -> float:
    from smrnn_peers import plain_epoch

    weights, inputs, targets = shape.problem(3e7)
    settings = shape.segment, *np.array([RATE, MOMENTUM], shape.dtype)

    def work(count: int | None = None) -> np.ndarray:
        w = tuple((a.T if name == "xu" else a).copy() for name, a in weights.items())
        plain_epoch(w, tuple(map(np.zeros_like, w)), inputs[:count], targets[:count], *settings)
        return w[1]

    shape.check(weights, inputs[:1], targets[:1], work(1))
    return nanoseconds(work, len(inputs) * shape.length)


PEAK_LANES = simd.VECTOR_BYTES  # four registers of float32


@jit
def _multiply_adds(numbers, rounds):
    a = simd.load(numbers, 0, PEAK_LANES)
    b, c, factor = a + 1, a + 2, numbers[0]
    for _ in range(rounds):
        a, b, c = (
            simd.fma(a, factor, factor),
            simd.fma(b, factor, factor),
            simd.fma(c, factor, factor),
        )
    return simd.reduce_sum(a + b + c)


def peak_gflops() -> float:
    numbers, rounds = np.full(PEAK_LANES, 0.5, np.float32), 2_000_000
    return 2 * 3 * PEAK_LANES / nanoseconds(lambda: _multiply_adds(numbers, rounds), rounds, 9)


def ertrl_flops(shape: Shape) -> float:
    """Per symbol: Jacobians times the sensitivities that are not yet zero, for random symbols."""
    n, d, segments = shape.units, shape.segment, shape.length // shape.segment

    def columns(steps: int) -> float:  # a_x, xx, and the symbols seen so far
        return n * (1 + n + shape.inputs * (1 - (1 - 1 / shape.inputs) ** steps))

    within = sum(columns(t) for t in range(1, d + 1))  # the last is the product at the tail
    across = sum(n * (1 + 2 * n) + columns(s * d) for s in range(1, segments))
    return 2 * n * n * (segments * within + across) / shape.length


def versus(work: str, time: float, peer: float, name: str, target: str) -> Row:
    return Row(work, f"{time:,.1f} ns", f"{peer:,.0f} ns ({name})", f"{peer / time:.1f}x", target)


TRIALS = [("ebptt", shape) for shape in TARGETS]
TRIALS += [("ebptt-2012", Shape(10, 120)), ("ertrl", Shape(10, 120))]
SLOWDOWN = {"ebptt": 1, "ebptt-2012": 1.3, "ertrl": 20}  # only to size the work


def under_sweeps_run() -> list[float]:
    """For each of `TRIALS`, on sets of 200 sequences, for about half a second."""
    cases, symbols = [], []
    for algorithm, (units, length, *_) in TRIALS:
        rough = SLOWDOWN[algorithm] * (10 + units**2 / 25)  # nanoseconds for a symbol
        epochs = round(5e8 / (rough * 200 * length))
        sizes = {"hidden": units, "length": length, "init_scale": min(1.0, 3.2 / units**0.5)}
        cases.append({"algorithm": algorithm, "max_epochs": epochs, **sizes})
        symbols.append(epochs * 200 * length)
    seconds = trial_seconds("latching", cases, set_size=200, stop_mse=0)
    return [1e9 * trial / count for trial, count in zip(seconds, symbols, strict=True)]


def against_jax(times: list[float]) -> Iterator[Row]:
    for (algorithm, shape), time in zip(TRIALS, times, strict=True):
        work = f"`{algorithm}`, {shape.units} units, T = {shape.length}"
        target = TARGETS[shape] if algorithm == "ebptt" else ""
        yield versus(work, time, best_jax(shape), "JAX eBPTT", target)


def untuned() -> Iterator[Row]:
    shapes = {f"{units:,} units": Shape(units) for units in (7, 17, 33, 200, 1000)}
    shapes |= {
        "500 symbols": Shape(inputs=500),
        "frames of 12 features": Shape(inputs=12, frames=True),
    }
    shapes |= {"T = 5,000": Shape(length=5000, segment=10), "float64": Shape(dtype="float64")}
    for label, shape in shapes.items():
        peer, name = min((best_jax(shape), "JAX"), (plain_numba(shape), "plain Numba"))
        yield versus(f"`ebptt`, {label}", ours(shape), peer, name, "2x")


def against_the_processor() -> Iterator[Row]:
    for shape in Shape(10, 120), Shape(100, 30):
        rate, peak = ertrl_flops(shape) / ours(shape, "ertrl"), peak_gflops()
        work, peer = f"`ertrl`, {shape.units} units", f"{peak:.0f} GFLOP/s (FMA peak)"
        yield Row(work, f"{rate:.0f} GFLOP/s", peer, f"{rate / peak:.0%}", "50%")
    if simd.VECTOR_BYTES == 64:
        avx2 = os.environ | {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
        for units in 10, 100:
            code = f"from smrnn import *; print(ours(Shape({units}, 120)))"
            command = [sys.executable, "-c", code]
            narrow = float(subprocess.check_output(command, env=avx2, cwd=Path(__file__).parent))
            wide = ours(Shape(units, 120))
            work, peer = f"`ebptt`, {units} units, compiled for AVX2", f"{wide:,.1f} ns (AVX-512)"
            yield Row(work, f"{narrow:,.1f} ns", peer, f"{wide / narrow:.0%}", "40%")


TABLE1_KERNELS = """
import numpy as np
from rnn_kernels import smrnn
weights = smrnn.random_weights(np.random.default_rng(0), 26, 10, 10, 1)
data = smrnn.Sequences.pack([[0]], segment=15)
for algorithm in smrnn.ALGORITHMS:
    smrnn.train(weights, data, [[1]], algorithm=algorithm, max_epochs=1)
smrnn.predict(weights, data)
"""


def overheads() -> Iterator[Row]:
    weights, inputs, targets = Shape().problem(9e5)
    data = smrnn.Sequences.pack(inputs, segment=15)
    for work, call in {
        "`Sequences.pack`, 50 x 60 symbols": lambda: smrnn.Sequences.pack(inputs, segment=15),
        "`train`, one epoch of them": lambda: smrnn.train(weights, data, targets, max_epochs=1),
        "`predict` for them": lambda: smrnn.predict(weights, data),
        "`gradient` for one": lambda: smrnn.gradient(weights, inputs[0], [1], segment=15),
    }.items():
        yield Row(work, f"{cpu_seconds(call, 50) * 1e6:.0f} µs")
    with tempfile.TemporaryDirectory() as folder:
        cold, warm = (process_seconds("-c", TABLE1_KERNELS, NUMBA_CACHE_DIR=folder) for _ in "12")
    yield Row(
        "`table1`'s four kernels in a new process, empty cache", f"{cold:.1f} s", target="15 s"
    )
    numba = process_seconds("-c", "import numba")
    yield Row("the same, warm", f"{warm:.2f} s", f"{numba:.2f} s (importing Numba)")


if __name__ == "__main__":
    whole_trials = under_sweeps_run()
    one_core()
    print_table("SMRNN training under `sweeps run`, per symbol", against_jax(whole_trials))
    print_table("Shapes that were not tuned for (otherwise 10 units, T = 60)", untuned())
    print_table("Against the processor", against_the_processor())
    print_table("Fixed costs", overheads())
