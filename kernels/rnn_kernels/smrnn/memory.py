"""Which kernel serves a network, and where its numbers lie in memory.

The same arithmetic runs in Python, to allocate, and at compile time, to address.
"""

from typing import Any, NamedTuple

from rnn_kernels.smrnn.weights import Units
from rnn_kernels.training.memory import SLACK, Places, pack, round_up

SMALL_SIZES = (6, 10, 16)  # small layers are padded to one of these, which is compiled in
GROUP = 16  # the most segments that step together


class Variant(NamedTuple):
    """What is fixed at compile time."""

    rule: str  # "predict", "bptt", "split" (bptt with the split derivative) or "rtrl"
    hidden: int  # the padded size of both hidden layers, or 0 for any size
    outputs: int  # likewise
    quantum: int  # rows are padded to a multiple of this
    readout: str  # "last" or "mean"


class Extent(NamedTuple):
    """The most that any one sequence needs."""

    segments: Any
    states: Any  # rows of symbol-level history
    frames: Any  # rows of input, or 0 for symbols


def choose(rule: str, units: Units, quantum: int, readout: str = "last") -> Variant:
    fitting = [size for size in SMALL_SIZES if size >= max(units.x, units.y)]
    # eRTRL's cost goes with the fourth power of the size, so it can afford no padding.
    if not fitting or units.z > SLACK or (rule == "rtrl" and not units.x == units.y == 10):
        return Variant(rule, 0, 0, quantum, readout)
    return Variant(rule, fitting[0], round_up(units.z, quantum), quantum, readout)


def padded(variant: Variant, units: Units) -> Units:
    """The sizes that the kernel computes with."""
    hidden = variant.hidden
    return Units(units.u, hidden, hidden, variant.outputs) if hidden else units


def parameters(variant: Variant, units: Units) -> tuple[Places, Any]:
    """Matrices are [sender][receiver], so that receivers lie along the lanes."""
    u, x, y, z = padded(variant, units)
    rows_x, rows_y = (x, y) if variant.hidden else (round_up(n, variant.quantum) for n in (x, y))
    shapes = {"xx": (rows_x, x), "yx": (rows_x, y), "yy": (rows_y, y), "zy": (rows_y, z)}
    return pack(variant.quantum, shapes | {"a_x": (1, x), "a_y": (1, y), "xu": (u, x)})


def _sensitivity_columns(units: Units) -> tuple[Any, Any]:
    """Odd multiples of a cache line, so that a column does not fall into one cache set."""
    u, x, y, _ = units
    symbol_level = x * (1 + x + u) + SLACK
    both_levels = y * (1 + y + x) + symbol_level + SLACK
    return round_up(symbol_level, SLACK) | SLACK, round_up(both_levels, SLACK) | SLACK


def workspace(variant: Variant, units: Units, extent: Extent) -> tuple[Places, Any]:
    """Everything besides the parameters. Fixed sizes come first, and so have fixed addresses."""
    u, x, y, z = units = padded(variant, units)
    segments, states, frames = extent
    shapes = {"z": (2, z), "x.start": (2, x), "y.start": (2, y), "y.error": (2, y)}
    shapes |= {"y.scratch": (4, y), "x.scratch": (4 * GROUP, x), "spread": (variant.hidden**2, 8)}
    shapes |= {"x.drive": (u + frames, x), "x.drive deltas": (u + frames, x)}
    if variant.rule == "rtrl":
        columns_x, columns_y = _sensitivity_columns(units)
        shapes |= {"x.jacobian": (x, x), "y.jacobian": (x + y, y), "tail": (y, columns_x)}
        shapes |= {"x.sensitivity": (2 * x, columns_x), "y.sensitivity": (2 * y + 1, columns_y)}
        return pack(variant.quantum, shapes)
    shapes |= {"transposed": (0 if variant.rule == "predict" else round_up(x, variant.quantum), x)}
    copies = 3 if variant.rule == "split" else 1  # the two slopes are kept beside the states
    shapes |= {"y.drive": (segments, y), "y.drive deltas": (segments, y), "y.delta": (segments, y)}
    shapes |= {"x.tail": (segments + 1, x), "x.error": (segments + 1, x), "y.tail": (2, y)}
    shapes |= {"y.history": (copies * (segments + 1), y), "x.history": (copies * states, x)}
    return pack(variant.quantum, shapes | {"x.delta": (states, x)})
