"""Levenberg-Marquardt's J'J, estimated quickly for long records. J'e stays exact.

The Jacobian's rows are added up in small groups, with random signs (a count sketch). Unlike a
sample of the rows, that misses no rare event, such as the moment after a step in the input.
"""

from rnn_kernels.codegen.jit import jit
from rnn_kernels.codegen.simd import fma, load, splat, store
from rnn_kernels.lddn.derivatives import Tangents, slope, slot
from rnn_kernels.lddn.forward import LANES, Batch, scored
from rnn_kernels.lddn.structure import Floats, Wiring


@jit(inline=True, _nrt=False)
def step_tangent(
    wiring: Wiring, weights: Floats, batch: Batch, tangents: Tangents, t: int, n: int, by: Floats
) -> None:
    """Neuron n's derivatives at time t. `by` is zeros, one for each row of `tangents.values`.

    It goes backwards within the step, so that only neurons whose past is read need derivatives.
    Beside a hidden layer, that is several times less work than `differentiate` does.
    """
    values, own, base = tangents.values, slot(tangents, n, t), (t - wiring.depth) * wiring.width
    tangent = values[own]
    for at in range(0, len(tangent), LANES):
        store(tangent, at, splat(0.0, LANES))
    by[own] = 1.0
    for neuron in range(n, -1, -1):
        here = slot(tangents, neuron, t)
        sensitivity, by[here] = by[here], 0.0
        if sensitivity != 0 and batch.computed[t, neuron]:
            activity = batch.tape[t, 1 + wiring.inputs + neuron]
            sensitivity *= slope(wiring.activation[neuron], activity)
            for k in range(wiring.first[neuron], wiring.first[neuron + 1]):
                tangent[k] = sensitivity * load(batch.tape, base + wiring.source[k], 1)[0]
            for k in range(wiring.first[neuron], wiring.driven[neuron]):
                read = slot(tangents, tangents.neuron[k], t - tangents.delay[k])
                by[read] += sensitivity * weights[k]
    for earlier in range(len(by)):
        factor, by[earlier] = by[earlier], 0.0
        if factor != 0:
            for at in range(0, len(tangent), LANES):
                total = fma(factor, load(values, (earlier, at), LANES), load(tangent, at, LANES))
                store(tangent, at, total)


@jit(_nrt=False)
def sketch_rows(
    wiring: Wiring,
    weights: Floats,
    batch: Batch,
    tangents: Tangents,
    start: int,
    folding: int,
    by: Floats,
    sketch: Floats,
    descent: Floats,
) -> int:
    """Add `folding` time steps to each row of `sketch`, and their part of J'e to `descent`.

    Returns the time to go on from.
    """
    end, first_output = min(start + folding * len(sketch), len(batch.tape)), wiring.outputs[0]
    drawn = start
    for t in range(start, end):
        for n in range(len(wiring.activation)):
            if tangents.wrap[n] or first_output <= 1 + wiring.inputs + n <= wiring.outputs[-1]:
                step_tangent(wiring, weights, batch, tangents, t, n, by)
        if scored(wiring, batch, t):
            folded = sketch[(t - start) // folding]
            for i, output in enumerate(wiring.outputs):
                tangent = tangents.values[slot(tangents, output - 1 - wiring.inputs, t)]
                drawn = drawn * 6364136223846793005 + 1442695040888963407  # Knuth's generator
                sign, error = (
                    1.0 if drawn < 0 else -1.0,
                    batch.targets[t, i] - batch.tape[t, output],
                )
                for k in range(len(weights)):
                    folded[k] += sign * tangent[k]
                    descent[k] += error * tangent[k]
    return end
