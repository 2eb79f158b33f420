"""Set the paper's predictions beside the valleys that were found, and name each valley's cause."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from rnn_kernels.lddn import linear
from rnn_kernels.surfaces import finder, theory
from rnn_kernels.surfaces.finder import Floats, Scan, Valleys
from rnn_kernels.surfaces.model import Model, Surface
from rnn_kernels.surfaces.theory import Points

Columns = dict[str, Any]

MAX_STATES = 128  # poles cost the cube of this at every valley
NARROW = 1e-7  # a linear root valley narrower than this gets its floor from `root_valley_floor`
NO_POINTS: Points = (np.empty(0, np.intp), np.empty(0))


def explainable(model: Model) -> bool:
    """Whether the network is small enough for its poles to be found at every valley."""
    return model.network.wiring.depth * len(model.network.wiring.activation) <= MAX_STATES


def valleys_in(
    surface: Surface, model: Model | None, w1: Floats, w2: Floats, cells: Floats, budget: int
) -> tuple[Columns, Columns, int]:
    """The valleys in these rows, the predictions, and how many rows could not be resolved."""
    scanned = finder.scan(surface.probe, w1, w2, budget, cells)
    found = finder.valleys(scanned)
    if model and not explainable(model):
        model = None
    predicted = dict(_predictions(model, scanned, w1, budget)) if model else {}
    for name, (row, x) in predicted.items():
        inside = (w1[0] <= x) & (x <= w1[-1])
        predicted[name] = row[inside], x[inside]
    matches = {name: finder.nearest(*at, found.row, found.w1) for name, at in predicted.items()}

    # How far each valley is from a prediction that has it as its nearest valley.
    names = ("root", "sample", "intrinsic")
    gaps = np.full((len(names), len(found.w1)), np.inf)
    for gap, name in zip(gaps, names, strict=True):
        index, distance = matches.get(name, NO_POINTS)
        np.minimum.at(gap, index[index >= 0], distance[index >= 0])
    valleys: Columns = {
        "w1": found.w1,
        "w2": w2[found.row],
        "kind": np.full(len(found.w1), "other"),
    }
    valleys |= {"log10_sse": found.log10_sse, "width": found.width, "depth": found.depth}
    valleys |= {"pole": np.full(len(found.w1), np.nan)}
    valleys["miss"] = found.miss if model and not model.linear else valleys["pole"]
    if model:
        poles = largest_poles(model, found.w1, valleys["w2"])
        valleys |= {"kind": _kinds(model, found, poles, *gaps), "pole": np.abs(poles[:, 0])}
        if model.paper == "linear" and not model.average:
            _mend_floors(model, valleys)
    valleys["distance"] = np.where(np.isinf(gaps.min(axis=0)), np.nan, gaps.min(axis=0))

    rows, xs = (np.concatenate(part) for part in zip(NO_POINTS, *predicted.values(), strict=True))
    predictions = {
        "w1": xs,
        "w2": w2[rows],
        "kind": np.array(list(predicted), str).repeat([len(x) for _, x in predicted.values()]),
        "distance": np.concatenate([[], *(distance for _, distance in matches.values())]),
    }
    return valleys, predictions, int(scanned.unresolved.sum())


def _predictions(
    model: Model, scanned: Scan, w1: Floats, budget: int
) -> Iterator[tuple[str, Points]]:
    """Each kind of prediction that applies to this model, with its points."""
    wiring, w2, p = model.network.wiring, scanned.w2, model.inputs[:, 0]
    if model.paper:
        yield "stability", theory.stability_edges(w2)
    if len(wiring.outputs) > 1:
        return

    def scan(other: Model) -> Scan:
        return finder.scan(other.surface().probe, w1, w2, budget)

    if not model.average:
        sample = scanned if model.linear else scan(model.linearised())
        yield "sample", finder.zeros(sample, finder.LAST)  # eq. 39
        if model.linear:
            yield "ridge", finder.zeros(sample, finder.LAST_SLOPE)  # eq. 40
    if wiring.inputs > 1:
        return
    if model.paper:
        yield "intrinsic", theory.intrinsic_valleys(len(p), w2)
    else:  # section V-C: g(Q-1) = 0
        yield "intrinsic", finder.zeros(scan(model.linearised().averaged()), finder.LAST)
    if model.paper == "tanh":
        yield "root", theory.nonlinear_root_valleys(p, w2)
    elif not model.average:
        lines = [
            theory.root_valley(r, w2) if model.paper else _general_root_valley(model, r, w2)
            for r in theory.frozen_roots(p)
        ]
        row, x = (np.concatenate(part) for part in zip(NO_POINTS, *lines, strict=True))
        yield "root", (row, x)


def _general_root_valley(model: Model, r: float, w2: Floats) -> Points:
    """Eq. 53-54, where r is the largest pole.

    Dn(r) = 0 means that I - sum over d of LW(d) r^-d is singular. That matrix is linear in w1, so
    the solutions are its generalised eigenvalues.
    """
    from scipy.linalg import eigvals

    model = model.linearised()
    wiring = model.network.wiring
    count, source = len(wiring.activation), wiring.columns - 1 - wiring.inputs
    layer = source >= 0
    origin, along, across = loops = np.zeros((3, count, count))
    for loop, weights in zip(loops, model.plane * r**-wiring.delays, strict=True):
        np.add.at(loop, (wiring.neurons[layer], source[layer]), weights[layer])
    solutions = np.array([eigvals(np.eye(count) - origin - y * across, along) for y in w2])
    row, which = np.nonzero((solutions.imag == 0) & (np.abs(solutions) < 1e9))
    w1 = solutions[row, which].real
    largest = np.abs(largest_poles(model, w1, w2[row])[:, 0]) < abs(r) * (1 + 1e-6)
    return row[largest], w1[largest]


def largest_poles(model: Model, w1: Floats, w2: Floats) -> np.ndarray:
    """The two largest poles of the linearised network at each point."""
    if model.paper:
        return theory.poles(w1, w2)
    largest = np.zeros((len(w1), 2), complex)
    for start in range(0, len(w1), 256):
        part = slice(start, start + 256)
        poles = linear.poles(model.network, model.weights(w1[part], w2[part]))[:, :2]
        largest[part, : poles.shape[1]] = poles
    return largest


def _kinds(
    model: Model, found: Valleys, poles: np.ndarray, root: Floats, sample: Floats, intrinsic: Floats
) -> np.ndarray:
    """Each valley's kind. The last three arguments are its distances to predictions."""
    reach = 2 * np.nan_to_num(found.width) + 1e-6
    if not model.linear:  # these predictions are rough, and shallow valleys very wide
        reach = np.clip(reach, 0.1, 0.3)
    (first, second), real = np.abs(poles).T, poles[:, 0].imag == 0
    is_root = real & (root < reach)
    is_architecture = ~real | (intrinsic < reach)
    if model.linear:
        # Where one real pole dominates, a(Q) = 0 says that the input, with the biases and initial
        # conditions (eq. 11-13), does not excite it; unless a zero of G(z) has cancelled it.
        is_root |= real & (sample < reach) & (second < 0.8 * first) & ~is_architecture
        is_architecture |= sample < reach
    else:
        is_architecture |= np.abs(found.miss) < 0.1  # section IV-C: an output crosses its target
    return np.select(
        [first <= 1, is_root, is_architecture], ["other", "root", "architecture"], "other"
    )


def _mend_floors(model: Model, valleys: Columns) -> None:
    """Give root valleys that are narrower than the spacing of floats their true floor."""
    p, d = model.inputs[:, 0], model.targets[:, 0]
    (narrow,) = np.nonzero((valleys["kind"] == "root") & ~(valleys["width"] > NARROW))
    for r in theory.frozen_roots(p) if len(narrow) else ():
        w2 = valleys["w2"][narrow]
        at = narrow[np.abs(valleys["w1"][narrow] - (r - w2 / r)) < 100 * NARROW]
        floor, valleys["width"][at] = theory.root_valley_floor(p, d, r, valleys["w2"][at])
        valleys["depth"][at] += valleys["log10_sse"][at] - floor
        valleys["log10_sse"][at] = floor
