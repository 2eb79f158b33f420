"""Matrices with padded rows, and the shuffles that transpose them and sum their lanes."""

import operator
from collections.abc import Iterator
from typing import Any

from llvmlite import ir

from rnn_kernels.codegen import simd
from rnn_kernels.codegen.flow import afresh, each, index, loop, subroutine
from rnn_kernels.codegen.simd import shuffle
from rnn_kernels.codegen.tracing import Array, Value, convert


def lanes_of(element: ir.Type) -> int:
    return simd.VECTOR_BYTES // (4 if element == ir.FloatType() else 8)


class Matrix:
    """`m[row, column]` is the vector that starts there, and `m.scalar(row, column)` one number."""

    def __init__(self, array: Array, stride: Any, step: Any = 1):
        self.array, self.stride, self.step = array, stride, step
        self.lanes = lanes_of(array.element)

    def at(self, row: Any, column: Any = 0) -> "Matrix":
        start = self.array.at(row * self.stride + column * self.step)
        return Matrix(start, self.stride, self.step)

    def afresh(self) -> "Matrix":
        """See `flow.afresh`."""
        return Matrix(afresh(self.array), afresh(self.stride), afresh(self.step))

    @property
    def T(self) -> "Matrix":
        """Good for scalars only."""
        return Matrix(self.array, self.step, self.stride)

    def columns(self) -> Iterator[Any]:
        """Where the vectors of a row start."""
        return each(self.stride, self.lanes)

    def constant(self, x: Any, lanes: int | None = None) -> Value:
        return convert(x, self.array.element, lanes or self.lanes)

    def scalar(self, row: Any, column: Any) -> Value:
        return self.array[row * self.stride + column * self.step]

    def load(self, row: Any, column: Any, lanes: int) -> Value:
        return simd.load(self.array, row * self.stride + column, lanes)

    def __getitem__(self, place: tuple[Any, Any]) -> Value:
        return self.load(*place, self.lanes)

    def __setitem__(self, place: tuple[Any, Any], x: Any) -> None:
        x = x if isinstance(x, Value) else self.constant(x)
        simd.store(self.array, place[0] * self.stride + place[1] * self.step, x)

    def clear(self, rows: Any) -> None:
        for row in each(rows):
            for column in self.columns():
                self[row, column] = 0


def add_row(out: Matrix, source: Matrix, count: Any) -> None:
    """Adds the first `count` numbers of a row."""
    lane = simd.lane_numbers(out.lanes)
    for j in each(count, out.lanes):
        out[0, j] += simd.select(lane < count - j, source[0, j], 0)


def exchange(a: Value, b: Value, size: int) -> list[Value]:
    """Swaps the odd runs of `size` lanes in `a` with the even ones in `b`."""
    assert a.lanes
    low = [i + (a.lanes - size) * (i // size % 2) for i in range(a.lanes)]
    return [shuffle(a, b, low), shuffle(a, b, [i + size for i in low])]


def fold(vectors: list[Value], keep: int = 1, parts: int = 1) -> list[Value]:
    """Shrinks each vector to `keep` lanes by adding, and packs the results side by side.

    Each of a vector's `parts` is folded by itself. Lanes that are left over hold zeros.
    """
    lanes, size = vectors[0].lanes, keep
    assert lanes
    while size < lanes // parts:
        vectors = vectors + [simd.full_like(vectors[0], 0)] * (len(vectors) % 2)
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        if size == 1 and vectors[0].bits == 32:  # the same sums, by cheaper shuffles
            low = [i // 4 * 4 + i % 4 // 2 + lanes * (i % 2) for i in range(lanes)]
            high = [i + 2 for i in low]
            vectors = [shuffle(a, b, low) + shuffle(a, b, high) for a, b in pairs]
        else:
            vectors = [operator.add(*exchange(a, b, size)) for a, b in pairs]
        size *= 2
    return vectors


def transposed(rows: list[Value]) -> list[Value]:
    """The columns of a square of vectors."""
    rows, size = list(rows), 1
    while size < len(rows):
        for k in range(len(rows)):
            if not k & size:
                rows[k], rows[k + size] = exchange(rows[k], rows[k + size], size)
        size *= 2
    return rows


def _transpose(out: Array, source: Array, *integers: Value) -> None:
    out_stride, stride, rows, columns = integers
    result, matrix = Matrix(out, out_stride), Matrix(source, stride)
    for i in loop(rows, step=matrix.lanes):
        for j in loop(columns, step=matrix.lanes):
            square = [matrix[i + k, j] for k in range(matrix.lanes)]
            for k, row in enumerate(transposed(square)):
                result[j + k, i] = row


def transpose(out: Matrix, matrix: Matrix, rows: Any, columns: Any) -> None:
    """Works in whole squares of vectors, so both matrices need room to round their sizes up."""
    integers = map(index, (out.stride, matrix.stride, rows, columns))
    subroutine(_transpose, out.array, matrix.array, *integers)
