"""The SSE of any layered network over a plane of its weights, for a vector of points at once.

The kernel walks the tables of `lddn.structure`, so one compilation serves every architecture. It
has its own loop for eq. 51 because most weights are the same in every lane and need no vector.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from rnn_kernels.codegen.elementary import log10, sigmoid, tanh
from rnn_kernels.codegen.jit import jit
from rnn_kernels.codegen.simd import (
    VECTOR_BYTES,
    fma,
    load,
    maximum,
    reduce_any,
    select,
    splat,
    store,
)
from rnn_kernels.codegen.tracing import Array, Value, traced
from rnn_kernels.lddn.structure import LINEAR, TANH, Indices, Network
from rnn_kernels.surfaces import finder
from rnn_kernels.surfaces.finder import MARK, MARK_SLOPE, MISS, READINGS, Floats
from rnn_kernels.surfaces.two_weights import TINY, aligned

LANES = VECTOR_BYTES  # eight registers
PART = LANES // 2  # tanh needs the other registers
ONE = np.uint32(1)
SSE, RISE, DECADES, FASTEST = 0, 1, READINGS, READINGS + 1  # running sums, beside the readings
HUGE, LARGE, SHRINK = 2.0**400, 2.0**250, 2.0**-100


class Tables(NamedTuple):
    """A network and its data, as the kernel reads them."""

    first: Indices  # neuron n's fixed weights start at [2n], and those that vary at [2n + 1]
    source: Indices
    activation: Indices
    outputs: Indices
    plane: Floats  # [weight][3]: the weight is [0] + w1 [1] + w2 [2]
    history: Floats  # the tape before t = 1, flat
    drive: Floats  # [time][neuron]: what inputs and biases add through fixed weights
    inputs: Floats  # [time][1, inputs...], or no columns if no varying weight reads them
    targets: Floats  # [time][output]
    emphasis: Floats  # [time]: what each squared error counts for
    width: int


class Slice:
    """A network's SSE over a plane, which is [3][weight]: its origin and two directions."""

    def __init__(
        self,
        network: Network,
        plane: Floats,
        inputs: Floats,
        targets: Floats,
        emphasis: Floats | None = None,
    ) -> None:
        wiring, tape = network.wiring, network.tape(inputs)
        moves, outside = plane[1:].any(axis=0), wiring.columns <= wiring.inputs
        drive = np.zeros((len(inputs), len(wiring.activation)))
        neurons, lags, columns = wiring.neurons, wiring.depth - wiring.delays, wiring.columns
        for k in np.flatnonzero(outside & ~moves):
            drive[:, neurons[k]] += plane[0, k] * tape[lags[k] :][: len(inputs), columns[k]]
        (order,) = np.nonzero(moves | ~outside)
        keys = (2 * neurons + moves)[order]
        order = order[np.argsort(keys, kind="stable")]
        self.tables = Tables(
            np.searchsorted(np.sort(keys), np.arange(2 * drive.shape[1] + 1)).astype(np.uint32),
            wiring.source[order],
            wiring.activation,
            wiring.outputs,
            np.ascontiguousarray(plane.T[order], float),
            network.history.flatten(),
            drive,
            tape[wiring.depth :, : 1 + wiring.inputs if (moves & outside).any() else 0].copy(),
            np.array(targets, float, order="C").reshape(len(inputs), len(wiring.outputs)),
            np.ones(len(inputs)) if emphasis is None else np.array(emphasis, float),
            wiring.width,
        )
        self.ring = 1 << ((wiring.depth + 1) * wiring.width - 1).bit_length()

    def levels(self, w1: Floats, w2: Floats) -> Floats:
        """log10 SSE at each point."""
        return self._run(w1, w2, slopes=False)[finder.LEVEL]

    def probe(self, w1: Floats, w2: Floats) -> Floats:
        """A `finder.Probe`. Slopes are exact: they are carried forwards with the signals."""
        return self._run(w1, w2, slopes=True)

    def _run(self, w1: Floats, w2: Floats, slopes: bool) -> Floats:
        count = max(len(w1), LANES)
        points = np.zeros((2, count))
        points[:, : len(w1)] = w1, w2
        readings = np.empty((READINGS if slopes else 1, count))
        sizes = self.ring, self.ring, len(self.tables.source), READINGS + 2
        _kernel(slopes)(self.tables, points, readings, *(aligned(LANES, size) for size in sizes))
        return readings[:, : len(w1)]


@traced
def _get(rows: Array, row: Any) -> Value:
    return load(rows, row * LANES, LANES)


@traced
def _put(rows: Array, row: Any, x: Any) -> None:
    store(rows, row * LANES, splat(x, LANES))


@traced
def _add(rows: Array, row: Any, a: Any, b: Any) -> None:
    _put(rows, row, fma(a, b, _get(rows, row)))


@jit(inline=True)
def _shrink(rows: Floats, lanes: Any) -> None:
    """Scale down what has exploded. Beside it the rest vanishes, scaled or not."""
    for place in range(len(rows)):
        a = _get(rows, place)
        _put(rows, place, select(lanes & (abs(a) > LARGE), a * SHRINK, a))


@cache
def _kernel(slopes: bool) -> Any:
    @jit
    def run(
        net: Tables,
        points: Floats,
        readings: Floats,
        tape: Floats,
        tangent: Floats,
        weights: Floats,
        sums: Floats,
    ) -> None:
        first, source, activation, outputs, plane, history, drive, inputs, targets = net[:9]
        emphasis, width = net[9:]
        ring, count = len(tape) - 1, points.shape[1]
        for start in range(0, count, LANES):
            at = min(start, count - LANES)
            w1, w2 = load(points, at, LANES), load(points, count + at, LANES)
            for n in range(len(activation)):
                for k in range(first[2 * n + 1], first[2 * n + 2]):
                    _put(weights, k, fma(w1, plane[k, 1], fma(w2, plane[k, 2], plane[k, 0])))
            for place in range(len(tape)):
                _put(tape, place, history[place] if place < len(history) else 0.0)
                if slopes:
                    _put(tangent, place, 0.0)
            for row in range(len(sums)):
                _put(sums, row, 0.0)
            mixture = 1.0

            for t in range(len(drive)):
                oldest, overflowing = t * width, False
                now = oldest + len(history)
                for i in range(inputs.shape[1]):
                    _put(tape, now + i & ring, inputs[t, i])
                    _put(tangent, now + i & ring, 0.0)
                for n in range(len(activation)):
                    a, da = splat(drive[t, n], LANES), splat(0.0, LANES)
                    k, moving, stop = first[2 * n], first[2 * n + 1], first[2 * n + 2]
                    while k < moving:  # eq. 51
                        place = oldest + source[k] & ring
                        a = fma(plane[k, 0], _get(tape, place), a)
                        if slopes:
                            da = fma(plane[k, 0], _get(tangent, place), da)
                        k += ONE
                    while k < stop:
                        place = oldest + source[k] & ring
                        a = fma(_get(weights, k), _get(tape, place), a)
                        if slopes:
                            da = fma(plane[k, 1], _get(tape, place), da)
                            da = fma(_get(weights, k), _get(tangent, place), da)
                        k += ONE
                    place = now + width - len(activation) + n & ring
                    _put(tape, place, a)
                    if slopes:
                        _put(tangent, place, da)
                    if activation[n] == LINEAR:
                        overflowing |= reduce_any(abs(a) > HUGE)
                        continue
                    for part in range(place * LANES, (place + 1) * LANES, PART):  # eq. 52
                        b = load(tape, part, PART)
                        b = tanh(b) if activation[n] == TANH else sigmoid(b)
                        store(tape, part, b)
                        if slopes:
                            gain = fma(-b, b, 1.0) if activation[n] == TANH else fma(-b, b, b)
                            store(tangent, part, gain * load(tangent, part, PART))
                    if slopes:
                        mixture += 0.618034 if mixture < 1 else -0.381966  # never repeats
                        _add(sums, MARK, mixture, _get(tape, place))
                        _add(sums, MARK_SLOPE, mixture, _get(tangent, place))

                for i in range(len(outputs)):  # eq. 23
                    place = now + outputs[i] & ring
                    error = _get(tape, place) - targets[t, i]
                    _add(sums, SSE, emphasis[t] * error, error)
                    if slopes:
                        da, fastest = _get(tangent, place), _get(sums, FASTEST)
                        _add(sums, RISE, emphasis[t] * error, da)
                        _put(sums, MISS, select(abs(da) > fastest, error, _get(sums, MISS)))
                        _put(sums, FASTEST, maximum(fastest, abs(da)))
                if overflowing:
                    peak = splat(0.0, LANES)
                    for place in range(len(tape)):
                        peak = maximum(peak, abs(_get(tape, place)))
                    lanes = peak > HUGE / 2**50  # those nearly there too, to come here less often
                    _shrink(tape, lanes)
                    if slopes:
                        _shrink(tangent, lanes)
                    lanes &= _get(sums, SSE) > LARGE**2
                    for row in (SSE, RISE):
                        _put(sums, row, _get(sums, row) * select(lanes, SHRINK**2, 1.0))
                    _add(sums, DECADES, select(lanes, -2.0, 0.0), math.log10(SHRINK))

            sse = _get(sums, SSE) + TINY
            _put(sums, finder.LEVEL, log10(sse) + _get(sums, DECADES))
            if slopes:
                place = (len(drive) - 1) * width + len(history) + outputs[0] & ring
                _put(sums, finder.SLOPE, _get(sums, RISE) / sse * (2 / math.log(10)))
                _put(sums, finder.LAST, _get(tape, place))
                _put(sums, finder.LAST_SLOPE, _get(tangent, place))
            for row in range(len(readings)):
                store(readings, (row, at), _get(sums, row))

    return run
