"""A layered digital dynamic network (LDDN) as tables that a kernel walks.

Signals live on a tape with one row per time step: [1, inputs..., neurons...]. Neurons stand in the
order in which they are evaluated. A bias is a weight on the constant 1, so a neuron's net input
(eq. 51) is one dot product of its weights with places on the tape.
"""

from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.uint32]  # unsigned, so that Numba emits no test for negative indices

ACTIVATIONS = ("linear", "tanh", "logistic")
LINEAR, TANH, LOGISTIC = range(3)


class Link(NamedTuple):
    """IW or LW of eq. 51 at one delay. Layers and inputs are numbered from 1."""

    kind: str
    to: int
    source: int
    delay: int
    weight: ArrayLike | None = None  # [neuron of `to`][element of `source`]; None is zeros
    fixed: bool = False


class Record(NamedTuple):
    """One stretch of a plant's inputs and outputs."""

    inputs: Floats  # [time][input]
    outputs: Floats  # [time][output]

    def part(self, start: int, stop: int) -> "Record":
        return Record(self.inputs[start:stop], self.outputs[start:stop])


class Wiring(NamedTuple):
    """All that a kernel needs of an architecture.

    Places are counted from the start of the oldest row that a step can see, `depth` rows back.
    """

    first: Indices  # neuron n owns the weights first[n]:first[n + 1]
    driven: Indices  # those before driven[n] read neurons; the rest read inputs or the constant
    source: Indices  # the place that each weight multiplies
    activation: Indices  # of each neuron, an index into ACTIVATIONS
    outputs: Indices  # the columns of the output layer
    inputs: int
    width: int  # of a row
    depth: int  # the longest delay

    @property
    def delays(self) -> NDArray[np.int64]:
        """Of each weight."""
        return self.depth - self.source.astype(np.int64) // self.width

    @property
    def columns(self) -> NDArray[np.int64]:
        """The signal that each weight multiplies."""
        return self.source.astype(np.int64) % self.width

    @property
    def feedback(self) -> NDArray[np.bool_]:
        """Which weights multiply a neuron's past."""
        return (self.columns > self.inputs) & (self.delays > 0)

    @property
    def neurons(self) -> NDArray[np.int64]:
        """The neuron that each weight feeds."""
        return np.repeat(np.arange(len(self.activation)), np.diff(self.first))


class Network(NamedTuple):
    """An architecture with its given weights and initial conditions. `build` makes one."""

    wiring: Wiring
    weights: Floats
    names: list[str]  # "LW1,2(3)[0,1]" is element [0,1] from layer 2 to layer 1 at delay 3; "b1[0]"
    free: NDArray[np.bool_]  # which weights training may change
    history: Floats  # the initial conditions: the `depth` rows of the tape before t = 1

    def tape(self, inputs: ArrayLike) -> Floats:
        """The history, then a row for each of `inputs`, which is [time] or [time][input]."""
        wiring, given = self.wiring, np.asarray(inputs, float)
        given = given[:, None] if given.ndim == 1 else given
        if given.ndim != 2 or given.shape[1] != wiring.inputs:
            raise ValueError(
                f"inputs have shape {given.shape}; the network takes [time][{wiring.inputs}]"
            )
        tape = np.zeros((wiring.depth + len(given), wiring.width))
        tape[: wiring.depth] = self.history
        tape[:, 0] = 1
        tape[wiring.depth :, 1 : 1 + wiring.inputs] = given
        return tape


def evaluation_order(layers: int, links: Sequence[Link]) -> list[int]:
    """The layers, each after those that feed it without delay."""
    order: TopologicalSorter[int] = TopologicalSorter(dict.fromkeys(range(1, layers + 1), ()))
    for link in links:
        if link.kind == "LW" and link.delay == 0:
            order.add(link.to, link.source)
    try:
        return list(order.static_order())
    except CycleError as error:
        loop = " -> ".join(map(str, error.args[1]))
        raise ValueError(
            f"zero-delay loop through layers {loop}; give one of these connections a delay"
        ) from None


def build(
    layer_sizes: Sequence[int],
    activations: Sequence[str],
    links: Sequence[Link],
    *,
    input_sizes: Sequence[int] = (1,),
    biases: Mapping[int, ArrayLike] | None = None,
    initial: Mapping[tuple[str, int], ArrayLike] | None = None,
    output_layer: int | None = None,
) -> Network:
    """Lay a network out, or raise ValueError naming what is wrong with it.

    biases: by layer; a layer that is left out has none.
    initial: by ("input", number) or ("layer", number), the values at t = 0, -1, ...; else zero.
    """
    layers = len(layer_sizes)
    if len(activations) != layers:
        raise ValueError(f"activations has {len(activations)} entries for {layers} layers")
    sizes = {("input", number): size for number, size in enumerate(input_sizes, 1)}
    sizes |= {("layer", number): size for number, size in enumerate(layer_sizes, 1)}

    def size_of(signal: tuple[str, int], user: str) -> int:
        if signal not in sizes:
            count = layers if signal[0] == "layer" else len(input_sizes)
            raise ValueError(f"{user} names {signal[0]} {signal[1]}; they run from 1 to {count}")
        return sizes[signal]

    # Each layer's blocks of weights: (name, source, delay, values, fixed).
    blocks: dict[int, list] = {m: [] for m in range(1, layers + 1)}
    for link in sorted(links, key=lambda link: link.kind != "LW"):
        name = f"{link.kind}{link.to},{link.source}({link.delay})"
        signal = ("layer" if link.kind == "LW" else "input", link.source)
        shape = (size_of(("layer", link.to), name), size_of(signal, name))
        if any(name == block[0] for block in blocks[link.to]):
            raise ValueError(f"connection {name} is given twice")
        values = _shaped(link.weight, shape, f"the weight of {name}")
        blocks[link.to].append((name, signal, link.delay, values, link.fixed))
    for m, bias in (biases or {}).items():
        values = _shaped(bias, (size_of(("layer", m), "biases"),), f"the bias of layer {m}")
        blocks[m].append((f"b{m}", None, 0, values[:, None], False))
    if lonely := [m for m in blocks if not blocks[m]]:
        raise ValueError(f"layer {lonely[0]} has no connection into it")

    order = evaluation_order(layers, links)
    signals = [signal for signal in sizes if signal[0] == "input"] + [("layer", m) for m in order]
    starts = np.cumsum([1, *(sizes[signal] for signal in signals)])
    column: dict[tuple[str, int] | None, int] = dict(zip(signals, starts[:-1], strict=True))
    column[None] = 0
    width, depth = int(starts[-1]), max((link.delay for link in links), default=0)

    first, driven, activation = [0], [], []
    source: list[int] = []
    weights, names, free = [], [], []
    for m in order:
        fed = sum(block[3].shape[1] for block in blocks[m] if block[0].startswith("LW"))
        for i in range(layer_sizes[m - 1]):
            driven.append(len(source) + fed)
            for name, origin, delay, values, fixed in blocks[m]:
                for j, value in enumerate(values[i]):
                    source.append((depth - delay) * width + column[origin] + j)
                    weights.append(value)
                    names.append(f"{name}[{i},{j}]" if origin else f"{name}[{i}]")
                    free.append(not fixed)
            first.append(len(source))
            activation.append(ACTIVATIONS.index(activations[m - 1]))

    history = np.zeros((depth, width))
    history[:, 0] = 1
    for signal, past in (initial or {}).items():
        shape = (len(past), size_of(signal, "initial"))  # type: ignore[arg-type]
        what = f"the initial condition of {signal[0]} {signal[1]}"
        if shape[0] > depth:
            raise ValueError(f"{what} has {shape[0]} time steps; the longest delay is {depth}")
        start = column[signal]
        history[::-1][: shape[0], start : start + shape[1]] = _shaped(past, shape, what)

    last = ("layer", output_layer or layers)
    outputs = np.arange(size_of(last, "output_layer")) + column[last]
    tables = (np.array(table, np.uint32) for table in (first, driven, source, activation, outputs))
    wiring = Wiring._make((*tables, sum(input_sizes), width, depth))
    return Network(wiring, np.array(weights, float), names, np.array(free), history)


def _shaped(values: ArrayLike | None, shape: tuple[int, ...], what: str) -> Floats:
    if values is None:
        return np.zeros(shape)
    try:
        array = np.array(values, float)
    except ValueError:
        raise ValueError(f"{what} has rows of unequal length; its shape must be {shape}") from None
    if array.shape != shape and not array.size == 1 == np.prod(shape):
        raise ValueError(f"{what} has shape {array.shape}; it must be {shape}")
    return array.reshape(shape)
