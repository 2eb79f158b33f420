"""Find the local minima of a surface along w1, however narrow, in many rows at once.

An interval is halved until a cubic through its ends' values and slopes predicts its middle. That
is asked of log F, where even a valley 1e-100 wide shows from afar as a logarithmic funnel, and of
a mixture of the hidden outputs, which shows a saturated unit flipping. Each change of sign of the
exact slope is then refined.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]

# The rows of what a probe returns. Slopes are along w1.
LEVEL, SLOPE = 0, 1  # log10 F
MARK, MARK_SLOPE = 2, 3  # a fixed mixture of the saturating units' outputs over all time
LAST, LAST_SLOPE = 4, 5  # a(Q), up to a positive factor
MISS = 6  # a(t) - d(t) for the output that changes fastest
READINGS = 7
W1, ROW = 7, 8  # added by `scan`

Probe = Callable[[Floats, Floats], Floats]  # w1[n], w2[n] -> [READINGS][n]

START = 32  # intervals in a row before any is halved
FINEST = 1e-12  # of the largest |w1|; below this, rounding in F is all that halving would find
FLAT = 1e-12  # decades; a dip no deeper than this is rounding


class Scan(NamedTuple):
    """The intervals in which a slope or a(Q) changes sign, in order of row and then w1."""

    probe: Probe
    w2: Floats
    left: Floats  # [READINGS + 2][interval]
    right: Floats
    ends: Floats  # [2][row]: log10 F at either end of each row
    tolerance: float
    unresolved: NDArray[np.bool_]  # the rows whose budget ran out


class Valleys(NamedTuple):
    """Local minima along w1, in order of row and then w1."""

    row: Ints
    w1: Floats
    log10_sse: Floats
    width: Floats  # 2 sqrt(2 F / F''): across the parabola, where it has doubled
    depth: Floats  # decades below the lower neighbouring ridge, or end of the row
    miss: Floats


def scan(probe: Probe, w1: Floats, w2: Floats, budget: int, cells: Floats | None = None) -> Scan:
    """Resolve each row from w1[0] to w1[-1], with about `budget` probes a row at most.

    Given `cells`, log10 F on the grid, no minimum that shows there is missed either.
    """

    def read(x: Floats, row: Ints) -> Floats:
        return np.vstack([probe(x, w2[row]), x, row])

    points = read(*_seeds(w1, len(w2), cells))
    same = points[ROW, 1:] == points[ROW, :-1]
    ends = np.array([points[LEVEL, np.r_[True, ~same]], points[LEVEL, np.r_[~same, True]]])
    left, right = points[:, :-1].compress(same, 1), points[:, 1:].compress(same, 1)
    reach = float(np.abs(w1[[0, -1]]).max())
    spent, unresolved = np.zeros(len(w2), np.intp), np.zeros(len(w2), bool)
    rough = np.ones(left.shape[1], bool)
    kept = []
    while len(rough):
        row = left[ROW].astype(np.intp)
        halve = (rough | _may_turn(left, right)) & (right[W1] - left[W1] > FINEST * reach)
        spent += np.bincount(row[halve], minlength=len(w2))
        unresolved |= spent > budget
        halve &= ~unresolved[row]
        signed = [SLOPE, LAST, LAST_SLOPE]
        keep = ~halve & ((left[signed] < 0) != (right[signed] < 0)).any(axis=0)
        kept.append((left.compress(keep, 1), right.compress(keep, 1)))
        left, right = left.compress(halve, 1), right.compress(halve, 1)
        middle = read((left[W1] + right[W1]) / 2, row[halve])
        smooth = _misfit(left, middle, right, LEVEL) < 1e-3
        smooth &= _misfit(left, middle, right, MARK) < 1e-2
        left, right, rough = np.hstack([left, middle]), np.hstack([middle, right]), ~smooth
        rough = np.tile(rough, 2)
    left, right = (np.hstack(side) for side in zip(*kept, strict=True))
    order = np.lexsort((left[W1], left[ROW]))
    return Scan(probe, w2, left[:, order], right[:, order], ends, 1e-15 * reach, unresolved)


def valleys(found: Scan) -> Valleys:
    """The minima among a scan's changes of slope, refined and measured."""
    row, w1, left, right = _refined(found, SLOPE)
    reading = found.probe(w1, found.w2[row])
    level = reading[LEVEL]
    first, last = np.diff(row, prepend=-1) != 0, np.diff(row, append=-1) != 0
    before = np.where(first, found.ends[0, row], np.roll(level, 1))
    after = np.where(last, found.ends[1, row], np.roll(level, -1))
    depth = np.minimum(before, after) - level
    low = (left[SLOPE] < 0) & (depth > FLAT)

    row, w1 = row[low], w1[low]
    step = np.maximum(1e-4 * (right[W1] - left[W1])[low], 4 * found.tolerance)
    below, above = (found.probe(x, found.w2[row])[SLOPE] for x in (w1 - step, w1 + step))
    with np.errstate(all="ignore"):
        width = 2 * np.sqrt(2 / (np.log(10) * (above - below) / (2 * step)))
    return Valleys(row, w1, level[low], width, depth[low], reading[MISS, low])


def zeros(found: Scan, reading: int) -> tuple[Ints, Floats]:
    """The rows and w1 at which LAST or LAST_SLOPE is zero."""
    return _refined(found, reading)[:2]


def refine(
    function: Callable[[Floats, Ints], Floats],
    ends: tuple[Floats, Floats],
    values: tuple[Floats, Floats],
    tolerance: float,
) -> Floats:
    """A zero of `function(x, which)` in each bracket, by secants while they work, then halving.

    The direction of the crossing is kept, so a bracket around a valley never yields a ridge.
    """
    (low, high), (old, new), (f_old, f_new) = ends, ends, values
    rising, which, result = f_old < 0, np.arange(len(low)), np.empty(len(low))
    for attempt in range(80):
        with np.errstate(all="ignore"):
            x = new - f_new * (new - old) / (f_new - f_old)
        x = np.where((x >= low) & (x <= high) & (attempt < 12), x, (low + high) / 2)
        result[which] = x
        going = high - low > 2 * tolerance
        if not going.any():
            break
        which = which[going]
        low, high, old, f_old = low[going], high[going], new[going], f_new[going]
        new = np.clip(x[going], low + tolerance, high - tolerance)  # so that the bracket closes
        f_new = function(new, which)
        short = (f_new < 0) == rising[which]
        low, high = np.where(short, new, low), np.where(short, high, new)
    return result


def nearest(row: Ints, w1: Floats, among_row: Ints, among_w1: Floats) -> tuple[Ints, Floats]:
    """For each point, the index of the nearest other in its row and the distance; or -1 and NaN."""
    if not len(among_row):
        return np.full(len(row), -1), np.full(len(row), np.nan)
    keys = among_row + 1j * among_w1  # complex numbers sort by row, then by w1
    order = np.argsort(keys)
    after = np.searchsorted(keys[order], row + 1j * w1)
    sides = order[np.clip([after - 1, after], 0, len(order) - 1)]
    gaps = np.where(among_row[sides] == row, np.abs(among_w1[sides] - w1), np.inf)
    index, gap = np.where(gaps[0] <= gaps[1], *sides), gaps.min(axis=0)
    return np.where(gap < np.inf, index, -1), np.where(gap < np.inf, gap, np.nan)


def _seeds(w1: Floats, rows: int, cells: Floats | None) -> tuple[Floats, Ints]:
    """Where a scan starts: evenly spaced points, and those around each minimum of the grid."""
    x = np.tile(np.linspace(w1[0], w1[-1], START + 1), rows)
    row = np.arange(rows).repeat(START + 1)
    if cells is not None:
        inner = cells[:, 1:-1]
        at, column = np.nonzero((inner < cells[:, :-2]) & (inner < cells[:, 2:]))
        x, row = np.r_[x, w1[column], w1[column + 1], w1[column + 2]], np.r_[row, at, at, at]
    order = np.lexsort((x, row))
    return x[order], row[order]


def _misfit(left: Floats, middle: Floats, right: Floats, value: int) -> Floats:
    """How far the middle is from the cubic through the ends. Row `value + 1` is the slope."""
    slope, span = value + 1, right[W1] - left[W1]
    with np.errstate(all="ignore"):
        height = (left[value] + right[value]) / 2 + span * (left[slope] - right[slope]) / 8
        rise = 1.5 * (right[value] - left[value]) - span * (left[slope] + right[slope]) / 4
        return np.abs(middle[value] - height) + np.abs(span * middle[slope] - rise) / 4


def _may_turn(left: Floats, right: Floats) -> NDArray[np.bool_]:
    """Both ends slope the same way, yet the cubic between them need not (Fritsch and Carlson)."""
    with np.errstate(all="ignore"):
        steepest = np.maximum(np.abs(left[SLOPE]), np.abs(right[SLOPE])) * (right[W1] - left[W1])
        rise = (right[LEVEL] - left[LEVEL]) * np.sign(left[SLOPE])
        return (left[SLOPE] * right[SLOPE] > 0) & (steepest > 3 * rise) & (steepest > 100 * FLAT)


def _refined(found: Scan, reading: int) -> tuple[Ints, Floats, Floats, Floats]:
    before, after = found.left[reading], found.right[reading]
    crossing = ((before < 0) & (after >= 0)) | ((before >= 0) & (after < 0))
    left, right = found.left[:, crossing], found.right[:, crossing]
    row = left[ROW].astype(np.intp)
    w1 = refine(
        lambda x, which: found.probe(x, found.w2[row[which]])[reading],
        (left[W1], right[W1]),
        (left[reading], right[reading]),
        found.tolerance,
    )
    return row, w1, left, right
