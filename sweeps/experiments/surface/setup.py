"""From the parameters of `surface` to a network, its data and a plane through its weights.

Whatever is wrong with them raises ValueError here, and the driver runs this before any work.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from pkgutil import resolve_name
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from rnn_kernels import plants
from rnn_kernels.lddn.structure import Network
from rnn_kernels.surfaces import finder
from rnn_kernels.surfaces.finder import Floats
from rnn_kernels.surfaces.model import Model, Surface, two_weight_network
from sweeps import catalog
from sweeps.errors import suggestion
from sweeps.experiments.landscape import Landscape
from sweeps.protocol import StoredTrial

MAX_LENGTH = 100_000
MAX_CELLS = 2_000_000_000
MAX_SIGNAL = 1e15
TRAINERS = ("latching", "classify", "identify")

Weight = Annotated[float, Field(ge=-1e6, le=1e6)]
Given = Mapping[str, Any]


class Axis(BaseModel):
    """One weight's values, or distances along a direction. A number is an axis of one point."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    low: Weight | None = None
    high: Weight | None = None
    points: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    weight: str | None = None
    direction: Literal["descent", "random"] | list[Weight] | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_number(cls, given: Any) -> Any:
        return {"low": given, "high": given, "points": 1} if type(given) in (int, float) else given

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if self.weight is not None and self.direction is not None:
            raise ValueError("give weight or direction, not both")
        if self.low is None or self.high is None:
            if self.low != self.high:
                raise ValueError("give both low and high, or neither")
        elif self.low > self.high:
            raise ValueError("low must not be above high")
        elif self.low == self.high and (self.points or 1) > 1:
            raise ValueError("several points need low below high")
        elif self.low < self.high and self.points == 1:
            raise ValueError("one point cannot include both ends")
        return self


class Line(NamedTuple):
    """An axis, with nothing left to default."""

    label: str
    values: Floats
    origin: float  # where on it the network's own weights are


class Setup(NamedTuple):
    w1: Line
    w2: Line
    model: Model | None  # None around a stored trial
    surface: Callable[[], Surface]


def shape(given: Given) -> tuple[int, int]:
    """Rows and columns."""

    def points(axis: Axis, usual: int) -> int:
        return axis.points or (1 if axis.low is not None and axis.low == axis.high else usual)

    rows = points(given["w2"], 41 if given["around"] else 201)
    return rows, points(given["w1"], 41 if given["around"] and rows > 1 else 201)


def check(given: Given) -> None:
    rows, columns = shape(given)
    if rows * columns > MAX_CELLS:
        raise ValueError(f"w1 and w2 make {rows * columns:,} cells; the limit is {MAX_CELLS:,}")
    if stored := given["around"]:
        if stored.experiment not in TRAINERS:
            raise ValueError(
                f"around: trial {stored.trial} is one of {stored.experiment!r}; "
                f"it must be of {', '.join(TRAINERS)}"
            )
        own = ("inputs", "targets", "data", "plant", "length", "origin", "average")
        if extra := [name for name in own if given[name]] + ["net"] * (given["net"] != "linear"):
            raise ValueError(f"around brings its own network and data; leave out {extra[0]}")
        axes = given["w1"], given["w2"]
        if not any(axis.weight or isinstance(axis.direction, list) for axis in axes):
            return  # nothing to hold against the weights, which may need a replay
    resolve(given, seed=0, rehearsal=True)


def resolve(given: Given, seed: int, rehearsal: bool = False) -> Setup:
    """A rehearsal computes no gradient, and so compiles nothing."""
    if given["around"]:
        land = _landscape(given["around"])
        usual = Axis(direction="descent"), Axis(direction="random")
        slope = None if rehearsal else land.gradient
        w1, w2, plane = _plane(given, land.weights, land.names, usual, slope, seed)
        return Setup(w1, w2, None, lambda: _surface_of(land, plane, np.ptp(w1.values)))

    net = given["net"]
    network = two_weight_network(net) if isinstance(net, str) else net.build()
    inputs, targets = _data(given, network, seed)
    # Only w1 and w2 of the paper's networks can vary.
    varied = np.flatnonzero(network.free | (not isinstance(net, str)))
    names = ["w1", "w2"] if isinstance(net, str) else network.names
    plane = np.zeros((3, len(network.weights)))
    plane[0] = network.weights
    if given["origin"] is not None:
        plane[0, varied] = _one_each(given["origin"], names, "origin")

    def gradient(_: Floats) -> Floats:
        from rnn_kernels.lddn import derivatives, forward

        batch = forward.sequence(network, inputs, targets)
        return derivatives.gradient(network, batch, plane[0])[varied]

    wiring = network.wiring
    recurrent = (wiring.columns > wiring.inputs) & (wiring.delays > 0)
    first = np.argsort(~recurrent[varied], kind="stable")[[0, min(1, len(varied) - 1)]]
    usual = Axis(weight=names[first[0]]), Axis(weight=names[first[1]])
    slope = None if rehearsal else gradient
    w1, w2, plane[:, varied] = _plane(given, plane[0, varied], names, usual, slope, seed)
    own_axes = isinstance(net, str) and (w1.label, w2.label) == ("w1", "w2")
    model = Model(network, plane, inputs, targets, net if own_axes else None)
    if given["average"]:
        if not model.linear or (wiring.columns == 0).any() or wiring.inputs > 1:
            raise ValueError("average (eq. 33) needs a linear net with one input and no biases")
        if network.history[:, 1:].any() or "descent" in (given[w].direction for w in ("w1", "w2")):
            raise ValueError("average (eq. 33) takes no initial conditions or descent direction")
        model = model.averaged()
    return Setup(w1, w2, model, lambda: model.surface(pooled))


def pooled(shape: tuple[int, ...]) -> Floats:
    """An empty array from Arrow's pool, which keeps its pages from one shard to the next."""
    import pyarrow as pa

    return np.frombuffer(pa.allocate_buffer(8 * math.prod(shape))).reshape(shape)


def _plane(
    given: Given,
    weights: Floats,
    names: Sequence[str],
    usual: tuple[Axis, Axis],
    gradient: Callable[[Floats], Floats] | None,
    seed: int,
) -> tuple[Line, Line, Floats]:
    plane, lines = np.vstack([weights, np.zeros((2, len(weights)))]), []
    for at, (key, points) in enumerate(zip(("w1", "w2"), shape(given)[::-1], strict=True), 1):
        axis = given[key]
        way = axis if axis.weight or axis.direction is not None else usual[at - 1]
        profile = points == 1 and given["w1"].weight not in (None, "w1", "w2")
        if at == 2 and way is not axis and (profile or given["w1"].direction is not None):
            way = Axis(direction="random")  # so `w2: 0` passes through the origin
        label, origin = way.weight or "direction", 0.0
        if way.weight:
            if way.weight not in names:
                hint = suggestion(way.weight, names) if len(names) < 9 else f"one is {names[0]!r}"
                raise ValueError(f"{key}.weight = {way.weight!r}: no such weight; {hint}")
            index = names.index(way.weight)
            origin, plane[0, index], plane[at, index] = weights[index], 0, 1
        elif isinstance(way.direction, list):
            plane[at] = _one_each(way.direction, names, f"{key}.direction")
        else:
            label = f"{way.direction} direction"
            if way.direction == "descent" and gradient:
                plane[at] = -gradient(weights)
            else:
                drawn = np.random.default_rng([seed, 2, at]).standard_normal(len(weights))
                plane[at] = drawn - plane[1] * (drawn @ plane[1]) / (plane[1] @ plane[1] or 1)
            if not 0 < (size := np.abs(plane[at]).max()) < np.inf:
                raise ValueError(f"{key}: the {label} has size {size} here; choose another")
            plane[at] /= size * np.linalg.norm(plane[at] / size)
        centre = origin if given["around"] or points == 1 else 0.0
        reach = 0 if points == 1 else 5 if way.weight and not given["around"] else 1
        low, high = (centre - reach, centre + reach) if axis.low is None else (axis.low, axis.high)
        lines.append(Line(label, np.linspace(low, high, points), float(origin)))
    if lines[0].label == lines[1].label not in ("direction", "random direction"):
        raise ValueError(f"w1 and w2 both vary {lines[0].label}; give w2 another")
    return lines[0], lines[1], plane


def _one_each(values: Sequence[float], names: Sequence[str], key: str) -> Sequence[float]:
    if len(values) != len(names):
        raise ValueError(f"{key} has {len(values)} numbers; the network has {len(names)} weights")
    return values


def _data(given: Given, network: Network, seed: int) -> tuple[Floats, Floats]:
    """Inputs and targets, each [time][signal]."""
    inputs, targets, length, plant = (given[k] for k in ("inputs", "targets", "length", "plant"))
    if given["data"]:
        from sweeps.experiments import reading

        if inputs is not None or targets is not None or plant:
            raise ValueError("data replaces inputs, targets and plant; give one source only")
        ins, outs = (c if isinstance(c, list) else [c] for c in (given["input"], given["output"]))
        inputs, targets = np.hsplit(reading.numbers(given["data"], [*ins, *outs]), [len(ins)])
    elif targets is not None and (inputs is None or plant):
        raise ValueError("targets need inputs, and no plant")
    elif inputs is None:
        inputs = np.random.default_rng([seed, 0]).standard_normal(length or 15)
    elif targets is None and not plant and not given["average"]:
        raise ValueError("inputs need targets, or a plant to make them")
    inputs = _signals(inputs, "inputs", network.wiring.inputs)
    outputs = len(network.wiring.outputs)
    if given["average"]:
        targets = np.zeros((len(inputs), outputs))
    elif targets is None and plant == "noise":
        targets = np.random.default_rng([seed, 1]).uniform(-0.7, 0.7, (len(inputs), outputs))
    elif targets is None:
        targets = _maglev(inputs[:, 0].tobytes())
        if network.wiring.activation[network.wiring.outputs[0] - 1 - network.wiring.inputs]:
            targets = targets * (0.7 / (np.abs(targets).max() or 1))  # within a tanh's reach
    targets = _signals(targets, "targets", outputs)
    if len(inputs) != len(targets):
        raise ValueError(f"there are {len(inputs)} inputs but {len(targets)} targets")
    if length and length > len(inputs):
        raise ValueError(f"length = {length}, but the data has {len(inputs)} time steps")
    if not 2 <= (length or len(inputs)) <= MAX_LENGTH:
        raise ValueError(
            f"the data has {len(inputs):,} time steps; it needs 2 to {MAX_LENGTH:,} (see length)"
        )
    return inputs[:length], targets[:length]


@lru_cache(maxsize=2)
def _maglev(currents: bytes) -> Floats:
    """Every shard asks for the same run of the plant."""
    return plants.maglev(np.frombuffer(currents))


def _signals(values: Any, name: str, width: int) -> Floats:
    try:
        array = np.array(values, float)
    except ValueError:
        raise ValueError(f"{name} has rows of unequal length") from None
    array = array[:, None] if array.ndim == 1 else array
    if array.shape[1] != width:
        raise ValueError(f"{name} have {array.shape[1]} values a step; the network has {width}")
    if not (np.abs(array) <= MAX_SIGNAL).all():
        raise ValueError(f"{name} must be finite and within {MAX_SIGNAL:g} of zero")
    return array


@lru_cache(maxsize=8)
def _landscape(stored: StoredTrial) -> Landscape:
    return resolve_name(catalog.LANDSCAPES[stored.experiment])(stored)


def _surface_of(land: Landscape, plane: Floats, span: float) -> Surface:
    """Slopes are central differences: the gradient by every weight costs ten times as much."""
    step = 1e-6 * np.sqrt(span)

    def weights(w1: Floats, w2: Floats) -> Floats:
        return plane[0] + np.outer(w1, plane[1]) + np.outer(w2, plane[2])

    def sse(w1: Floats, w2: Floats) -> Floats:
        values, batch = np.empty(len(w1)), max(1, 2**22 // plane.shape[1])
        for at in range(0, len(w1), batch):
            values[at : at + batch] = land.sse(weights(w1[at : at + batch], w2[at : at + batch]))
        return values + np.finfo(float).tiny

    def cells(w1: Floats, w2: Floats) -> Floats:
        return np.log10(sse(np.tile(w1, len(w2)), w2.repeat(len(w1)))).reshape(len(w2), -1)

    def probe(w1: Floats, w2: Floats) -> Floats:
        below, above = np.log10(sse(w1 - step, w2)), np.log10(sse(w1 + step, w2))
        readings = np.zeros((finder.READINGS, len(w1)))
        readings[finder.LEVEL] = (below + above) / 2
        readings[finder.SLOPE] = (above - below) / (2 * step)
        return readings

    return Surface(cells, probe)
