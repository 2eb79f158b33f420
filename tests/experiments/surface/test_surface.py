import inspect
from decimal import Decimal, localcontext

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pydantic import TypeAdapter

import surface_oracle as oracle
import sweeps
from surface_oracle import REFERENCE, SEQUENCES
from sweeps.experiments.surface.experiment import surface

Q15 = {"inputs": SEQUENCES["q15"]["p"], "targets": SEQUENCES["q15"]["d"]}
ROOT = float(SEQUENCES["q15"]["real_roots_outside_unit_circle"][0])


def axis(low, high, points, **more):
    return {"low": low, "high": high, "points": points, **more}


def link(kind, to, source, delay, weight):
    return {"kind": kind, "to": to, "from": source, "delay": delay, "weight": weight}


def tables(**params):
    """Of a surface of one shard, without Ray."""
    hints = {name: p.annotation for name, p in inspect.signature(surface).parameters.items()}
    result = surface(**{k: TypeAdapter(hints[k]).validate_python(v) for k, v in params.items()})
    return {name: pa.table(table).to_pandas() for name, table in result.tables.items()}


def run(folder, **params):
    trials = sweeps.run({"experiment": "surface", "params": params}, out=folder)
    assert trials.status.tolist() == ["ok"], trials.error[0]
    return trials.iloc[0]


MIXED = {
    "layer_sizes": [2, 1, 2],
    "activations": ["logistic", "tanh", "linear"],
    "input_sizes": [2],
    "biases": [[0.1, -0.2], [0.3], [0.0, 0.5]],
    "initial": {"layers": {1: [[0.4, 0.6], [0.2, 0.9]], 3: [[1.0, -1.0]]}},
    "connections": [
        link("IW", 1, 1, 0, [[0.5, -1.0], [0.7, 0.2]]),
        link("IW", 2, 1, 3, [[0.3, 0.4]]),
        link("LW", 1, 1, 2, [[0.9, -0.5], [0.3, 1.1]]),
        link("LW", 1, 3, 1, [[0.2, 0.1], [-0.6, 0.4]]),
        link("LW", 2, 1, 0, [[1.5, -0.8]]),
        link("LW", 3, 2, 0, [[1.0], [-2.0]]),
        link("LW", 3, 3, 1, [[0.3, 0.2], [0.1, -0.4]]),
    ],
}


@pytest.mark.parametrize(
    "names",
    [("LW1,1(2)[0,1]", "LW3,3(1)[1,0]"), ("b2[0]", "IW2,1(3)[0,1]"), ("IW1,1(0)[1,0]", "b3[1]")],
)
def test_any_two_weights_of_an_lddn(names):
    p, d = np.random.default_rng(0).normal(size=(2, 12, 2))
    w1, w2 = axis(-4, 4, 9, weight=names[0]), axis(-1, 2, 4, weight=names[1])
    found = tables(net=MIXED, w1=w1, w2=w2, inputs=p.tolist(), targets=d.tolist())

    def level(*values):
        outputs = oracle.lddn_outputs(MIXED, p, zip(names, values, strict=True))
        return np.log10(np.sum((d - outputs) ** 2))

    for table in found["cells"], found["valleys"]:
        wanted = [level(point.w1, point.w2) for point in table.itertuples()]
        assert len(table) and np.abs(table.log10_sse - wanted).max() < 1e-12
    for point in found["valleys"].itertuples():
        assert abs(level(point.w1 + 1e-5, point.w2) - level(point.w1 - 1e-5, point.w2)) < 2e-13


@pytest.mark.parametrize("kind", ["linear", "tanh"])
def test_reference_lddn_at_its_own_weights(kind):
    data = {"inputs": REFERENCE["lddn"]["p"], "targets": REFERENCE["lddn"]["d"]}
    net = oracle.reference_lddn(linear=kind == "linear")
    cells = tables(net=net, w1={"points": 1}, w2={"points": 1}, **data)["cells"]
    assert cells[["w1", "w2"]].values.tolist() == [[0.59375, -0.15625]]
    assert 10 ** cells.log10_sse[0] == pytest.approx(float(REFERENCE["lddn"][kind]["sse"]), 1e-11)


@pytest.mark.skipif(np.finfo(np.longdouble).maxexp < 2000, reason="the oracle needs long doubles")
@pytest.mark.parametrize("last", ["linear", "tanh"])
def test_a_linear_loop_overflows_inside_a_nonlinear_net(last):
    net = {"layer_sizes": [1, 1, 1], "activations": ["tanh", "linear", last]}
    net["connections"] = [
        link("IW", 1, 1, 0, [[1.0]]),
        link("LW", 2, 1, 0, [[1.0]]),
        link("LW", 2, 2, 1, [[0.0]]),
        link("LW", 2, 2, 2, [[-0.5]]),
        link("LW", 3, 2, 0, [[0.7]]),
    ]
    p, d = np.random.default_rng(0).normal(size=(2, 700))
    given = {"inputs": p.tolist(), "targets": d.tolist(), "valleys": False}
    for cell in tables(net=net, w1=axis(-6, 6, 5), w2=-0.5, **given)["cells"].itertuples():
        outputs = oracle.lddn_outputs(net, p, {"LW2,2(1)[0,0]": cell.w1}, np.longdouble)
        assert cell.log10_sse == pytest.approx(
            np.log10(np.sum((d - outputs[:, 0]) ** 2)), abs=1e-10
        )


def test_directions_and_the_profile_along_the_descent():
    def level(w1, w2):
        return np.log10(oracle.tanh_sse(*Q15.values(), w1, w2))

    ways = {"w1": axis(-1, 1, 5, direction=[1, 2]), "w2": axis(0, 1, 3, direction=[-3, 0.5])}
    cells = tables(net="tanh", origin=[0.2, -1], **ways, **Q15)["cells"]
    wanted = level(0.2 + cells.w1 - 3 * cells.w2, -1 + 2 * cells.w1 + cells.w2 / 2)
    assert_allclose(cells.log10_sse, wanted, atol=1e-12)

    line = axis(0, 0.5, 20, direction="descent")
    cells = tables(net="tanh", origin=[0.2, -1], w1=line, w2=0, **Q15)["cells"]
    x, y = (
        level(0.2 - 1e-6, -1) - level(0.2 + 1e-6, -1),
        level(0.2, -1 - 1e-6) - level(0.2, -1 + 1e-6),
    )
    steps = cells.w1 / np.hypot(x, y)
    assert_allclose(cells.log10_sse, level(0.2 + steps * x, -1 + steps * y), atol=1e-7)


def test_kinds_and_distances_of_the_linear_net():
    found = tables(w1=axis(-8, 8, 3), w2=axis(-6, 3, 10), **Q15)
    valleys, predictions = found["valleys"], found["predictions"]
    assert valleys.kind[valleys.w2 == -6].tolist() == ["architecture"] * 13
    root = valleys[valleys.kind == "root"]
    assert {-2, -1, 0, 1, 2, 3} <= set(root.w2)
    assert np.median(np.abs(root.w1 - (ROOT - root.w2 / ROOT))) < 0.01
    assert set(predictions.kind) == {"root", "sample", "ridge", "intrinsic", "stability"}
    for point in predictions.itertuples():
        assert point.distance == np.abs(valleys.w1[valleys.w2 == point.w2] - point.w1).min()


@pytest.mark.parametrize("net", ["linear", "tanh"])
def test_the_true_minimum_is_the_teacher_and_only_if_in_view(net):
    wiring = [link("LW", 1, 1, 1, [[0.5]]), link("IW", 1, 1, int(net == "linear"), [[1]])]
    wiring += (
        [link("LW", 1, 1, 2, [[-0.3]])] if net == "linear" else [link("LW", 1, 2, 1, [[-0.3]])]
    )
    wiring += [link("LW", 2, 1, int(net == "tanh"), [[1]])]
    teacher = {"layer_sizes": [1, 1], "activations": [net, net], "connections": wiring}
    data = {
        "inputs": Q15["inputs"],
        "targets": oracle.lddn_outputs(teacher, Q15["inputs"]).tolist(),
    }
    for w2, count in (axis(-5, 5, 101), 1), (-0.3, 1), (axis(-5, -2, 31), 0), (axis(-5, 0.5, 2), 0):
        valleys = tables(net=net, w2=w2, **data)["valleys"]
        best = valleys[valleys.kind == "minimum"][["w1", "w2"]]
        assert_allclose(best, np.tile([0.5, -0.3], (count, 1)), atol=1e-9)


@pytest.mark.parametrize(("length", "w2"), [(100, 1.0), (100, -2.6), (400, 0.5)])
def test_the_floor_of_a_root_valley_that_no_float_reaches(length, w2):
    rng = np.random.default_rng(0)
    p, d = np.r_[Q15["inputs"], rng.normal(size=length - 15)], rng.uniform(-1, 1, length)
    valleys = tables(w1=axis(-4, -1.2, 2), w2=w2, inputs=p.tolist(), targets=d.tolist())["valleys"]
    (valley,) = valleys.query("kind == 'root' and pole > 1.8").itertuples()
    with localcontext(prec=400):
        w1, h = Decimal(valley.w1), Decimal("1e-140")
        for _ in range(8):  # Newton's method
            below, here, above = (oracle.exact_sse(p, d, w1 + k * h, w2) for k in (-1, 0, 1))
            curvature = (below - 2 * here + above) / h**2
            w1 -= (above - below) / (2 * h) / curvature
        assert valley.w1 == pytest.approx(float(w1), abs=1e-9)
        assert valley.log10_sse == pytest.approx(float(here.log10()), abs=1e-6)
        assert valley.width == pytest.approx(2 * float((2 * here / curvature).sqrt()), 1e-6, abs=0)


def test_an_lddn_that_is_the_linear_net_gets_the_same_predictions():
    wiring = [link("IW", 1, 1, 1, 1), link("LW", 1, 1, 1, 0), link("LW", 1, 1, 2, 0)]
    window = {"w1": axis(-8, 8, 3), "w2": axis(-6.5, -0.5, 4), **Q15}
    general = tables(net={"layer_sizes": [1], "connections": wiring}, **window)
    special = tables(**window)
    for name in "valleys", "predictions":
        ours, theirs = (
            each[name]
            .query("kind != 'stability'")
            .sort_values(["kind", "w2", "w1"], ignore_index=True)
            for each in (general, special)
        )
        pd.testing.assert_frame_equal(ours, theirs, atol=1e-9)


def test_the_general_root_valley_is_where_eq_53_says():
    p, d = np.r_[Q15["inputs"], Q15["inputs"]].tolist(), Q15["targets"] * 2
    axes = {"w1": axis(-8, 8, 3), "w2": axis(-1, 1, 3, weight="LW1,2(2)[0,0]")}
    found = tables(net=oracle.reference_lddn(linear=True), inputs=p, targets=d, **axes)
    roots = found["valleys"].query("kind == 'root' and abs(pole - 1.9) < 0.01")
    assert len(roots) == 3 and roots.distance.max() < 1e-3 and roots.depth.min() > 5


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"inputs": [1, 2, 3], "targets": [1, 2]}, "3 inputs but 2 targets"),
        ({"inputs": [1, 2, 3]}, "inputs need targets"),
        ({"inputs": [1, float("nan")], "targets": [1, 2]}, "inputs must be finite"),
        ({"inputs": [], "targets": []}, "0 time steps"),
        ({"length": 20, **Q15}, "length = 20, but the data has 15"),
        ({"w1": axis(2, 1, 5)}, "low must not be above high"),
        ({"w1": axis(1, 2, 1)}, "one point"),
        ({"w1": axis(0, 1, 10**6), "w2": axis(0, 1, 10**6)}, "the limit is"),
        ({"w1": {"direction": [1, 2, 3]}}, "3 numbers; the network has 2 weights"),
        ({"w1": {"weight": "w2"}}, "both vary w2"),
        ({"net": "tanh", "average": True}, "needs a linear net"),
        ({"net": oracle.reference_lddn(), "w2": {"weight": "LW9"}}, "'LW9': no such weight"),
        ({"net": MIXED, **Q15}, "the network has 2"),
        ({"net": {"layer_sizes": [1], "connections": [link("LW", 1, 1, 0, 1)]}}, "zero-delay loop"),
        ({"net": {"layer_sizes": [2], "connections": [link("IW", 1, 1, 0, 1)]}}, r"IW1,1\(0\)"),
        ({"net": "tahn"}, "tanh"),
    ],
)
def test_refused_before_any_work(tmp_path, params, message):
    with pytest.raises(sweeps.SpecError, match=message):
        sweeps.run({"experiment": "surface", "params": params}, out=tmp_path)


def test_shards_of_a_file_join_into_one_surface(tmp_path):
    pd.DataFrame({"u": Q15["inputs"], "y": Q15["targets"]}).to_csv(tmp_path / "plant.csv")
    w1, w2 = np.linspace(-3, 3, 30_000), np.linspace(-2, 2, 81)
    data = {"data": str(tmp_path / "plant.csv"), "input": "u", "output": "y"}
    trial = run(out := tmp_path / "out", w1=axis(-3, 3, len(w1)), w2=axis(-2, 2, len(w2)), **data)
    cells = sweeps.load(out, "cells", columns=["w1", "w2", "log10_sse"])
    assert (cells.w1 == np.tile(w1, len(w2))).all() and (cells.w2 == w2.repeat(len(w1))).all()
    assert trial.lowest_log10_sse == cells.log10_sse.min()
    preview = sweeps.load(out, "preview")
    assert preview.w2.nunique() == 81 and 400 < preview.w1.nunique() <= 800
    for some in cells.sample(30, random_state=0), preview.sample(30, random_state=0):
        exact = [oracle.exact_sse(*Q15.values(), c.w1, c.w2).log10() for c in some.itertuples()]
        assert_allclose(some.log10_sse, np.array(exact, float), atol=1e-10)
    valleys, whole = (
        sweeps.load(out, "valleys"),
        tables(w1=axis(-3, 3, 5), w2=axis(-2, 2, 81), **Q15),
    )
    assert trial.valley_count == len(valleys) and (valleys.kind == "minimum").sum() == 1
    assert_allclose(valleys.w1, whole["valleys"].w1, atol=1e-9)


def test_around_a_trial_whose_weights_were_not_kept(tmp_path):
    task = {"length": 20, "key_length": 10, "set_size": 10, "max_epochs": 5}
    trained = sweeps.run({"experiment": "latching", "params": task}, out=tmp_path / "t").iloc[0]
    around = {"results": str(tmp_path / "t"), "trial": trained.trial}
    run(tmp_path / "line", around=around, w1=axis(-4, 4, 81), w2=0)
    levels = sweeps.load(tmp_path / "line", "cells").log10_sse

    from sweeps.experiments.latching.experiment import Latching

    land = Latching.landscape(sweeps.stored(tmp_path / "t", trained.trial))
    down = -land.gradient(land.weights) / np.linalg.norm(land.gradient(land.weights))
    assert_allclose(10**levels, land.sse(land.weights + np.outer(np.linspace(-4, 4, 81), down)))
    assert levels[41] < levels[39]
    valleys = sweeps.load(tmp_path / "line", "valleys")
    assert len(valleys) and all(
        abs(land.gradient(land.weights + x * down) @ down) < 1e-6 for x in valleys.w1
    )

    with pytest.raises(sweeps.SpecError, match="leave out length"):
        run(tmp_path / "bad", around=around, length=5)
    with pytest.raises(sweeps.SpecError, match="no such weight"):
        run(tmp_path / "bad", around=around, w1={"weight": "nothing"})
