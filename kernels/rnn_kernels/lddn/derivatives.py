"""Exact derivatives through time: the gradient backwards, the Jacobian forwards.

The kernels read a tape that `forward.run` has filled with the same weights.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rnn_kernels.codegen.jit import jit
from rnn_kernels.codegen.simd import VECTOR_BYTES, fma, load, splat, store
from rnn_kernels.lddn.forward import LANES, Batch, chosen, run, scored
from rnn_kernels.lddn.structure import LOGISTIC, TANH, Floats, Indices, Network, Wiring

WIDE = VECTOR_BYTES  # lanes: eight registers, whose sums hide each other's latency
CACHE_LINE = 8  # floats


@jit(inline=True, _nrt=False)
def slope(activation: int, a: float) -> float:
    """f'(n), from a = f(n)."""
    return 1 - a * a if activation == TANH else a * (1 - a) if activation == LOGISTIC else 1.0


@jit(_nrt=False)
def backpropagate(
    wiring: Wiring, weights: Floats, batch: Batch, adjoint: Floats, gradient: Floats
) -> None:
    """Add the gradient of the SSE to `gradient`. `adjoint` is zeros, as many as the tape has."""
    for t in range(len(batch.tape) - 1, wiring.depth - 1, -1):
        base = np.uintp((t - wiring.depth) * wiring.width)
        if scored(wiring, batch, t):
            for i, output in enumerate(wiring.outputs):
                error = batch.targets[t, i] - batch.tape[t, output]
                adjoint[t * wiring.width + output] -= 2 * error
        for neuron in range(len(wiring.activation) - 1, -1, -1):
            if batch.computed[t, neuron]:
                column = 1 + wiring.inputs + neuron
                sensitivity = adjoint[t * wiring.width + column]
                sensitivity *= slope(wiring.activation[neuron], batch.tape[t, column])
                for k in range(wiring.first[neuron], wiring.first[neuron + 1]):
                    gradient[k] += sensitivity * load(batch.tape, base + wiring.source[k], 1)[0]
                for k in range(wiring.first[neuron], wiring.driven[neuron]):
                    adjoint[base + wiring.source[k]] += sensitivity * weights[k]


class Tangents(NamedTuple):
    """Each neuron's derivatives by every weight, for as many past steps as are read of it.

    Those of neuron n at time t are `values[start[n] + (t & wrap[n])]`.
    """

    values: Floats
    start: Indices
    wrap: Indices
    neuron: Indices  # that each weight reads, if it reads one
    delay: Indices  # of each weight


@jit
def empty_tangents(wiring: Wiring) -> Tangents:
    neurons, weights = len(wiring.activation), len(wiring.source)
    start, wrap = np.zeros(neurons, np.uint32), np.zeros(neurons, np.uint32)
    neuron, delay = np.zeros(weights, np.uint32), np.zeros(weights, np.uint32)
    for k, place in enumerate(wiring.source):
        if place % wiring.width > wiring.inputs:
            neuron[k] = place % wiring.width - 1 - wiring.inputs
            delay[k] = wiring.depth - place // wiring.width
            while wrap[neuron[k]] < delay[k]:
                wrap[neuron[k]] = 2 * wrap[neuron[k]] + 1
    rows, padded = 0, (weights + LANES - 1) // LANES * LANES
    for n in range(neurons):
        start[n] = rows
        rows += wrap[n] + 1
    memory = np.zeros(rows * padded + CACHE_LINE)
    skip = CACHE_LINE - np.int64(memory.ctypes.data) // 8 % CACHE_LINE
    values = memory[skip : skip + rows * padded].reshape(rows, padded)
    return Tangents(values, start, wrap, neuron, delay)


@jit(inline=True, _nrt=False)
def slot(tangents: Tangents, neuron: int, t: int) -> np.uintp:
    return np.uintp(tangents.start[neuron] + (t & tangents.wrap[neuron]))


def chaining(lanes: int) -> Any:
    """The chain rule through the neurons that one neuron reads, for `lanes` weights from `at`."""

    @jit(inline=True, _nrt=False)
    def chain(
        wiring: Wiring, weights: Floats, tangents: Tangents, t: int, n: int, gain: float, at: int
    ) -> None:
        total = splat(0.0, lanes)
        for k in range(wiring.first[n], wiring.driven[n]):
            earlier = slot(tangents, tangents.neuron[k], t - tangents.delay[k])
            total = fma(weights[k], load(tangents.values, (earlier, at), lanes), total)
        store(tangents.values, (slot(tangents, n, t), at), gain * total)

    return chain


chain_wide, chain_narrow = chaining(WIDE), chaining(LANES)


@jit(_nrt=False)
def differentiate(
    wiring: Wiring, weights: Floats, batch: Batch, tangents: Tangents, t: int, rows: Floats
) -> tuple[int, int]:
    """Real-time recurrent learning from row t, until the tape ends or `rows` is full.

    Each scored output gets a row: its derivative by every weight, then its error. Returns where to
    go on from, and how many rows were written.
    """
    count, padded, filled = len(weights), tangents.values.shape[1], 0
    while t < len(batch.tape) and filled + len(wiring.outputs) <= len(rows):
        base = (t - wiring.depth) * wiring.width
        for neuron in range(len(wiring.activation)):
            tangent = tangents.values[slot(tangents, neuron, t)]
            if not batch.computed[t, neuron]:
                for at in range(0, padded, LANES):
                    store(tangent, at, splat(0.0, LANES))
                continue
            gain = slope(wiring.activation[neuron], batch.tape[t, 1 + wiring.inputs + neuron])
            for at in range(0, padded - padded % WIDE, WIDE):
                chain_wide(wiring, weights, tangents, t, neuron, gain, at)
            for at in range(padded - padded % WIDE, padded, LANES):
                chain_narrow(wiring, weights, tangents, t, neuron, gain, at)
            for k in range(wiring.first[neuron], wiring.first[neuron + 1]):
                tangent[k] += gain * load(batch.tape, base + wiring.source[k], 1)[0]
        if scored(wiring, batch, t):
            for i, output in enumerate(wiring.outputs):
                tangent = tangents.values[slot(tangents, output - 1 - wiring.inputs, t)]
                row = rows[filled]
                for k in range(count):
                    row[k] = tangent[k]
                row[count] = batch.targets[t, i] - batch.tape[t, output]
                filled += 1
        t += 1
    return t, filled


def gradient(network: Network, batch: Batch, weights: ArrayLike | None = None) -> Floats:
    """The gradient of the SSE, by every weight."""
    values = chosen(network, weights)
    result = np.zeros(len(values))
    run(network.wiring, values, batch)
    backpropagate(network.wiring, values, batch, np.zeros(batch.tape.size), result)
    return result


def jacobian(network: Network, batch: Batch, weights: ArrayLike | None = None) -> Floats:
    """The derivatives of the scored outputs: [time][output][weight]."""
    wiring, values = network.wiring, chosen(network, weights)
    rows = np.empty((batch.targets.size, len(values) + 1))
    run(wiring, values, batch)
    _, filled = differentiate(wiring, values, batch, empty_tangents(wiring), 0, rows)
    return rows[:filled, :-1].reshape(-1, len(wiring.outputs), len(values))
