"""Matrix products, in tiles whose sums and operands fill the registers."""

import itertools
from typing import Any, NamedTuple

from rnn_kernels.codegen import simd
from rnn_kernels.codegen.flow import (
    Variable,
    afresh,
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
from rnn_kernels.codegen.matrices import Matrix, fold
from rnn_kernels.codegen.simd import fma, select, shuffle
from rnn_kernels.codegen.tracing import Array, Value, builder

USUAL_WIDTH = 3 if simd.REGISTERS == 16 else 4  # of a tile, in vectors
GREATEST_WIDTH = 8  # for a single row
BUSY = 8  # independent sums that keep the processor's multipliers busy
CACHE_BLOCK = 128
STREAMS = 16  # rows that the processor can fetch ahead at once

Sums = dict[tuple[int, int], Variable]  # of a tile, by row and column


class Factors(NamedTuple):
    """The product a b, where `a` has `inner` columns."""

    a: Matrix
    b: Matrix
    inner: Any

    def accumulate(self, sums: Sums, k: Any) -> None:
        """Adds column k of `a` times row k of `b`."""
        rows, columns = (list(dict.fromkeys(axis)) for axis in zip(*sums, strict=True))
        column, right = self.a.at(0, k), {j: self.b[k, j] for j in columns}
        if not known(self.inner) and len(columns) == USUAL_WIDTH and len(rows) > 1:
            # Walking down a large matrix defeats the processor's own prefetching.
            prefetch(self.b.at(k, (USUAL_WIDTH + 2) * self.b.lanes).array)
        for i in rows:
            left = self.b.constant(column.scalar(i, 0))
            for j in columns:
                sums[i, j].set(fma(left, right[j], sums[i, j].get()))


def _rotate(ways: list[Sums]) -> None:
    """Gives the next way its turn. In registers this costs nothing."""
    for cell in ways[0]:
        values = [way[cell].get() for way in ways]
        for way, value in zip(ways, values[1:] + values[:1], strict=True):
            way[cell].set(value)


def _tallest(width: int) -> int:
    """The rows of a tile that the registers have room for."""
    return 1 if width > USUAL_WIDTH else (simd.REGISTERS - 1 - width) // width


class Product(NamedTuple):
    """out = the sum of the terms, plus `plus` if `add` is true at run time."""

    out: Matrix
    terms: list[Factors]
    plus: Matrix
    add: Value
    any_order: bool = False  # of the additions

    def at(self, i: Any, j: Any) -> "Product":
        terms = [Factors(a.at(i), b.at(0, j), inner) for a, b, inner in self.terms]
        return self._replace(out=self.out.at(i, j), terms=terms, plus=self.plus.at(i, j))

    def afresh(self) -> "Product":
        terms = [Factors(a.afresh(), b.afresh(), afresh(inner)) for a, b, inner in self.terms]
        return self._replace(out=self.out.afresh(), terms=terms, plus=self.plus.afresh())

    def tiles(self, rows: Any, columns: Any) -> None:
        """Covers `out` with tiles, strip by strip. Each shape of tile is compiled once."""
        (a, _, inner), vectors = self.terms[-1], columns // self.out.lanes
        if known(inner):  # the shape then decides the order of the sums, and so stored results
            widths = pieces(vectors, 2 if known(rows) else USUAL_WIDTH)
        elif known(vectors):
            widths = pieces(vectors, USUAL_WIDTH)
        else:
            widest = select(index(rows) == 1, GREATEST_WIDTH, USUAL_WIDTH)
            widths = pieces(vectors, GREATEST_WIDTH, widest)
        for j, width in widths:
            strip = self.at(0, j * self.out.lanes)
            if known(inner):
                tallest = 5 if known(rows) else 4
            else:  # rows of `a` that are not neighbours each need a register for their address
                neighbours = known(columns, a.stride) and a.stride == 1
                tallest = min(12 if neighbours else 6, _tallest(width))
            for i, height in pieces(rows, tallest):
                # One of many shapes, whose addresses should not all be worked out in advance.
                among_many = not known(inner) and not known(rows)
                (strip.afresh() if among_many else strip).at(i, 0).tile(height, width)

    def _ways(self, cells: int) -> int:
        """A small tile would wait on its own sums, so it keeps several of each."""
        inner = self.terms[-1].inner
        most = inner // 2 if known(inner) else 4 if self.any_order else 1
        return max(1, min(BUSY // cells, most))

    def tile(self, rows: int, width: int) -> None:
        """Computes the corner of `out` that is so many rows by so many vectors."""
        out, plus, lanes = self.out, self.plus, self.out.lanes
        cells = list(itertools.product(range(rows), range(0, width * lanes, lanes)))
        ways = self._ways(len(cells))
        sums = [{cell: Variable(out.constant(-0.0)) for cell in cells} for _ in range(ways)]
        with when(self.add):
            for cell in cells:
                sums[0][cell].set(plus[cell])
            if not known(self.terms[-1].inner) and width == USUAL_WIDTH:
                for i, ahead in itertools.product(range(rows), (1, 3)):
                    prefetch(plus.at(i, (width + ahead) * lanes).array)
        for term in self.terms:
            if known(term.inner):
                for k in range(term.inner):
                    term.accumulate(sums[k % ways], k)
                continue
            odd = term.inner % ways if ways > 1 else 0
            for first in each(odd):
                term.accumulate(sums[0], first)
                _rotate(sums)
            for first in loop(term.inner, odd, ways):
                for way in range(ways):
                    term.accumulate(sums[way], first + way)
        for cell in cells:
            parts = [way[cell].get() for way in sums]
            while len(parts) > 1:
                parts = [*parts[2:], parts[0] + parts[1]]
            out[cell] = parts[0]


def _blocked_product(
    any_order: int, out: Array, stride: Any, plus: Array, plus_stride: Any, *more: Any
) -> None:
    """The last term goes in blocks that fit the cache. Any others go with its first block.

    A subroutine takes only arrays and integers, so `sum_of_products` has taken the matrices apart.
    """
    add, rows, columns, *factors = more
    *others, (a, b, inner) = [
        Factors(Matrix(a, a_stride, a_step), Matrix(b, b_stride), inner)
        for a, a_stride, a_step, b, b_stride, inner in zip(*[iter(factors)] * 6, strict=True)
    ]
    # Rows that are long and far apart each need fetching ahead.
    far_apart = (add != 0) & (plus_stride != 0) & (not known(columns))
    band = select(far_apart, STREAMS, CACHE_BLOCK)
    for i in loop(rows, step=band):
        for k in loop(inner, step=CACHE_BLOCK):
            terms = [term._replace(inner=select(k == 0, term.inner, 0)) for term in others]
            terms.append(Factors(a.at(0, k), b.at(k), least(inner - k, CACHE_BLOCK)))
            start = Array(builder().select((k == 0).ir, plus.data, out.data), out.element, ())
            so_far = Matrix(start, select(k == 0, plus_stride, stride))
            block = Product(Matrix(out, stride), terms, so_far, (add | k) != 0, bool(any_order))
            block.at(i, 0).tiles(least(rows - i, band), columns)


def sum_of_products(
    out: Matrix, terms: list[Factors], shape: tuple, plus: Matrix | None, any_order: bool = False
) -> None:
    """out = the terms + plus, where `shape` is (rows, columns) and the columns are whole vectors.

    With most sizes known the code is inlined, as it is for known rows in `any_order`, where the
    time to call would show. Other products of one form share a subroutine.
    """
    (rows, columns), add, plus = shape, index(plus is not None), plus or out
    if sum(map(known, (rows, terms[-1].inner, columns))) >= 2 or (any_order and known(rows)):
        Product(out, terms, plus, add != 0, any_order).tiles(rows, columns)
        return
    arguments = [out.array, out.stride, plus.array, index(plus.stride), add, index(rows), columns]
    for a, b, inner in terms:
        arguments += [a.array, a.stride, a.step, b.array, b.stride, index(inner)]
    subroutine(_blocked_product, int(any_order), *arguments)


def product(out: Matrix, a: Matrix, b: Matrix, sizes: tuple, plus: Matrix | None = None) -> None:
    """out = a b + plus, where `sizes` is (rows, inner, columns)."""
    rows, inner, columns = sizes
    sum_of_products(out, [Factors(a, b, inner)], (rows, columns), plus)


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
