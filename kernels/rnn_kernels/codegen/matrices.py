"""Matrices with padded rows, and their products, tiled to fit the registers."""

import itertools
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

from llvmlite import ir

from rnn_kernels.codegen import simd
from rnn_kernels.codegen.flow import (
    Variable,
    each,
    index,
    known,
    least,
    loop,
    pieces,
    prefetch,
    subroutine,
    when,
)
from rnn_kernels.codegen.simd import fma, shuffle
from rnn_kernels.codegen.tracing import Array, Value, builder, convert

# A tile is rows by vectors. Its sums and operands fill the registers.
WIDEST_TILE = 3 if simd.REGISTERS == 16 else 4
CACHE_BLOCK = 128
STREAMS = 16  # rows that the processor can fetch ahead at once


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


def exchange(a: Value, b: Value, size: int) -> list[Value]:
    """Swaps the odd runs of `size` lanes in `a` with the even ones in `b`."""
    assert a.lanes
    low = [i + (a.lanes - size) * (i // size % 2) for i in range(a.lanes)]
    return [shuffle(a, b, low), shuffle(a, b, [i + size for i in low])]


def fold(vectors: list[Value], keep: int = 1) -> list[Value]:
    """Shrinks each vector to `keep` lanes by adding, and packs the results side by side."""
    lanes, size, total = vectors[0].lanes, keep, len(vectors) * keep
    assert lanes
    while size < lanes:
        vectors = vectors + [simd.full_like(vectors[0], 0)] * (len(vectors) % 2)
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        if size == 1 and vectors[0].bits == 32:  # the same sums, by cheaper shuffles
            low = [i // 4 * 4 + i % 4 // 2 + lanes * (i % 2) for i in range(lanes)]
            high = [i + 2 for i in low]
            vectors = [shuffle(a, b, low) + shuffle(a, b, high) for a, b in pairs]
        else:
            vectors = [operator.add(*exchange(a, b, size)) for a, b in pairs]
        size *= 2
    return [shuffle(x, x, range(min(total, lanes))) for x in vectors]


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


class Product(NamedTuple):
    """out = a b, plus `plus` if `add` is true at run time."""

    out: Matrix
    a: Matrix
    b: Matrix
    plus: Matrix
    add: Value

    def at(self, i: Any, k: Any, j: Any) -> "Product":
        out, a, b, plus, add = self
        return Product(out.at(i, j), a.at(i, k), b.at(k, j), plus.at(i, j), add)

    def tiles(self, rows: Any, inner: Any, columns: Any) -> None:
        widest = 2 if known(rows, inner) else WIDEST_TILE  # unrolled, narrow tiles mean less code
        for j, width in pieces(columns // self.out.lanes, widest):
            if known(inner):  # the shape then decides the order of the sums, and so stored results
                tallest = 5 if known(rows) else 4
            else:  # rows of `a` that are not neighbours each need a register for their address
                most = 12 if known(columns, self.a.stride) and self.a.stride == 1 else 6
                tallest = min(most, (simd.REGISTERS - 1 - width) // width)
            for i, height in pieces(rows, tallest):
                self.at(i, 0, j * self.out.lanes).tile(height, inner, width)

    def tile(self, rows: int, inner: Any, width: int) -> None:
        out, a, b, plus, add = self
        columns = range(0, width * out.lanes, out.lanes)
        cells = [(i, j) for i in range(rows) for j in columns]
        # A small tile would wait on its own sums, so it keeps several of each.
        ways = max(1, min(8 // len(cells), inner // 2)) if known(inner) else 1
        sums = [{cell: Variable(out.constant(-0.0)) for cell in cells} for _ in range(ways)]
        # Walking down a large matrix defeats the processor's own prefetching.
        ahead = [] if known(inner) or width < WIDEST_TILE else [columns.stop + out.lanes]
        with when(add):
            for cell in cells:
                sums[0][cell].set(plus[cell])
            for i, j, more in itertools.product(range(rows), ahead, (0, 2 * out.lanes)):
                prefetch(plus.at(i, j + more).array)
        for k in each(inner):
            right = {j: b[k, j] for j in columns}
            for j in ahead:
                prefetch(b.at(k, j + out.lanes).array)
            way, column = sums[k % ways if ways > 1 else 0], a.at(0, k)
            for i in range(rows):
                left = out.constant(column.scalar(i, 0))
                for j in columns:
                    way[i, j].set(fma(left, right[j], way[i, j].get()))
        for cell in cells:
            parts = [way[cell].get() for way in sums]
            while len(parts) > 1:
                parts = [*parts[2:], parts[0] + parts[1]]
            out[cell] = parts[0]


def _blocked_product(out: Array, plus: Array, a: Array, b: Array, *integers: Value) -> None:
    stride, a_stride, a_step, b_stride, add, rows, inner, columns = integers
    operands = Matrix(out, stride), Matrix(a, a_stride, a_step), Matrix(b, b_stride)
    band = simd.select(add != 0, STREAMS, CACHE_BLOCK)
    for i in loop(rows, step=band):
        for k in loop(inner, step=CACHE_BLOCK):
            so_far = Array(builder().select((k == 0).ir, plus.data, out.data), out.element, ())
            block = Product(*operands, Matrix(so_far, stride), (add | k) != 0).at(i, k, 0)
            block.tiles(least(rows - i, band), least(inner - k, CACHE_BLOCK), columns)


def product(out: Matrix, a: Matrix, b: Matrix, sizes: tuple, plus: Matrix | None = None) -> None:
    """out = a b + plus, where `sizes` is (rows, inner, columns) and the columns are whole vectors.

    With most sizes known the code is inlined. All other products share one subroutine.
    """
    add, plus = int(plus is not None), plus or out
    if sum(map(known, sizes)) >= 2:
        Product(out, a, b, plus, index(add) != 0).tiles(*sizes)
    else:
        arrays, strides = (m.array for m in (out, plus, a, b)), (a.stride, a.step, b.stride)
        varying = map(index, (add, *sizes[:2]))
        subroutine(_blocked_product, *arrays, out.stride, *strides, *varying, sizes[2])


def _dot_tile(out: Matrix, a: Matrix, b: Matrix, count: int) -> None:
    """One vector of `out`: the row `a` times `count` rows of `b`, and then zeros."""
    sums = [Variable(out.constant(-0.0)) for _ in range(count)]
    for k in a.columns():
        for j, total in enumerate(sums):
            total.set(fma(a[0, k], b[j, k], total.get()))
    zeros = [out.constant(0)] * (out.lanes - count)
    out[0, 0] = fold([*map(Variable.get, sums), *zeros])[0]


def product_transposed(out: Matrix, a: Matrix, b: Matrix, rows: Any, senders: Any) -> None:
    """out = a bᵀ, as dot products, so that weights need no transposed copy."""
    if known(senders):
        for i in each(rows):
            for j in range(0, senders, out.lanes):
                _dot_tile(out.at(i, j), a.at(i), b.at(j), min(senders - j, out.lanes))
        return
    for first in loop(senders, step=out.lanes):  # outermost, so that a large `b` is read once
        for i in each(rows):
            _dot_tile(out.at(i, first), a.at(i), b.at(first), out.lanes)


DOT_ROWS = 4  # `add_dot_products` takes this many rows of `b` at a time


def _dot_products(out: Array, a: Array, b: Array, *integers: Any) -> None:
    stride, width, a_jump, b_jump, parts, rows, columns = integers
    result, left, right = Matrix(out, stride), Matrix(a, width), Matrix(b, width)
    across = min(DOT_ROWS, result.lanes)
    for i, height in pieces(rows, (simd.REGISTERS - 1) // (across + 1)):
        for j in loop(columns, step=across):
            sums = [[Variable(result.constant(0)) for _ in range(across)] for _ in range(height)]
            for part in loop(parts):
                a_rows, b_rows = left.at(i, part * a_jump), right.at(j, part * b_jump)
                for k in left.columns():
                    xs = [a_rows[row, k] for row in range(height)]
                    for column in range(across):
                        y = b_rows[column, k]
                        for x, totals in zip(xs, sums, strict=True):
                            totals[column].set(fma(x, y, totals[column].get()))
            folded = fold([total.get() for totals in sums for total in totals])
            for row in range(height):
                n, lane = divmod(row * across, result.lanes)
                dots = shuffle(folded[n], folded[n], range(lane, lane + across))
                result[i + row, j] = result.load(i + row, j, across) + dots


def add_dot_products(out: Matrix, a: Matrix, b: Matrix, jumps: tuple, sizes: tuple) -> None:
    """out += the sum of a bᵀ over several pairs of narrow matrices of one known width.

    `jumps` is how far each `a`, and each `b`, lies from the last. `sizes` is (pairs, rows of a,
    rows of b). `b` is read up to a multiple of `DOT_ROWS`.
    """
    arrays, integers = (m.array for m in (out, a, b)), map(index, (*jumps, *sizes))
    subroutine(_dot_products, *arrays, out.stride, a.stride, *integers)
