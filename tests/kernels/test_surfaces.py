from decimal import Decimal

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal

import surface_oracle as oracle
from rnn_kernels.surfaces import finder, theory
from rnn_kernels.surfaces.model import Model
from surface_oracle import SEQUENCES

ENDS = np.array([-8.0, 8.0])


def floats(values):
    return np.array(values, float)


def paper(net, name):
    return Model.of_paper(net, floats(SEQUENCES[name]["p"]), floats(SEQUENCES[name]["d"]))


def scan(model, w2, budget=100_000):
    return finder.scan(model.surface().probe, ENDS, floats([w2]), budget)


def rows_of(key):
    return [
        pytest.param(name, row, id=f"{name} at {row['w2']}")
        for name, sequence in SEQUENCES.items()
        for row in sequence.get(key, [])
    ]


@pytest.mark.parametrize("name", SEQUENCES)
@pytest.mark.parametrize("key", ["linear_sse", "tanh_sse", "average_surface"])
def test_reference_points_by_both_kernels(name, key):
    points = SEQUENCES[name]["points"]
    w1, w2 = (floats([point[axis] for point in points]) for axis in ("w1", "w2"))
    model = paper("tanh" if key == "tanh_sse" else "linear", name)
    surface = (model.averaged() if key == "average_surface" else model).surface()
    wanted = floats([Decimal(point[key]).log10() for point in points])
    assert_allclose(surface.cells(w1, w2).diagonal(), wanted, rtol=0, atol=4e-12)
    assert_allclose(surface.probe(w1, w2)[finder.LEVEL], wanted, rtol=0, atol=4e-12)
    assert theory.stable(w1, w2).tolist() == [point["stable"] for point in points]


@pytest.mark.parametrize("columns", [1, 15, 16, 17, 255, 270, 531])
@pytest.mark.parametrize("length", [2, 3, 40])
def test_every_cell_of_awkward_grids(columns, length):
    rng = np.random.default_rng(columns)
    (p, d), w1, w2 = rng.normal(size=(2, length)), rng.uniform(-2, 2, columns), floats([-1.2, 0.3])
    linear = [[np.sum((d - signal.lfilter([0, 1], [1, -x, -y], p)) ** 2) for x in w1] for y in w2]
    for net, wanted in ("linear", linear), ("tanh", oracle.tanh_sse(p, d, w1, w2[:, None])):
        model = Model.of_paper(net, p, d)
        for route in model, model._replace(paper=None):
            assert_allclose(route.surface().cells(w1, w2) - np.log10(wanted), 0, atol=1e-10)


@pytest.mark.parametrize("reach", [5, 1e6])
def test_overflowing_and_stable_cells_side_by_side(reach):
    p, d = np.random.default_rng(0).normal(size=(2, 1000))
    w1, w2 = floats([-reach, -1.7, 0, 0.5, 1.31, reach]), floats([-reach, -0.3, 1.01])
    wanted = floats([[oracle.exact_sse(p, d, x, y).log10() for x in w1] for y in w2])
    assert wanted.max() > 1000 and wanted.min() < 4
    model = Model.of_paper("linear", p, d)
    for route in model, model._replace(paper=None):
        assert_allclose(route.surface().cells(w1, w2), wanted, rtol=0, atol=1e-10)


@pytest.mark.parametrize(("name", "row"), rows_of("linear_valleys"))
def test_reference_linear_valleys(name, row):
    scanned = scan(paper("linear", name), row["w2"])
    found = finder.valleys(scanned)
    assert_allclose(found.w1, floats([m["w1"] for m in row["minima"]]), rtol=0, atol=1e-9)
    assert_allclose(10**found.log10_sse, floats([m["sse"] for m in row["minima"]]), rtol=1e-11)
    zeros = finder.zeros(scanned, finder.LAST)[1]
    assert_allclose(zeros, floats(row["last_output_zeros"]), rtol=0, atol=1e-9)

    def sse(w1):
        return oracle.exact_sse(SEQUENCES[name]["p"], SEQUENCES[name]["d"], w1, row["w2"])

    for minimum, width in zip(row["minima"], found.width, strict=True):
        w1, h = Decimal(minimum["w1"]), Decimal(width) / 10_000
        curvature = (sse(w1 - h) - 2 * sse(w1) + sse(w1 + h)) / h**2
        assert width == pytest.approx(2 * float(2 * sse(w1) / curvature) ** 0.5, rel=1e-4)


@pytest.mark.parametrize(("name", "row"), rows_of("tanh_valleys"))
def test_reference_tanh_valleys(name, row):
    found = finder.valleys(scan(paper("tanh", name), row["w2"]))
    w1, sse, depth = (floats([m[key] for m in row["minima"]]) for key in ("w1", "sse", "depth"))
    assert_allclose(found.w1, w1, rtol=0, atol=1e-9)
    assert_allclose(10**found.log10_sse, sse, rtol=1e-11)
    assert_allclose(sse * (10**found.depth - 1), depth, rtol=0.006)


@pytest.mark.parametrize("seed", range(4))
def test_no_tanh_valley_of_a_fine_grid_is_missed(seed):
    """With zero targets a unit can flip between two plateaus of equal SSE."""
    p, d = np.random.default_rng(seed).normal(size=(2, 22)) * [[1], [0.4 * (seed % 2)]]
    w1 = np.linspace(-8, 8, 200_001)
    deep = signal.find_peaks(-oracle.tanh_sse(p, d, w1, -5), prominence=1e-4)[0]
    found = finder.valleys(scan(Model.of_paper("tanh", p, d), -5))
    assert len(deep) > 30
    assert np.abs(w1[deep, None] - found.w1).min(axis=1).max() < w1[1] - w1[0]


def test_a_chaotic_row_stops_at_its_budget_and_says_so():
    p, d = np.random.default_rng(0).normal(size=(2, 300))
    scanned = finder.scan(Model.of_paper("tanh", p, d).surface().probe, ENDS, floats([-5]), 500)
    assert scanned.unresolved.all() and 0 < len(finder.valleys(scanned).w1) < 500


@pytest.mark.parametrize("name", [name for name in SEQUENCES if "overflow" not in name])
def test_reference_roots(name):
    wanted = floats(SEQUENCES[name]["real_roots_outside_unit_circle"])
    assert_allclose(theory.frozen_roots(floats(SEQUENCES[name]["p"])), wanted, rtol=0, atol=1e-10)


@pytest.mark.parametrize("seed", range(20))
def test_roots_and_when_they_freeze(seed):
    p = np.random.default_rng(seed).normal(size=30)

    def real_roots(t):
        roots = np.roots(p[:t])
        return np.sort(roots[roots.imag == 0].real)

    found = theory.frozen_roots(p)
    assert_allclose(found, real_roots(29)[np.abs(real_roots(29)) > 1], rtol=1e-10)
    for r in found[np.abs(found) > 1.2]:
        near = [np.any(np.abs(real_roots(t) / r - 1) < 0.01) for t in range(1, 30)]
        t = theory.freezing_time(p, r)
        assert all(near[t - 1 :]) and not near[t - 2]


@pytest.mark.parametrize("length", [7, 8, 15])
def test_intrinsic_valleys_zero_the_last_impulse_response(length):
    row, w1 = theory.intrinsic_valleys(length, floats([-3, 2]))
    assert np.bincount(row).tolist() == [length - 2, 1] and w1[-1] == 0
    g = oracle.linear_outputs(np.eye(length)[0], w1[:-1], -3)
    assert_allclose(g[-1] / np.abs(g).max(), 0, atol=1e-12)


def test_nonlinear_root_valleys_follow_the_papers_procedure():
    p = floats(SEQUENCES["q15"]["p"])
    w2 = floats([-2, 0.5, 1.5])
    row, w1 = theory.nonlinear_root_valleys(p, w2)
    assert set(row) == {0, 1, 2}
    for x, y in zip(w1, w2[row], strict=True):
        a1_2 = np.tanh(p[1] + x * np.tanh(p[0]))
        a2_2, a2_3 = np.tanh(np.tanh(p[0])), np.tanh(a1_2)
        roots = np.roots([p[2] + x * a1_2 + y * a2_2, p[3] + y * a2_3, *p[4:-1]])  # eq. 45-46
        pole = max(np.roots([1, -x, -y]), key=abs)
        assert np.abs(roots - pole).min() < 1e-9
