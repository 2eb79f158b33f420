"""Matrices with padded rows, and their products, tiled to fit the registers."""

from collections.abc import Iterator
from typing import Any

from llvmlite import ir

from rnn_kernels import simd
from rnn_kernels.simd import fma, shuffle
from rnn_kernels.smrnn.flow import Variable, each, known, least, loop, pieces, subroutine, when
from rnn_kernels.tracing import Array, Value, builder, convert

TILE_ROWS = [4, 2, 1]
TILE_VECTORS = [3, 2, 1] if simd.REGISTERS == 16 else [4, 2, 1]
CACHE_BLOCK = 128


def lanes_of(element: ir.Type) -> int:
    return simd.VECTOR_BYTES // (4 if element == ir.FloatType() else 8)


class Matrix:
    """`m[row, column]` is the vector that starts there, and `m.scalar(row, column)` one number."""

    def __init__(self, array: Array, stride: Any, step: Any = 1):
        self.array, self.stride, self.step = array, stride, step
        self.lanes = lanes_of(array.element)

    def at(self, row: Any, column: Any = 0) -> "Matrix":
        address = self.array.address(row * self.stride + column * self.step)
        return Matrix(Array(address, self.array.element, ()), self.stride, self.step)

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
        simd.store(self.array, place[0] * self.stride + place[1], x)

    def clear(self, rows: Any) -> None:
        for row in each(rows):
            for column in self.columns():
                self[row, column] = 0


def fold(vectors: list[Value], keep: int = 1) -> list[Value]:
    """Add up each vector's runs of `keep` lanes, and pack the sums side by side."""
    lanes, size, total = vectors[0].lanes, keep, len(vectors) * keep
    assert lanes
    while size < lanes:
        low = [i + (lanes - size) * (i // size % 2) for i in range(lanes)]
        high = [i + size for i in low]
        if size == 1 and lanes >= 4 and vectors[0].bits == 32:  # the same sums, by cheaper shuffles
            low = [i // 4 * 4 + i % 4 // 2 + lanes * (i % 2) for i in range(lanes)]
            high = [i + 2 for i in low]
        vectors += [simd.full_like(vectors[0], 0)] * (len(vectors) % 2)
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [shuffle(a, b, low) + shuffle(a, b, high) for a, b in pairs]
        size *= 2
    return [shuffle(x, x, range(min(total, lanes))) for x in vectors]


def _tile(out: Matrix, a: Matrix, b: Matrix, plus: Any, rows: int, inner: Any, width: int) -> None:
    cells = [(i, j * out.lanes) for i in range(rows) for j in range(width)]
    # A small tile alone would wait on its own sums, so it keeps several.
    ways = max(1, min(4 // len(cells), inner // 2)) if known(inner) else 1
    sums = [{cell: Variable(out.constant(-0.0)) for cell in cells} for _ in range(ways)]
    if plus is not None:
        source, wanted = plus
        with when(wanted):
            for cell in cells:
                sums[0][cell].set(source[cell])
    for k in each(inner):
        right = {j: b[k, j] for _, j in cells[:width]}
        left = [out.constant(a.scalar(i, k)) for i in range(rows)]
        for (i, j), total in sums[k % ways if ways > 1 else 0].items():
            total.set(fma(left[i], right[j], total.get()))
    for cell in cells:
        parts = [way[cell].get() for way in sums]
        while len(parts) > 1:
            parts = [*parts[2:], parts[0] + parts[1]]
        out[cell] = parts[0]


def _tiles(
    out: Matrix, a: Matrix, b: Matrix, plus: Matrix, add: Value, rows: Any, inner: Any, columns: Any
) -> None:
    for j, width in pieces(columns // out.lanes, TILE_VECTORS):
        j = j * out.lanes
        for i, height in pieces(rows, TILE_ROWS):
            _tile(out.at(i, j), a.at(i), b.at(0, j), (plus.at(i, j), add), height, inner, width)


def _blocked_product(*arguments: Any) -> None:
    out_array, plus_array, stride, a_array, a_stride, a_step, b_array, b_stride = arguments[:8]
    add, rows, inner, columns = arguments[8:]
    out, a, b = (
        Matrix(out_array, stride),
        Matrix(a_array, a_stride, a_step),
        Matrix(b_array, b_stride),
    )
    for i in loop(rows, step=CACHE_BLOCK):
        for k in loop(inner, step=CACHE_BLOCK):
            so_far = builder().select((k == 0).ir, plus_array.data, out_array.data)
            plus = Matrix(Array(so_far, out_array.element, ()), stride).at(i)
            sizes = least(rows - i, CACHE_BLOCK), least(inner - k, CACHE_BLOCK), columns
            _tiles(out.at(i), a.at(i, k), b.at(k), plus, (add | k) != 0, *sizes)


def product(
    out: Matrix,
    a: Matrix,
    b: Matrix,
    rows: Any,
    inner: Any,
    columns: Any,
    plus: Matrix | None = None,
) -> None:
    """out = a b + plus. `columns` is a whole number of vectors; `plus` is laid out like `out`."""
    add, plus = int(plus is not None), plus or out
    if known(rows) + known(inner) + known(columns) >= 2:
        _tiles(out, a, b, plus, convert(add, ir.IntType(1)), rows, inner, columns)
    else:
        operands = out.array, plus.array, out.stride, a.array, a.stride, a.step, b.array, b.stride
        subroutine(_blocked_product, *operands, add, rows, inner, columns)


def _dot_tile(out: Matrix, a: Matrix, b: Matrix, rows: int, count: int, filled: int) -> None:
    """Rows of `a` times `count` rows of `b`, of which those past `filled` are taken as zero."""
    sums = [[Variable(out.constant(-0.0)) for _ in range(min(count, filled))] for _ in range(rows)]
    for k in a.columns():
        left = [a[i, k] for i in range(rows)]
        for j in range(len(sums[0])):
            right = b[j, k]
            for i in range(rows):
                sums[i][j].set(fma(left[i], right, sums[i][j].get()))
    zeros = [out.constant(0)] * (count - len(sums[0]))
    for n, x in enumerate(fold([x for row in sums for x in [*map(Variable.get, row), *zeros]])):
        assert x.lanes
        for lane in range(0, x.lanes, run := min(count, x.lanes)):
            out[divmod(n * x.lanes + lane, count)] = shuffle(x, x, range(lane, lane + run))


def _dots(
    out_array: Array, width: Any, a_array: Array, b_array: Array, inner: Any, rows: Any
) -> None:
    out, a, b = Matrix(out_array, width), Matrix(a_array, inner), Matrix(b_array, inner)
    cells = max(8, out.lanes)
    for j in loop(width, step=cells):
        for i, height in pieces(rows, TILE_ROWS):
            for k in loop(j + cells, j, count := cells // height):
                _dot_tile(out.at(i, k), a.at(i), b.at(k), height, count, count)


def product_transposed(out: Matrix, a: Matrix, b: Matrix, rows: Any, senders: Any) -> None:
    """out = a bᵀ, as dot products, so that weights need no transposed copy."""
    if not known(senders):
        subroutine(_dots, out.array, out.stride, a.array, b.array, a.stride, rows)
        return
    for i in each(rows):
        for j in range(0, senders, out.lanes):
            _dot_tile(out.at(i, j), a.at(i), b.at(j), 1, out.lanes, senders - j)
