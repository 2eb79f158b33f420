"""A cell under a linear output layer, as the trainer sees it."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from rnn_kernels.cells import memory
from rnn_kernels.cells.cell import Cell
from rnn_kernels.cells.program import program_of
from rnn_kernels.training.memory import SLACK, check_limit, round_up
from rnn_kernels.training.network import (
    COPIES,
    READOUTS,
    Piece,
    Plan,
    Sizes,
    Weights,
    check_choice,
    checked_type,
    float_type,
    matrix_shapes,
)
from rnn_kernels.training.sequences import Sequences

GROUP = 24  # the most sequences that step together, with units along the lanes
MOST_UNITS = 112  # with sequences along the lanes; larger layers gain nothing by it
MOST_STEPS = 2**24  # a kernel counts them in float32


@dataclass(frozen=True)
class Network:
    """One layer of a cell, from states of 0. The output reads its `last` or `mean` first state."""

    cell: Cell
    readout: str = "last"

    def __post_init__(self) -> None:
        check_choice("readout", self.readout, READOUTS)

    def sizes(self, weights: Weights) -> Sizes:
        keys = self.cell.shapes(inputs=0, hidden=1, outputs=1)
        of_input = next(key for key, shape in keys.items() if shape[-1] == 0)
        (outputs, hidden), (_, inputs) = matrix_shapes(weights, keys, "readout.weight", of_input)
        dtype = checked_type(weights, self.cell.shapes(inputs, hidden, outputs))
        return Sizes(inputs, (hidden,), outputs, dtype)

    def plan(self, sizes: Sizes, sequences: Sequences, batch_size: int | None) -> Plan:
        from rnn_kernels.codegen.simd import VECTOR_BYTES

        lanes, steps = VECTOR_BYTES // sizes.dtype.itemsize, sequences.longest_sequence
        # To predict, a network has one layout whatever the data, and so one kernel to compile.
        batches = (batch_size, len(sequences)) if batch_size else (2 * lanes, 2 * lanes)
        layout = _layout(sizes.hidden[0], *batches, lanes)
        return _plan(self, sizes, steps, sequences.symbolic, batch_size, layout, lanes)

    def kernel(self, task: str, variant: tuple) -> Any:
        from rnn_kernels.cells.kernels import kernel

        return kernel(task, *variant)


def _layout(hidden: int, batch_size: int, count: int, lanes: int) -> str:
    """The faster one for `count` sequences, judged by the lanes that each leaves idle."""
    batches, rest = divmod(count, batch_size)
    by_sequences = batches * round_up(batch_size, 2 * lanes) + round_up(rest, 2 * lanes)
    # Idle units cost about half as much, since the gates of a product share their padding.
    by_units = count * (hidden + round_up(hidden, lanes) + 2) / (2 * hidden)
    return "sequences" if hidden <= MOST_UNITS and by_sequences < by_units else "units"


def _group_and_chunk(layout: str, hidden: int, batch_size: int, lanes: int) -> tuple[int, int]:
    """The sequences that step together, and the steps whose deltas wait in the cache."""
    if layout == "sequences":
        return 2 * lanes, min(max(800 // hidden, 8), 32)
    group = math.ceil(batch_size / math.ceil(batch_size / GROUP))  # groups of about one size
    return group, 128 // group


@lru_cache(maxsize=64)
def _plan(
    network: Network,
    sizes: Sizes,
    steps: int,
    symbolic: bool,
    batch_size: int | None,
    layout: str,
    lanes: int,
) -> Plan:
    if steps > MOST_STEPS:
        raise ValueError(f"a sequence has {steps:,} steps, and the limit is {MOST_STEPS:,}")
    cell, (inputs, (hidden,), outputs, dtype) = network.cell, sizes
    program, training = program_of(cell.nodes, cell.results), batch_size is not None
    variant = memory.Variant(replace(cell, name="").to_json(), layout, batch_size == 1, lanes)
    group, chunk = _group_and_chunk(layout, hidden, batch_size or GROUP, lanes)
    mean = network.readout == "mean"
    extent = memory.Extent(
        inputs,
        hidden,
        outputs,
        group,
        steps,
        chunk if training else 0,
        int(not symbolic),
        int(mean),
    )
    places, size = memory.parameters(program, variant, extent)
    workspace = memory.workspace(program, variant, extent, training)[1]
    name = f"{cell.name} with {inputs} inputs and {hidden} units, on sequences of {steps:,} steps,"
    check_limit(workspace + size * (COPIES if training else 1), dtype, name)

    own = {}
    for n, (weights, of_input) in enumerate(program.stacks):
        (start, stride), shape = places[f"stack {n}"], (hidden, inputs if of_input else hidden)
        for gate, weight in enumerate(weights):
            own[weight] = Piece(start + gate * hidden, stride, shape)
    start, stride = places["vectors"]
    own |= {name: Piece(start + n * stride, 0, (hidden,)) for n, name in enumerate(program.vectors)}
    pieces = {key: [own[name] for name in names] for key, names in cell.keys}
    pieces["readout.weight"] = [Piece(*places["readout.weight"], (outputs, hidden))]
    pieces["readout.bias"] = [Piece(*places["readout.bias"], (outputs,))]
    return Plan(variant, pieces, size, workspace, extent, size)


def check_size(
    cell: Cell,
    inputs: int,
    hidden: int,
    outputs: int,
    *,
    length: int = 1,
    batch_size: int = 1,
    dtype: DTypeLike = np.float32,
    symbols: bool = False,
) -> None:
    """Raise ValueError if training would need more than `training.MEMORY_LIMIT`."""
    sizes = Sizes(inputs, (hidden,), outputs, float_type(dtype))
    layout = _layout(hidden, batch_size, batch_size, SLACK)
    _plan(Network(cell), sizes, length, symbols, batch_size, layout, SLACK)


def random_weights(
    rng: np.random.Generator,
    cell: Cell,
    inputs: int,
    hidden: int,
    outputs: int,
    scale: float | None = None,
    dtype: DTypeLike = np.float32,
    *,
    forget_bias: float | None = None,
    time_span: float | None = None,
) -> Weights:
    """Every weight uniform in (-scale, scale); by default, as in PyTorch, within 1 / √hidden.

    `forget_bias` sets the bias of the forget gate. `time_span` instead draws it so that the units
    remember for between 1 and that many steps, and closes an LSTM's input gate to match (the chrono
    initialisation of Tallec and Ollivier, 2018).
    """
    scale, dtype = 1 / math.sqrt(hidden) if scale is None else scale, float_type(dtype)
    shapes = cell.shapes(inputs, hidden, outputs)
    weights = {
        key: rng.uniform(-scale, scale, shape).astype(dtype) for key, shape in shapes.items()
    }
    if forget_bias is None and time_span is None:
        return weights
    if forget_bias is not None and time_span is not None:
        raise ValueError("give either forget_bias or time_span, not both")
    if not cell.forget_gate:
        raise ValueError(f"{cell.name} has no forget gate; a cell names that gate's bias w.b_f")
    biases: dict[tuple[str, ...], Any] = {cell.forget_gate: forget_bias}
    if time_span is not None:
        drawn = np.log(rng.uniform(1, max(time_span - 1, 1), hidden))
        biases = {cell.forget_gate: drawn, cell.input_gate: -drawn}
    parts = {
        name: part
        for key, names in cell.keys
        for name, part in zip(names, np.split(weights[key], len(names)), strict=True)
    }
    for gate, bias in biases.items():
        for name in gate:
            parts[name][:] = bias if name == gate[0] else 0
    return weights
