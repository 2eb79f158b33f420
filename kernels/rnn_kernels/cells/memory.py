"""Where a cell's numbers lie in memory, in either of the two layouts of `layouts.py`."""

from typing import Any, NamedTuple

from rnn_kernels.cells.program import Program
from rnn_kernels.training.memory import SLACK, Places, pack, round_up


class Variant(NamedTuple):
    """What is fixed at compile time."""

    cell: str  # as JSON
    layout: str  # what lies along the lanes of a vector: "units" or "sequences"
    lanes: int


class Extent(NamedTuple):
    """What is not: numbers in Python, and run-time values in the kernel."""

    inputs: Any
    hidden: Any
    outputs: Any
    group: Any  # the most sequences that step together
    steps: Any  # of the longest sequence
    chunk: Any  # the steps whose gradient is added at once; 0 to predict
    frames: Any  # 1, or 0 for symbols
    mean: Any  # 1 to read the mean state, or 0 the last


def span(variant: Variant, units: Any) -> Any:
    """The distance from one gate of a stack to the next."""
    return round_up(units, variant.lanes) if variant.layout == "units" else units


def _stride(variant: Variant, columns: Any) -> Any:
    """An odd number of vectors, so that a column does not fall into a few cache sets."""
    return round_up(columns, variant.lanes) | variant.lanes


def parameters(program: Program, variant: Variant, extent: Extent) -> tuple[Places, Any]:
    """Matrices are [sender][receiver], and each vector is a row of "vectors"."""
    inputs, hidden, outputs = extent[:3]
    shapes = {}
    for n, (weights, of_input) in enumerate(program.stacks):
        receivers = len(weights) * span(variant, hidden)
        shapes[f"stack {n}"] = inputs if of_input else hidden, _stride(variant, receivers)
    shapes |= {"readout.weight": (hidden, outputs), "readout.bias": (1, outputs)}
    return pack(variant.lanes, shapes | {"vectors": (len(program.vectors), hidden)})


def table_sizes(program: Program, variant: Variant, extent: Extent) -> dict[str, Any]:
    """The numbers that each table holds for one step of one sequence."""
    sizes = {name: gates * span(variant, extent.hidden) for name, gates in program.tables.items()}
    sizes |= {"input": extent.inputs * extent.frames, "summary": extent.hidden, "ones": 1}
    return sizes | {"outputs": extent.outputs, "output deltas": extent.outputs}


def room(variant: Variant, table: str, size: Any) -> Any:
    """`size`, with its padding."""
    if variant.layout == "units":
        return _stride(variant, size)
    return round_up(size, 4) if "delta" in table else size  # for `add_dot_products`


def workspace(
    program: Program, variant: Variant, extent: Extent, training: bool
) -> tuple[Places, Any]:
    """Everything besides the parameters."""
    group, hidden = extent.group, extent.hidden
    steps = {"history": extent.steps + 1 if training else 2, "delta": extent.chunk}
    steps |= {"input": extent.steps + SLACK, "ones": extent.chunk}
    shapes = {"lengths": (1, group), "firsts": (1, group), "shares": (1, group)}
    for name, size in table_sizes(program, variant, extent).items():
        # One more vector keeps tables of one size from starting in the same cache set.
        rows = steps.get(name.split()[0], 1) * group
        shapes[name] = 1, rows * room(variant, name, size) + 5 * SLACK
        if name.startswith("delta"):
            shapes[f"sum of {name}"] = 1, size
    if training:
        for n, (weights, of_input) in enumerate(program.stacks):
            if not of_input:
                rows = round_up(len(weights) * span(variant, hidden), variant.lanes)
                shapes[f"stack {n} transposed"] = rows, _stride(variant, hidden)
        shapes["readout.weight transposed"] = round_up(extent.outputs, variant.lanes), hidden
    return pack(variant.lanes, shapes)
