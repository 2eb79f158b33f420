"""Arithmetic on vectors as long as all the weights, in as few passes over memory as will do."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

from rnn_kernels.codegen import simd
from rnn_kernels.codegen.flow import Variable, when
from rnn_kernels.codegen.matrices import lanes_of
from rnn_kernels.codegen.simd import fma, reduce_sum, select, sqrt
from rnn_kernels.codegen.tracing import Array, Value, convert


class Vector:
    """One number for each weight: `scale` times what is stored, so that `*=` needs no pass.

    `v[i]` is a register's worth of what is stored, for `i` in `v.places()`.
    """

    def __init__(self, parameters: Array, start: Any, places: Callable[[], Iterator[Any]]):
        self.start, self.array, self.places = start, parameters.at(start), places
        self.lanes = lanes_of(parameters.element)
        self.scale = Variable(convert(1, parameters.element))

    def __getitem__(self, i: Any) -> Value:
        return simd.load(self.array, i, self.lanes)

    def __setitem__(self, i: Any, x: Any) -> None:
        simd.store(self.array, i, convert(x, self.array.element, self.lanes))

    def __iadd__(self, other: "Vector") -> Self:
        ratio = other.scale.get() / self.scale.get()
        for i in self.places():
            self[i] = fma(other[i], ratio, self[i])
        return self

    def __isub__(self, gradient: "Gradient") -> Self:
        gradient.subtract_from(self)
        return self

    def __imul__(self, factor: Value) -> Self:
        self.scale.set(scale := self.scale.get() * factor)
        with when((scale < 1e-9) | (scale > 2)):  # or what is stored could overflow
            self.store_plainly()
        return self

    def store_plainly(self) -> None:
        """Makes the scale 1."""
        scale = self.scale.get()
        with when(scale != 1):
            for i in self.places():
                self[i] *= scale
            self.scale.set(1)

    def norm(self) -> Value:
        squares = Variable(convert(0, self.array.element, self.lanes))
        for i in self.places():
            squares.set(fma(self[i], self[i], squares.get()))
        return sqrt(reduce_sum(squares.get()))


@dataclass(frozen=True)
class Gradient:
    """`factor` times a batch's gradient, clipped, plus `decay` times the weights.

    It is computed where it is used, so use it once.
    """

    backpropagate: Callable[[Any, Any], None]  # (start, c) adds c times the plain gradient there
    weights: Vector
    room: Vector  # zero between updates
    clip: Value
    decay: Value
    factor: Any = 1

    def __mul__(self, factor: Value) -> "Gradient":
        return replace(self, factor=factor * self.factor)

    def _shrinkage(self) -> Value:
        """What clipping multiplies the gradient in `room` by."""
        shrinkage = Variable(simd.full_like(self.clip, 1))
        with when(self.clip < math.inf):
            norm = self.room.norm()
            shrinkage.set(select(norm > self.clip, self.clip / norm, 1))
        return shrinkage.get()

    def items(self) -> Iterator[tuple[Any, Value]]:
        """Each place, and the gradient there."""
        self.backpropagate(self.room.start, 1)
        shrinkage = self._shrinkage()
        for i in self.room.places():
            yield i, self.factor * (shrinkage * self.room[i] + self.decay * self.weights[i])
            self.room[i] = 0

    def subtract_from(self, vector: Vector) -> None:
        """Backpropagation is linear, so without clipping it can add straight into `vector`."""
        clipped, scale = self.clip < math.inf, vector.scale.get()
        start = select(clipped, self.room.start, vector.start)
        self.backpropagate(start, select(clipped, 1, -self.factor / scale))
        with when(clipped):
            factor = self._shrinkage() * self.factor / scale
            for i in vector.places():
                vector[i] -= factor * self.room[i]
                self.room[i] = 0
        with when(self.decay != 0):
            for i in vector.places():
                vector[i] -= self.factor * self.decay / scale * self.weights[i]
