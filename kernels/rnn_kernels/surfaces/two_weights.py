"""log10 SSE of the paper's two-weight networks on a grid."""

import math
from collections.abc import Callable

import numpy as np

from rnn_kernels.codegen.elementary import log10_normal, tanh
from rnn_kernels.codegen.jit import jit
from rnn_kernels.codegen.simd import VECTOR_BYTES, fma, load, select, splat, store
from rnn_kernels.codegen.tracing import Value, traced
from rnn_kernels.surfaces.finder import Floats

LANES = VECTOR_BYTES // 2  # four registers
BLOCK = 256
A1, A2, SSE, W1 = range(4)
TINY = float(np.finfo(float).tiny)  # stands in for an SSE of zero, to keep its logarithm finite


def linear_cells(
    p: Floats, d: Floats, w1: Floats, w2: Floats, empty: Callable = np.empty
) -> Floats:
    """Eq. 20 and 23, as [w2][w1]. Right where the SSE itself would overflow."""
    safe_steps = int(100 / np.log2(2 + np.abs(w1).max() + np.abs(w2).max()))
    return _on_grid(_linear, empty, w1, w2, p, d, safe_steps)


def tanh_cells(p: Floats, d: Floats, w1: Floats, w2: Floats, empty: Callable = np.empty) -> Floats:
    """Eq. 41, 42 and 23, as [w2][w1]."""
    start = np.empty((3, max(len(w1), LANES)))  # at t = 2, which w2 does not reach (eq. 43)
    start[A1] = np.tanh(p[1] + np.resize(w1, start.shape[1]) * np.tanh(p[0]))
    start[A2] = a2 = np.tanh(np.tanh(p[0]))
    start[SSE] = d[0] ** 2 + (d[1] - a2) ** 2 + TINY
    return _on_grid(_tanh, empty, w1, w2, p, d, start, aligned(BLOCK, 4))


def aligned(columns: int, rows: int) -> Floats:
    """Scratch space. A vector that straddles two cache lines costs two loads."""
    room = np.empty(rows * columns + 8)
    return room[-room.ctypes.data // 8 % 8 :][: rows * columns].reshape(rows, columns)


def _on_grid(
    kernel: Callable, empty: Callable, w1: Floats, w2: Floats, *arguments: object
) -> Floats:
    padded = np.resize(w1, max(len(w1), LANES))
    cells = empty((len(w2), len(padded)))
    kernel(padded, w2, cells, *arguments)
    return cells[:, : len(w1)]


@jit
def _linear(xs: Floats, ys: Floats, cells: Floats, p: Floats, d: Floats, safe_steps: int) -> None:
    length, zero = len(p), splat(0.0, LANES)
    fixed = d[0] ** 2 + (d[1] - p[0]) ** 2 + TINY  # no weight reaches a(1) or a(2)
    for row in range(len(ys)):
        w2 = ys[row]
        for start in range(0, len(xs), LANES):
            column = min(start, len(xs) - LANES)
            w1 = load(xs, column, LANES)
            a, older, sse, decades = zero + p[0], zero, zero + fixed, zero
            t = 2
            while True:
                stop = min(t + safe_steps, length)
                while t < stop:
                    a, older = fma(w1, a, fma(w2, older, p[t - 1])), a
                    error = d[t] - a
                    sse = fma(error, error, sse)
                    t += 1
                if t == length:
                    break
                # Beside outputs this large the inputs and targets vanish, so they are not scaled.
                huge = sse > 2.0**700
                shrink = select(huge, 2.0**-150, 1.0)
                a, older, sse = a * shrink, older * shrink, sse * shrink * shrink
                decades += select(huge, 300 * math.log10(2), 0.0)
            store(cells, (row, column), log10_normal(sse) + decades)


@jit
def _tanh(
    xs: Floats, ys: Floats, cells: Floats, p: Floats, d: Floats, start: Floats, state: Floats
) -> None:
    """A step is one long chain of operations, so a block of cells takes each step together."""
    block = min(BLOCK, len(xs) // LANES * LANES)
    for row in range(len(ys)):
        w2 = ys[row]
        for begin in range(0, len(xs), block):
            span = min(block, (len(xs) - begin + LANES - 1) // LANES * LANES)
            left = min(begin, len(xs) - span)
            for i in range(0, span, LANES):
                store(state, (W1, i), load(xs, left + i, LANES))
                for part in range(3):
                    store(state, (part, i), load(start, (part, left + i), LANES))
            for t in range(2, len(p)):
                now, target = p[t], d[t]
                for i in range(0, span, LANES):
                    a1, a2 = load(state, (A1, i), LANES), load(state, (A2, i), LANES)
                    if t < len(p) - 1:
                        net = fma(load(state, (W1, i), LANES), a1, fma(w2, a2, now))
                        store(state, (A1, i), tanh(net))
                    a2 = _tanh_within_one(a1)
                    store(state, (A2, i), a2)
                    error = target - a2
                    store(state, (SSE, i), fma(error, error, load(state, (SSE, i), LANES)))
            for i in range(0, span, LANES):
                store(cells, (row, left + i), log10_normal(load(state, (SSE, i), LANES)))


@traced
def _tanh_within_one(x: Value) -> Value:
    """Within 1e-15 for |x| <= 1. It interpolates tanh(x) / x at seven Chebyshev points of x^2."""
    z = x * x
    odd = fma(fma(z + 382.91833100206753, z, 17621.222631886656), z, 137580.80947701752)
    even = fma(fma(z, 28.23303429608075, 3199.3078866800593), z, 63481.49245755334)
    return x * odd / fma(even, z, 137580.80947701758)
