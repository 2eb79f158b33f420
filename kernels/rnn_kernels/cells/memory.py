"""Where a cell's numbers lie in memory, in either of the two layouts of `layouts.py`."""

from typing import Any, NamedTuple

from rnn_kernels.cells.program import Program
from rnn_kernels.training.memory import SLACK, Places, pack, round_up


class Variant(NamedTuple):
    """What is fixed at compile time."""

    cell: str  # as JSON
    layout: str  # what lies along the lanes of a vector: "units" or "sequences"
    single: bool  # one sequence at a time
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


def _stride(variant: Variant, columns: Any) -> Any:
    """An odd number of vectors, so that a column does not fall into a few cache sets."""
    return round_up(columns, variant.lanes) | variant.lanes


def parameters(program: Program, variant: Variant, extent: Extent) -> tuple[Places, Any]:
    """Matrices are [sender][receiver], and each vector is a row of "vectors"."""
    inputs, hidden, outputs = extent[:3]
    shapes = {}
    for n, (weights, of_input) in enumerate(program.stacks):
        receivers = len(weights) * hidden
        shapes[f"stack {n}"] = inputs if of_input else hidden, _stride(variant, receivers)
    shapes |= {"readout.weight": (hidden, outputs), "readout.bias": (1, outputs)}
    return pack(variant.lanes, shapes | {"vectors": (len(program.vectors), hidden)})


def widths(program: Program, variant: Variant, extent: Extent) -> dict[str, Any]:
    """The numbers that each table holds for one step of one sequence, with their padding."""
    hidden, lanes = extent.hidden, variant.lanes
    whole = round_up(hidden, lanes) if variant.layout == "units" else hidden
    sizes = {name: (gates - 1) * hidden + whole for name, gates in program.tables.items()}
    sizes |= {"input": extent.inputs * extent.frames, "summary": hidden, "ones": 1}
    sizes |= {"outputs": extent.outputs, "output deltas": extent.outputs}
    if variant.layout == "sequences":
        # `add_dot_products` reads four deltas at a time. Odd widths spread steps over the cache.
        odd = {name: (round_up(n, 4) if "delta" in name else n) | 1 for name, n in sizes.items()}
        return odd | {"input": sizes["input"]}
    sources = {source.table for _, source, _ in program.outer_products}
    dense = {name for name in sizes if name.startswith("history") and name not in sources}
    return {name: n if name in dense else _stride(variant, n) for name, n in sizes.items()}


def workspace(
    program: Program, variant: Variant, extent: Extent, training: bool
) -> tuple[Places, Any]:
    """Everything besides the parameters."""
    group, hidden = extent.group, extent.hidden
    steps = {"history": extent.steps + 1 if training else 2, "delta": extent.chunk}
    steps |= {"input": extent.steps + SLACK, "ones": extent.chunk}
    shapes = {"lengths": (1, group), "firsts": (1, group), "shares": (1, group)}
    for name, width in widths(program, variant, extent).items():
        # The slack lets a transposition round up, and starts each table in another cache set.
        rows = steps.get(name.split()[0], 1) * group
        shapes[name] = 1, rows * width + (2 * SLACK + 5) * SLACK
        if name.startswith(("delta", "bias")):
            shapes[f"sum of {name}"] = 1, width + SLACK
    if variant.layout == "sequences":
        gates = max(len(stack.weights) for stack in program.stacks if stack.of_input)
        shapes["rows"] = group, gates * hidden
    if training:
        for n, (weights, of_input) in enumerate(program.stacks):
            if not of_input:
                rows = round_up(len(weights) * hidden, variant.lanes)
                shapes[f"stack {n} transposed"] = rows, _stride(variant, hidden)
        shapes["readout.weight transposed"] = round_up(extent.outputs, variant.lanes), hidden
    return pack(variant.lanes, shapes)
