"""Measured records as batches: where a free run starts from, and how it is cut short."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import leastsq

from rnn_kernels.lddn.forward import Batch, run, sequence
from rnn_kernels.lddn.linear import neuron_states
from rnn_kernels.lddn.structure import Floats, Network, Record, Wiring

HIDDEN_PULL = 0.01  # holds in place the hidden states that a warm-up cannot see


def rows(batch: Batch, chosen: slice | NDArray[np.int64]) -> Batch:
    return Batch(batch.tape[chosen], batch.computed[chosen], batch.targets[chosen])


def joined(batches: Sequence[Batch]) -> Batch:
    return Batch(*map(np.concatenate, zip(*batches, strict=True)))


def free_run(network: Network, weights: Floats, record: Record, warmup: int) -> Batch:
    """A batch that starts from the state shown by the record's first `warmup` outputs.

    With none, that is the network's initial conditions. Otherwise the first samples fill the delay
    lines, and the batch begins with them as its history. Noise in those few would ring on through
    a slow plant, so the state is then fitted to the rest of the warm-up.
    """
    wiring, depth = network.wiring, network.wiring.depth
    filling = min(depth, warmup)
    batch = sequence(network, *record, forced=filling)
    if filling == 0:
        return batch
    batch.tape[:depth, 1 : 1 + wiring.inputs] = record.inputs[0]
    batch.tape[:depth, wiring.outputs] = record.outputs[0]
    run(wiring, weights, rows(batch, slice(depth + filling)))
    batch = rows(batch, slice(filling, None))
    batch.computed[:depth] = False
    if warmup > depth:
        _fit_state(wiring, weights, rows(batch, slice(warmup)))
    return batch


def _fit_state(wiring: Wiring, weights: Floats, batch: Batch) -> None:
    places, flat = neuron_states(wiring), batch.tape.reshape(-1)
    given = flat[places]
    pull = np.where(np.isin(places % wiring.width, wiring.outputs), 1.0, HIDDEN_PULL)
    shown = batch.tape[wiring.depth :, wiring.outputs[0] : wiring.outputs[-1] + 1]
    wanted = batch.targets[wiring.depth :]

    def errors(change: Floats) -> Floats:
        flat[places] = given + change
        run(wiring, weights, batch)
        return np.concatenate([(shown - wanted).ravel(), pull * change])

    if len(places) and np.abs(errors(0 * given)).max() < 1e6:  # else the network is running away
        errors(leastsq(errors, 0 * given, full_output=True, maxfev=8 * (len(places) + 1))[0])


def segmented(
    wiring: Wiring, weights: Floats, batch: Batch, starts: NDArray[np.int64], length: int
) -> Batch:
    """Pieces of one sequence from the rows `starts`, each starting from the measured outputs.

    Hidden states come from a pass in which the targets stand in for the outputs throughout.
    """
    depth = wiring.depth
    guided = Batch(batch.tape.copy(), batch.computed.copy(), batch.targets)
    guided.tape[depth:, wiring.outputs] = batch.targets[depth:]
    guided.computed[:, wiring.outputs - (1 + wiring.inputs)] = False
    run(wiring, weights, guided)
    offsets = np.arange(-depth, min(length, len(batch.tape)))
    index = (starts[:, None] + offsets).ravel()
    inside = index < len(batch.tape)
    live = np.tile(offsets >= 0, len(starts))[inside]
    computed = np.repeat(live[:, None], batch.computed.shape[1], axis=1)
    return Batch(guided.tape[index[inside]], computed, batch.targets[index[inside]])


def free_outputs(network: Network, weights: Floats, record: Record, warmup: int) -> Floats:
    """[time][output] for the whole record. Of its outputs, only the first `warmup` are read."""
    batch = free_run(network, weights, record, warmup)
    run(network.wiring, weights, batch)
    return batch.tape[len(batch.tape) - len(record.inputs) :, network.wiring.outputs]
