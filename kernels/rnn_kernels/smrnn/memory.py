"""Which kernel serves a network, and where its numbers lie in the one array that it works in.

The same arithmetic runs in Python, to allocate, and at compile time, to address.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from rnn_kernels.smrnn.network import Departures, Units, departures_of, float_type

MEMORY_LIMIT = 8 * 2**30  # bytes for one network
SMALL_SIZES = (6, 10, 16)  # small layers are padded to one of these, which is compiled in
GROUP = 16  # the most segments that step together
SLACK = 16  # elements in the widest vector


class Variant(NamedTuple):
    """What is fixed at compile time."""

    rule: str  # "predict", "bptt", "split" (bptt with the split derivative) or "rtrl"
    hidden: int  # the padded size of both hidden layers, or 0 for any size
    outputs: int  # likewise
    quantum: int  # rows are padded to a multiple of this


class Extent(NamedTuple):
    """The most that any one sequence needs."""

    segments: Any
    states: Any  # rows of symbol-level history
    frames: Any  # rows of input, or 0 for symbols


class Place(NamedTuple):
    start: Any
    stride: Any


def round_up(size: Any, multiple: int) -> Any:
    return (size + (multiple - 1)) // multiple * multiple


def choose(rule: str, units: Units, quantum: int) -> Variant:
    fitting = [size for size in SMALL_SIZES if size >= max(units.x, units.y)]
    # eRTRL's cost goes with the fourth power of the size, so it can afford no padding.
    if not fitting or units.z > SLACK or (rule == "rtrl" and not units.x == units.y == 10):
        return Variant(rule, 0, 0, quantum)
    return Variant(rule, fitting[0], round_up(units.z, quantum), quantum)


def padded(variant: Variant, units: Units) -> Units:
    """The sizes that the kernel computes with."""
    _, hidden, outputs, _ = variant
    return Units(units.u, hidden, hidden, outputs) if hidden else units


def _pack(quantum: int, shapes: dict[str, tuple]) -> tuple[dict[str, Place], Any]:
    places, end = {}, 0
    for name, (rows, columns) in shapes.items():
        places[name] = Place(end, round_up(columns, quantum))
        end = end + round_up(rows * places[name].stride, SLACK)
    return places, end


def parameters(variant: Variant, units: Units) -> tuple[dict[str, Place], Any]:
    """Matrices are [sender][receiver], so that receivers lie along the lanes."""
    u, x, y, z = padded(variant, units)
    rows_x, rows_y = (x, y) if variant.hidden else (round_up(n, variant.quantum) for n in (x, y))
    shapes = {"xx": (rows_x, x), "yx": (rows_x, y), "yy": (rows_y, y), "zy": (rows_y, z)}
    return _pack(variant.quantum, shapes | {"a_x": (1, x), "a_y": (1, y), "xu": (u, x)})


def _sensitivity_columns(units: Units) -> tuple[Any, Any]:
    """Odd multiples of a cache line, so that a column does not fall into one cache set."""
    u, x, y, _ = units
    symbol_level = x * (1 + x + u) + SLACK
    both_levels = y * (1 + y + x) + symbol_level + SLACK
    return round_up(symbol_level, SLACK) | SLACK, round_up(both_levels, SLACK) | SLACK


def workspace(variant: Variant, units: Units, extent: Extent) -> tuple[dict[str, Place], Any]:
    """Everything besides the parameters. Fixed sizes come first, and so have fixed addresses."""
    u, x, y, z = units = padded(variant, units)
    segments, states, frames = extent
    shapes = {"z": (2, z), "x.start": (2, x), "y.start": (2, y), "y.error": (2, y)}
    shapes |= {"y.scratch": (4, y), "x.scratch": (4 * GROUP, x), "spread": (variant.hidden**2, 8)}
    shapes |= {"x.drive": (u + frames, x), "x.blame": (u + frames, x)}
    if variant.rule == "rtrl":
        columns_x, columns_y = _sensitivity_columns(units)
        shapes |= {"x.jacobian": (x, x), "y.jacobian": (x + y, y), "tail": (y, columns_x)}
        shapes |= {"x.sensitivity": (2 * x, columns_x), "y.sensitivity": (2 * y + 1, columns_y)}
        return _pack(variant.quantum, shapes)
    shapes |= {"transposed": (0 if variant.rule == "predict" else round_up(x, variant.quantum), x)}
    copies = 3 if variant.rule == "split" else 1  # the two slopes are kept beside the states
    shapes |= {"y.drive": (segments, y), "y.blame": (segments, y), "y.delta": (segments, y)}
    shapes |= {"x.tail": (segments + 1, x), "x.error": (segments + 1, x), "y.tail": (2, y)}
    shapes |= {"y.history": (copies * (segments + 1), y), "x.history": (copies * states, x)}
    return _pack(variant.quantum, shapes | {"x.delta": (states, x)})


@lru_cache(maxsize=64)
def plan(variant: Variant, units: Units, extent: Extent, itemsize: int) -> tuple[dict, int, int]:
    """The parameters' places, their size and the whole size; refuses what is too large."""
    places, size = parameters(variant, units)
    copies = 1 if variant.rule == "predict" else 3  # weights, velocity, unclipped step
    total = copies * size + workspace(variant, units, extent)[1] + SLACK
    if total * itemsize > MEMORY_LIMIT:
        advice = "; ebptt gives the same gradient in far less" if variant.rule == "rtrl" else ""
        advice += f" (for sequences of {extent.segments:,} segments)" if extent.segments else ""
        raise ValueError(
            f"a network with {units.u} inputs and layers of {units.x} and {units.y} units needs "
            f"{total * itemsize / 2**30:,.1f} GiB to {'run' if copies == 1 else 'train'}, "
            f"and the limit is {MEMORY_LIMIT / 2**30:.0f} GiB{advice}"
        )
    return places, size, total


def rule_of(algorithm: str | Departures) -> str:
    if departures_of(algorithm).split_derivative:
        return "split"
    return "rtrl" if algorithm == "ertrl" else "bptt"


def ertrl_bytes(inputs: int, hidden_x: int, hidden_y: int, dtype: DTypeLike = np.float32) -> int:
    """The working memory of `ertrl`, nearly all sensitivities, for sequences of any length."""
    units = Units(inputs, hidden_x, hidden_y, 1)
    size = workspace(choose("rtrl", units, SLACK), units, Extent(0, 0, 0))[1]
    return size * float_type(dtype).itemsize


def check_size(
    inputs: int,
    hidden_x: int,
    hidden_y: int,
    outputs: int,
    *,
    algorithm: str | Departures = "ebptt",
    dtype: DTypeLike = np.float32,
) -> None:
    """Raise ValueError if training would need more than `MEMORY_LIMIT` even on short sequences."""
    units = Units(inputs, hidden_x, hidden_y, outputs)
    variant = choose(rule_of(algorithm), units, SLACK)
    plan(variant, units, Extent(0, 0, 0), float_type(dtype).itemsize)
