"""Training, prediction and single gradients: the checks and copies around the kernels."""

import math
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from rnn_kernels.smrnn import memory
from rnn_kernels.smrnn.network import Departures, Weights, checked, departures_of
from rnn_kernels.smrnn.sequences import Sequences

WORK_PER_CALL = 2**31  # multiply-adds, roughly; Python sees Ctrl-C only between calls


class Training(NamedTuple):
    weights: Weights
    status: Literal["converged", "exhausted", "diverged"]
    curve: np.ndarray  # each epoch's mean of (z - target)², over the outputs seen while training

    @property
    def epochs(self) -> int:
        return len(self.curve)

    @property
    def mse(self) -> float:
        return float(self.curve[-1]) if len(self.curve) else math.nan


class Settings(NamedTuple):
    """Numbers here, and run-time values inside the kernel."""

    learning_rate: Any
    momentum: Any
    clip: Any
    weight_decay: Any
    stop_mse: Any
    previous_tail: Any
    previous_input: Any


class _Job:
    """A network copied into a kernel's memory, with the sequences that it will meet."""

    def __init__(self, weights: Mapping[str, Any], sequences: Sequences, rule: str):
        from rnn_kernels.smrnn import kernels

        weights, self.units, self.dtype = checked(weights)
        self.count, inputs = len(sequences), self.units.u
        values = sequences.values
        if sequences.symbolic and sequences.inputs > inputs:
            raise ValueError(f"symbol {sequences.inputs - 1} is out of range for {inputs} inputs")
        if not sequences.symbolic:
            if sequences.inputs != inputs:
                raise ValueError(f"frames have {sequences.inputs} features, for {inputs} inputs")
            values = values.astype(self.dtype, copy=False)

        variant = memory.choose(rule, self.units, kernels.quantum(self.dtype.itemsize))
        extent = _extent(sequences, rule)
        self.places, self.size, total = memory.plan(
            variant, self.units, extent, self.dtype.itemsize
        )
        unaligned = np.zeros(total + memory.SLACK, self.dtype)
        self.memory = unaligned[-unaligned.ctypes.data % 64 // self.dtype.itemsize :]
        self.weights = self.views()
        for name, view in self.weights.items():
            view[...] = weights[name]
        sizes = np.array([*self.units, *extent], np.int64)
        self.arguments = self.memory, sizes, values, sequences.starts, sequences.first
        per_symbol = total * self.units.x // 8 if rule == "rtrl" else self.size
        self.work = len(values) * per_symbol  # in an epoch
        self.kernel = kernels.kernel(*variant)

    def views(self, copy: int = 0) -> Weights:
        """The weights, or with `copy=1` their velocities, in the shapes that users know."""
        views = {}
        for name, shape in self.units.shapes().items():
            start, stride = self.places[name]
            block = self.memory[copy * self.size + start :]
            if len(shape) == 2:
                block = block[: shape[1] * stride].reshape(-1, stride).T
            views[name] = block[: shape[0]]
        return views

    def finite(self) -> bool:
        return bool(np.isfinite(self.memory[: self.size]).all())

    def train(self, targets: Any, settings: Settings, max_epochs: int, seed: int) -> np.ndarray:
        targets = np.array(targets, self.dtype, order="C")
        if targets.shape != (self.count, self.units.z):
            raise ValueError(
                f"targets have shape {targets.shape}, not [sequence][output] = "
                f"{(self.count, self.units.z)}"
            )
        if not np.isfinite(targets).all():
            raise ValueError("targets must be finite, but these hold NaN or infinity")
        # The shuffle's state, the order, and room for eRTRL to list the symbols that it has seen.
        integers = np.arange(-1, self.count + 2 * self.units.u)
        integers[0] = seed
        curves, numbers = [np.empty(0)], np.array(settings, np.float64)
        while max_epochs:
            curve = np.full(min(max_epochs, 1 + WORK_PER_CALL // self.work, 1000), -1.0)
            self.kernel(*self.arguments, targets, numbers, integers, curve)
            curves.append(curve[curve != -1])
            max_epochs -= len(curve)
            if not settings.stop_mse <= curves[-1][-1] < math.inf:
                break
        return np.concatenate(curves)


def _extent(sequences: Sequences, rule: str) -> memory.Extent:
    steps, segments = sequences.longest_segment, sequences.most_segments
    if rule == "rtrl":
        return memory.Extent(0, 0, 0)
    # Segments that step together all take as many steps as the longest, and some lanes are idle.
    lanes, length = memory.round_up(segments, 8), sequences.longest_sequence
    states = min(lanes * steps, memory.GROUP * length) + lanes
    return memory.Extent(segments, states, 0 if sequences.symbolic else length + steps)


def train(
    weights: Mapping[str, Any],
    sequences: Sequences,
    targets: Any,
    *,
    algorithm: str | Departures = "ebptt",
    learning_rate: float = 0.1,
    momentum: float = 0.4,
    max_epochs: int = 1000,
    stop_mse: float = 0.01,
    seed: int = 0,
    clip: float | None = None,
    weight_decay: float = 0.0,
) -> Training:
    """Train a copy of `weights` online, until an epoch's mean squared error is below `stop_mse`.

    After each sequence, v = momentum * v - learning_rate * gradient and w += v (eq. 22; these are
    its η and α). `clip` caps the gradient's norm, and `weight_decay` then adds that multiple of
    the weights to it. `seed` decides the order, which is shuffled for every epoch.
    """
    limits = {"learning_rate": learning_rate, "momentum": momentum, "stop_mse": stop_mse}
    for name, value in (limits | {"weight_decay": weight_decay}).items():
        if not 0 <= value < math.inf:
            raise ValueError(f"{name} is {value}; it must be finite and not negative")
    for name, value in {"max_epochs": max_epochs, "seed": seed}.items():
        if not isinstance(value, int | np.integer) or value < 0:
            raise ValueError(f"{name} is {value!r}; it must be an integer and not negative")
    if clip is not None and not clip > 0:
        raise ValueError(f"clip is {clip}; it must be positive, or None")
    job = _Job(weights, sequences, memory.rule_of(algorithm))
    _, *shifts = departures_of(algorithm)
    settings = Settings(learning_rate, momentum, clip or math.inf, weight_decay, stop_mse, *shifts)
    curve = job.train(targets, settings, int(max_epochs), int(seed) % 2**63)
    trained = {name: view.copy() for name, view in job.weights.items()}
    if not job.finite() or not np.isfinite(curve[-1:]).all():
        return Training(trained, "diverged", curve)
    return Training(trained, "converged" if (curve[-1:] < stop_mse).any() else "exhausted", curve)


def predict(weights: Mapping[str, Any], sequences: Sequences) -> np.ndarray:
    """The output z at the end of each sequence, as [sequence][output]."""
    job = _Job(weights, sequences, "predict")
    outputs = np.empty((len(sequences), job.units.z), job.dtype)
    job.kernel(*job.arguments, outputs)
    return outputs


def gradient(
    weights: Mapping[str, Any],
    inputs: Any,
    target: Any,
    *,
    segment: Any,
    algorithm: str | Departures = "ebptt",
) -> Weights:
    """The direction against which `train` steps for one sequence, in the weights' type.

    `inputs` is integer symbols or [time][feature] frames. `segment` is a length, or a list of the
    positions at which segments end.
    """
    if np.ndim(segment):
        sequences = Sequences.pack([inputs], boundaries=[segment])
    else:
        sequences = Sequences.pack([inputs], segment=segment)
    job = _Job(weights, sequences, memory.rule_of(algorithm))
    if (target := np.atleast_1d(target)).shape != (job.units.z,):
        raise ValueError(f"target has shape {target.shape}, for {job.units.z} outputs")
    # From rest, one step at a rate of -1 leaves the gradient as the velocity.
    _, *shifts = departures_of(algorithm)
    job.train([target], Settings(-1.0, 1.0, math.inf, 0.0, 0.0, *shifts), max_epochs=1, seed=0)
    return {name: view.copy() for name, view in job.views(copy=1).items()}
