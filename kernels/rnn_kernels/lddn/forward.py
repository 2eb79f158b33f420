"""Simulation of a layered digital dynamic network.

Kernels that allocate nothing are compiled without reference counting (`_nrt=False`), which would
otherwise cost more than a small network's arithmetic.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rnn_kernels.codegen.elementary import sigmoid, tanh
from rnn_kernels.codegen.jit import jit
from rnn_kernels.codegen.simd import fma, load, splat, store
from rnn_kernels.lddn.structure import LOGISTIC, TANH, Floats, Network, Wiring


def firing(lanes: int) -> Any:
    """`fire(wiring, weights, tape, t, neuron)` for `lanes` networks side by side, for kernels.

    It computes one neuron in row t of tape[row][column][lane], with weights[weight][lane].
    """

    @jit(inline=True, _nrt=False)
    def fire(wiring: Wiring, weights: Floats, tape: Floats, t: int, neuron: int) -> None:
        n = np.uintp(neuron)
        base = (t - wiring.depth) * wiring.width
        net = splat(0.0, lanes)
        for k in range(wiring.first[n], wiring.first[n + np.uintp(1)]):  # eq. 51
            signal = load(tape, (base + wiring.source[k]) * lanes, lanes)
            net = fma(load(weights, k * lanes, lanes), signal, net)
        if wiring.activation[n] == TANH:  # eq. 52
            net = tanh(net)
        elif wiring.activation[n] == LOGISTIC:
            net = sigmoid(net)
        store(tape, (t * wiring.width + 1 + wiring.inputs + neuron) * lanes, net)

    return fire


LANES = 16
fire, fire_lanes = firing(1), firing(LANES)


class Batch(NamedTuple):
    """Sequences end to end on one tape, each after `depth` rows of its own history."""

    tape: Floats  # [row][column]
    computed: NDArray[np.bool_]  # [row][neuron]; the others are given, and stay as they are
    targets: Floats  # [row][output]; a row is scored if its outputs are computed


def sequence(network: Network, inputs: ArrayLike, targets: ArrayLike, forced: int = 0) -> Batch:
    """One sequence, from the network's initial conditions.

    In its first `forced` steps the targets stand in for the outputs, and are not scored.
    """
    wiring, tape = network.wiring, network.tape(inputs)
    wanted = np.asarray(targets, float)
    wanted = wanted[:, None] if wanted.ndim == 1 else wanted
    if wanted.shape != (shape := (len(tape) - wiring.depth, len(wiring.outputs))):
        raise ValueError(f"targets have shape {wanted.shape}; with these inputs it must be {shape}")
    padded = np.zeros((len(tape), shape[1]))
    padded[wiring.depth :] = wanted
    computed = np.ones((len(tape), len(wiring.activation)), bool)
    computed[: wiring.depth + forced, wiring.outputs - (1 + wiring.inputs)] = False
    computed[: wiring.depth] = False
    tape[wiring.depth : wiring.depth + forced, wiring.outputs] = wanted[:forced]
    return Batch(tape, computed, padded)


@jit(inline=True, _nrt=False)
def scored(wiring: Wiring, batch: Batch, t: int) -> bool:
    return batch.computed[t, wiring.outputs[0] - 1 - wiring.inputs]


@jit(_nrt=False)
def run(wiring: Wiring, weights: Floats, batch: Batch) -> float:
    """Fill the tape in, and return the sum of squared errors (eq. 23)."""
    total = 0.0
    for t in range(wiring.depth, len(batch.tape)):
        for neuron in range(len(wiring.activation)):
            if batch.computed[t, neuron]:
                fire(wiring, weights, batch.tape, t, neuron)
        if scored(wiring, batch, t):
            for i, column in enumerate(wiring.outputs):
                total += (batch.targets[t, i] - batch.tape[t, column]) ** 2
    return total


@jit(_nrt=False)
def run_lanes(wiring: Wiring, weights: Floats, batch: Batch, tape: Floats, totals: Floats) -> None:
    """As `run`, with a last axis of lanes on the weights, the tape and the result."""
    total = splat(0.0, LANES)
    for t in range(wiring.depth, len(tape)):
        for neuron in range(len(wiring.activation)):
            if batch.computed[t, neuron]:
                fire_lanes(wiring, weights, tape, t, neuron)
        if scored(wiring, batch, t):
            for i, column in enumerate(wiring.outputs):
                error = batch.targets[t, i] - load(tape, (t * wiring.width + column) * LANES, LANES)
                total = fma(error, error, total)
    store(totals, 0, total)


def chosen(network: Network, weights: ArrayLike | None) -> Floats:
    """The given weights, or else the network's own, in a form that is safe to hand to a kernel."""
    values = np.array(network.weights if weights is None else weights, float)
    if values.shape != network.weights.shape:
        raise ValueError(f"weights have shape {values.shape}; it must be {network.weights.shape}")
    return values


def simulate(network: Network, inputs: ArrayLike, weights: ArrayLike | None = None) -> Floats:
    """The outputs a(1..Q), as [time][output]."""
    wiring, steps = network.wiring, len(np.asarray(inputs))
    batch = sequence(network, inputs, np.zeros((steps, len(wiring.outputs))))
    run(wiring, chosen(network, weights), batch)
    return batch.tape[wiring.depth :, wiring.outputs]


def sse(network: Network, batch: Batch, weights: ArrayLike | None = None) -> float:
    return run(network.wiring, chosen(network, weights), batch)


def sse_at(network: Network, batch: Batch, points: ArrayLike) -> Floats:
    """The SSE at each of points[point][weight]."""
    given = np.asarray(points, float)
    padded = np.zeros((-(-len(given) // LANES) * LANES, len(network.weights)))
    padded[: len(given)] = given
    groups = padded.reshape(-1, LANES, padded.shape[1]).transpose(0, 2, 1).copy()
    tape, totals = np.repeat(batch.tape[:, :, None], LANES, axis=2), np.empty((len(groups), LANES))
    for weights, total in zip(groups, totals, strict=True):
        run_lanes(network.wiring, weights, batch, tape, total)
    return totals.ravel()[: len(given)]
