"""Tell the minimum that training is after from the spurious ones."""

from collections.abc import Callable, Mapping

import numpy as np

from rnn_kernels.surfaces.explain import explainable, largest_poles
from rnn_kernels.surfaces.finder import Floats
from rnn_kernels.surfaces.model import Model, Surface

COARSE, FINE = 65, 17  # points a side, in the first grid and in those that follow
NEAR = 0.25  # a row further than this from the minimum cannot stand for it


def true_minimum(
    surface: Surface, model: Model, w1: Floats, w2: Floats, found: Mapping[str, np.ndarray]
) -> list[int]:
    """Which of the valley points `found`, if any, stands for the plane's true minimum.

    They may be from a few of the rows `w2` only, so the whole plane is searched here. A linear
    net's root valley can be the lowest by chance, so its unstable weights count only where F is
    under a quarter of the sum of d^2.
    """
    paper = model.paper
    if len(w2) == 1 and not paper:  # a line cannot tell
        return []
    fit = np.log10(np.sum(model.targets**2) / 4 + 1e-300) if model.linear else np.inf

    def levels(x: Floats, y: Floats) -> Floats:
        cells = surface.cells(x, y)
        if not explainable(model):
            return cells
        allowed = cells < fit
        if not allowed.any():
            best = np.argsort(cells, axis=None)[: None if paper else 32]  # poles are dear
            row, column = np.divmod(best, len(x))
            allowed[row, column] = np.abs(largest_poles(model, x[column], y[row])[:, 0]) < 1
        return np.where(allowed, cells, np.inf)

    gap = w2[1] - w2[0] if len(w2) > 1 else 1e-6
    lowest, near = found["log10_sse"].argmin(), np.array([-1.0, 0, 1])
    grids = [(found["w1"][lowest] + near * np.ptp(w1) / COARSE, found["w2"][lowest] + near * gap)]
    if len(w2) > 1:
        grids += [(np.linspace(w1[0], w1[-1], COARSE), np.linspace(w2[0], w2[-1], COARSE))]
    if paper:  # the stable triangle, whatever the window
        grids += [(np.linspace(-2, 2, COARSE), np.linspace(-1, 1, COARSE))]
    _, x, y = min(_descend(levels, *grid, gap / 8) for grid in grids)

    row = w2[np.abs(w2 - y).argmin()]
    (there,) = np.nonzero(found["w2"] == row)
    if abs(row - y) > min(gap / 2, NEAR) or not w1[0] < x < w1[-1] or not len(there):
        return []
    nearest = there[np.abs(found["w1"][there] - x).argmin()]
    spurious = found["kind"][nearest] != "other" and found["log10_sse"][nearest] >= fit
    return [] if spurious else [nearest]


def _descend(
    levels: Callable[[Floats, Floats], Floats], w1: Floats, w2: Floats, enough: float
) -> tuple[float, float, float]:
    """log10 F, w1 and w2 at the minimum reached from this grid's best cell.

    Finer grids follow it, and shrink until they span less than `enough` in w2.
    """
    spans = np.array([np.ptp(axis) / (len(axis) - 1) for axis in (w1, w2)])
    offsets = np.linspace(-1, 1, FINE)
    for _ in range(2 * FINE):
        cells = levels(w1, w2)
        row, column = divmod(int(cells.argmin()), len(w1))
        best = cells[row, column], w1[column], w2[row]
        if best[0] == np.inf:
            break
        if 0 < row < len(w2) - 1 and 0 < column < len(w1) - 1:
            if spans[1] < enough:
                break
            spans /= 3
        w1, w2 = best[1] + spans[0] * offsets, best[2] + spans[1] * offsets
    return best
