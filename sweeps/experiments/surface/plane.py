"""The plane through a network's weights that the two axes describe."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from rnn_kernels.surfaces.finder import Floats
from sweeps.errors import suggestion
from sweeps.experiments.surface.parameters import Axis, Parameters


class Line(NamedTuple):
    """An axis, with nothing left to default."""

    label: str
    values: Floats
    origin: float  # where on it the network's own weights are


class Weights(NamedTuple):
    """Those of a network that may vary."""

    values: Floats
    names: Sequence[str]
    gradient: Callable[[Floats], Floats] | None  # of the SSE; if None, a random direction will do

    def one_each(self, given: Sequence[float], key: str) -> Sequence[float]:
        if len(given) != len(self.names):
            raise ValueError(
                f"{key} has {len(given)} numbers; the network has {len(self.names)} weights"
            )
        return given

    def position(self, name: str, key: str) -> int:
        if name not in self.names:
            few = len(self.names) < 9
            hint = suggestion(name, self.names) if few else f"one is {self.names[0]!r}"
            raise ValueError(f"{key}.weight = {name!r}: no such weight; {hint}")
        return self.names.index(name)


def plane_of(
    parameters: Parameters, weights: Weights, usual: tuple[Axis, Axis], seed: int
) -> tuple[Line, Line, Floats]:
    """Both axes, and the plane as [3][weight]: its origin, and the directions of w1 and w2.

    `usual` says what varies along an axis that does not say so itself.
    """
    plane, lines = np.vstack([weights.values, np.zeros((2, len(weights.values)))]), []
    axes = (parameters.w1, parameters.columns), (parameters.w2, parameters.rows)
    for number, (axis, points) in enumerate(axes, 1):
        key, varied = f"w{number}", _varied(parameters, usual)[number - 1]
        label, origin = varied.weight or "direction", 0.0
        if varied.weight:
            index = weights.position(varied.weight, key)
            origin, plane[0, index], plane[number, index] = weights.values[index], 0, 1
        elif isinstance(varied.direction, list):
            plane[number] = weights.one_each(varied.direction, f"{key}.direction")
        else:
            label = f"{varied.direction} direction"
            if varied.direction == "descent" and weights.gradient:
                direction = -weights.gradient(weights.values)
            else:
                direction = _random_across(plane[1], [seed, 2, number])
            if not 0 < (size := np.abs(direction).max()) < np.inf:
                raise ValueError(f"{key}: the {label} has size {size} here; choose another")
            plane[number] = direction / (size * np.linalg.norm(direction / size))

        if axis.low is not None and axis.high is not None:
            low, high = axis.low, axis.high
        elif points == 1:
            low = high = origin
        elif varied.weight and not parameters.around:
            low, high = -5, 5
        else:
            low, high = origin - 1, origin + 1
        lines.append(Line(label, np.linspace(low, high, points), float(origin)))
    if lines[0].label == lines[1].label not in ("direction", "random direction"):
        raise ValueError(f"w1 and w2 both vary {lines[0].label}; give w2 another")
    return lines[0], lines[1], plane


def _varied(parameters: Parameters, usual: tuple[Axis, Axis]) -> tuple[Axis, Axis]:
    """For w1 and w2, the axis that names the weight or the direction."""
    w1, w2 = parameters.w1, parameters.w2
    first = w1 if w1.chosen else usual[0]
    if w2.chosen:
        return first, w2
    is_profile = parameters.rows == 1 and w1.weight not in (None, "w1", "w2")
    if is_profile or w1.direction is not None:
        return first, Axis(direction="random")  # so `w2: 0` passes through the origin
    return first, usual[1]


def _random_across(other: Floats, seed: list[int]) -> Floats:
    """A random direction at right angles to another."""
    drawn = np.random.default_rng(seed).standard_normal(len(other))
    return drawn - other * (drawn @ other) / (other @ other or 1)
