"""Exact derivatives through time: the gradient backwards, the Jacobian forwards.

The kernels read a tape that `forward.run` has filled with the same weights.
"""

import numpy as np
from numpy.typing import ArrayLike

from rnn_kernels.codegen.jit import jit
from rnn_kernels.codegen.simd import fma, load, splat, store
from rnn_kernels.lddn.forward import LANES, Batch, chosen, run, scored
from rnn_kernels.lddn.structure import LOGISTIC, TANH, Floats, Network, Wiring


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


@jit(inline=True)
def tangent_ring(wiring: Wiring) -> Floats:
    """Room for the derivatives of the latest rows: [place on the tape, wrapped][weight]."""
    places = 1
    while places < (wiring.depth + 1) * wiring.width:
        places *= 2
    return np.zeros((places, (len(wiring.source) + LANES - 1) // LANES * LANES))


@jit(_nrt=False)
def differentiate(
    wiring: Wiring, weights: Floats, batch: Batch, ring: Floats, t: int, rows: Floats
) -> tuple[int, int]:
    """Real-time recurrent learning from row t, until the tape ends or `rows` is full.

    Each scored output gets a row: its derivative by every weight, then its error. Returns where to
    go on from, and how many rows were written.
    """
    wrap, count, filled = len(ring) - 1, len(weights), 0
    while t < len(batch.tape) and filled + len(wiring.outputs) <= len(rows):
        base = (t - wiring.depth) * wiring.width
        for neuron in range(len(wiring.activation)):
            column = 1 + wiring.inputs + neuron
            tangent = ring[(t * wiring.width + column) & wrap]
            if not batch.computed[t, neuron]:
                for block in range(0, len(tangent), LANES):
                    store(tangent, block, splat(0.0, LANES))
                continue
            gain = slope(wiring.activation[neuron], batch.tape[t, column])
            first, driven = wiring.first[neuron], wiring.driven[neuron]
            for block in range(0, len(tangent), LANES):
                total = splat(0.0, LANES)
                for k in range(first, driven):
                    earlier = load(ring, ((base + wiring.source[k]) & wrap, block), LANES)
                    total = fma(weights[k], earlier, total)
                store(tangent, block, gain * total)
            for k in range(first, wiring.first[neuron + 1]):
                tangent[k] += gain * load(batch.tape, base + wiring.source[k], 1)[0]
        if scored(wiring, batch, t):
            for i, output in enumerate(wiring.outputs):
                tangent = ring[(t * wiring.width + output) & wrap]
                for k in range(count):
                    rows[filled, k] = tangent[k]
                rows[filled, count] = batch.targets[t, i] - batch.tape[t, output]
                filled += 1
        t += 1
    return t, filled


def gradient(network: Network, batch: Batch, weights: ArrayLike | None = None) -> Floats:
    """Of the SSE, by every weight."""
    values = chosen(network, weights)
    result = np.zeros(len(values))
    run(network.wiring, values, batch)
    backpropagate(network.wiring, values, batch, np.zeros(batch.tape.size), result)
    return result


def jacobian(network: Network, batch: Batch, weights: ArrayLike | None = None) -> Floats:
    """Of the scored outputs: [time][output][weight]."""
    wiring, values = network.wiring, chosen(network, weights)
    rows = np.empty((batch.targets.size, len(values) + 1))
    run(wiring, values, batch)
    _, filled = differentiate(wiring, values, batch, tangent_ring.py_func(wiring), 0, rows)
    return rows[:filled, :-1].reshape(-1, len(wiring.outputs), len(values))
