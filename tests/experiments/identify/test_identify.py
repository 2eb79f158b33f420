from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import sweeps
from sweeps.experiments.identify.experiment import identify, landscape, load
from sweeps.experiments.identify.model import Model
from sweeps.protocol import Data

TANKS = Path(__file__).parents[3].parent / "shared/data/cascaded_tanks.csv"


def held(rng, n, hold):
    return np.repeat(rng.normal(size=n // hold + 1), hold)[:n]


def dead_time(rng, n):
    u = held(rng, n, 15)
    return 40 + 5 * u, 900 + 30 * lfilter([0] * 12 + [0.06], [1, -0.94], u) + rng.normal(size=n)


def large_units(rng, n):
    u = rng.normal(size=n)
    return 1e-4 * u, 1e8 + 1e6 * (lfilter([0, 1, -0.4], [1, -1.6, 0.8], u) + rng.normal(0, 0.2, n))


def disturbed(rng, n):
    u, poles = held(rng, n, 3), [1, -1.2, 0.5]
    return u, lfilter([0, 0.7, 0.2], poles, u) + lfilter([1], poles, rng.normal(0, 0.2, n))


def two_by_two(rng, n):
    u = np.column_stack([held(rng, n, 2), held(rng, n, 5)])
    first = lfilter([0, 0.3], [1, -0.7], u[:, 0]) + lfilter([0, 0, 0.2], [1, -0.7], u[:, 1])
    second = lfilter([0, 0, 0, 0.4], [1, -0.5], u[:, 0] - u[:, 1])
    return u, (np.column_stack([first, second]) + rng.normal(0, 0.05, (n, 2))) * [1, 50]


def saturating(rng, n):
    u = held(rng, n, 3)
    return u, lfilter([0, 0.4], [1, -0.6], np.clip(u, -0.6, 0.6)) + rng.normal(0, 0.01, n)


def two_records(plant, n=600):
    rng = np.random.default_rng(0)
    return [[signal.reshape(n, -1) for signal in plant(rng, n)] for _ in range(2)]


def arx_errors(train, test, order):
    """Least squares, then a free run from the first `order` measured outputs."""

    def regressors(u, y, t):
        return np.concatenate([y[t - order : t].ravel(), u[t - order : t + 1].ravel(), [1]])

    (u, y), (new_u, new_y) = (
        [(signal - own.mean(0)) / own.std(0) for signal, own in zip(part, train, strict=True)]
        for part in (train, test)
    )
    rows = [regressors(u, y, t) for t in range(order, len(y))]
    coefficients, run = np.linalg.lstsq(np.array(rows), y[order:])[0], new_y.copy()
    for t in range(order, len(run)):
        run[t] = regressors(new_u, run, t) @ coefficients
    return (run - new_y) * train[1].std(0)


def as_data(record):
    values = np.hstack(record)
    return Data(str(hash(values.tobytes())), "record", values)


def trained(train, test, **settings):
    inputs, outputs = train[0].shape[1], train[1].shape[1]
    columns = {"input": [*range(inputs)], "output": [*range(inputs, inputs + outputs)]}
    result = identify(
        data=as_data(train),
        test_data=as_data(test),
        keep={"weights", "curves"},
        **columns,
        **settings,
    )
    return result, Model.from_bytes(result.files["weights.npz"])


def rmse(errors):
    return np.sqrt(np.mean(np.square(errors)))


@pytest.mark.parametrize(
    ("plant", "share"),
    [
        (dead_time, 1.05),
        (large_units, 1.05),
        (disturbed, 1.05),
        (two_by_two, 1.05),
        (saturating, 0.4),
    ],
)
def test_defaults_match_the_best_arx_model(plant, share):
    train, test = two_records(plant)
    result, model = trained(train, test)
    errors = (model.simulate(*test) - test[1])[model.warmup :]
    assert result.metrics["test_rmse"] == pytest.approx(rmse(errors))
    baseline = min(rmse(arx_errors(train, test, order)[model.warmup :]) for order in (2, 4, 16))
    assert rmse(errors) < share * baseline


def test_the_test_record_changes_nothing_and_the_run_is_free():
    train, (u, y) = two_records(saturating, 300)
    (result, model), (other, same) = (trained(train, [u, y * k]) for k in (1, 1e100))
    assert model.weights.tolist() == same.weights.tolist()
    assert result.metrics["validation_rmse"] == other.metrics["validation_rmse"]
    assert np.isfinite(other.metrics["test_rmse"])  # or the trial would count as diverged
    assert_allclose(model.simulate(u, y[: model.warmup]), model.simulate(u, y))
    assert_allclose(model.simulate(u)[100:], model.simulate(u, y)[100:], atol=1e-3)


def test_without_refit_the_tail_is_never_trained_on():
    (u, y), test = two_records(saturating, 300)
    changed = np.vstack([y[:225], y[225:] + 1])
    settings = {"input_delays": 1, "output_delays": 1, "linear_path": False, "refit": False}
    first, second = (trained([u, each], test, **settings)[0].tables for each in (y, changed))
    assert first["curves"]["train_rmse"] == second["curves"]["train_rmse"]
    assert first["curves"]["validation_rmse"] != second["curves"]["validation_rmse"]


def test_records_are_not_run_together():
    rng = np.random.default_rng(0)
    u = rng.normal(size=(6, 40))
    y = lfilter([0, 1], [1, -0.9], u, zi=rng.normal(0, 9, (6, 1)))[0]
    table = pd.DataFrame({"run": np.repeat([*"abcdef"], 40), "u": u.ravel(), "y": y.ravel()})
    result = identify(data=Data("runs", "runs", table), input="u", output="y", record="run")
    assert result.metrics["validation_rmse"] < 1e-6


LINEAR = [{"kind": "LW", "to": 1, "delay": delay} for delay in (1, 2)]
LINEAR.append({"kind": "IW", "to": 1, "delay": 1, "weight": 1, "fixed": True})
PLAIN = {"plant": "linear", "length": 50, "validation": 0, "scale": False, "warmup": 0}
PLAIN |= {"init_scale": 5, "horizon": "full", "penalty": 0}


def successes(**remedy):
    from sweeps.experiments.network import Lddn

    settings = PLAIN | {"net": Lddn(layer_sizes=[1], connections=LINEAR)} | remedy
    return sum(identify(**settings, seed=seed).metrics["test_nmse"] < 1e-3 for seed in range(30))


@pytest.mark.parametrize(
    ("remedy", "least"),
    [
        ({"horizon": "short"}, 28),
        ({"horizon": "segments"}, 28),
        ({"stability": "stages"}, 28),
        ({"records": 5}, 28),
        ({"records": 10, "average": 1, "switch": "gradient"}, 24),
        ({"perturb": 0.1}, 19),
    ],
)
def test_each_remedy_escapes_valleys_that_trap_plain_training(remedy, least):
    assert successes() < least <= successes(**remedy)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"data": None}, "nothing to train on"),
        ({"plant": "maglev"}, "data and plant are both set"),
        ({"output": "why"}, "why"),
        ({"output": "u"}, "both an input and an output"),
        ({"test_input": "y"}, "both test_input and test_output"),
        ({"warmup": 30}, "warmup is 30, but a record has only 30"),
        ({"input_delays": 35}, "longest delay is 35"),
        ({"hidden": 5000}, "too much"),
        ({"switch": "always"}, "switch needs sequences"),
        (
            {"net": {"layer_sizes": [2], "connections": LINEAR[:1]}},
            "net has 1 inputs and 2 outputs",
        ),
    ],
)
def test_mistakes_are_refused_before_any_work(params, message, tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["u", "y"])
    spec = {
        "experiment": "identify",
        "params": {"data": table, "input": "u", "output": "y"} | params,
    }
    with pytest.raises(sweeps.SpecError, match=message):
        sweeps.run(spec, out=tmp_path / "out")


def test_a_search_cannot_select_on_the_test(tmp_path):
    search = {"space": {"hidden": [1, 2]}, "minimize": "test_rmse", "candidates": 2}
    spec = {"experiment": "identify", "params": {"plant": "narx"}, "search": search}
    with pytest.raises(sweeps.SpecError, match="cannot be selected on 'test_rmse'"):
        sweeps.run(spec, out=tmp_path / "out")


def test_a_file_to_a_model_and_its_landscape(shared_ray, tmp_path):
    for name, record in zip(("old", "new"), two_records(saturating, 300), strict=True):
        pd.DataFrame(np.hstack(record), columns=["Valve", "Flow"]).to_csv(tmp_path / f"{name}.csv")
    params = {"data": tmp_path / "old.csv", "test_data": tmp_path / "new.csv", "refit": False}
    params |= {"input": "valve", "output": "flow"}
    spec = {"experiment": "identify", "params": params, "grid": {"hidden": [0, 3]}}
    row = sweeps.run(spec, out=tmp_path / "out").set_index("hidden").loc[3]

    model, new = load(tmp_path / "out"), pd.read_csv(tmp_path / "new.csv")
    simulated = model.simulate(tmp_path / "new.csv", new["Flow"])
    assert rmse((simulated - new["Flow"])[model.warmup :]) == pytest.approx(row["test_rmse"])
    assert_allclose(model.simulate(new, new["Flow"]), simulated)
    with pytest.raises(ValueError, match="row 1 .* not a finite number"):
        model.simulate([0, np.nan])

    around = landscape(sweeps.stored(tmp_path / "out", row["trial"]))
    step = np.random.default_rng(0).normal(size=len(around.names)) * 1e-6
    near = around.weights + 1e4 * step
    low, high, here = around.sse(np.array([near - step, near + step, around.weights]))
    assert around.gradient(near) @ step == pytest.approx((high - low) / 2, rel=1e-4)
    scaled = row["train_rmse"] / model.output_scaling.spread[0]
    assert np.sqrt(here / 223) == pytest.approx(scaled, rel=0.1)


def test_the_packaged_specs_and_their_views(shared_ray, tmp_path):
    from matplotlib.figure import Figure

    from sweeps.results.loading import Run
    from sweeps.views import Picture, Table, display

    shown = {}
    for name in ("identify", "remedies"):
        trials = sweeps.run(name, out=tmp_path / name, set={"repeats": 1})
        assert set(trials["status"]) <= {"ok", "diverged"}
        items = list(display.items(Run(tmp_path / name)))
        (picture,) = (item for item in items if isinstance(item, Picture))
        picture.draw(figure := Figure())
        assert all(axes.has_data() for axes in figure.axes)
        shown[name] = [item.frame for item in items if isinstance(item, Table)]
    assert dict(shown["identify"][-1].to_numpy())["hidden"] != "0"
    rates = shown["remedies"][0].set_index("start: remedies")
    assert rates.shape == (19, 4)
    assert rates.loc["±5: segments", "linear"] == "100 / 100"


@pytest.mark.skipif(not TANKS.exists(), reason="the cascaded tanks data is not in ../shared")
def test_the_tanks_winner_beats_the_published_lstm():
    result = identify(
        data=Data("tanks", TANKS.name, TANKS.read_bytes()),
        **{"input": "uEst", "output": "yEst", "test_input": "uVal", "test_output": "yVal"},
        **{"input_delays": [0, 4, 8, 16, 32], "output_delays": [1, 2, 4, 8], "warmup": 50},
        **{"hidden": 8, "init_scale": 0.2, "penalty": 0.0064, "penalty_decay": 0.78},
    )
    assert result.metrics["test_rmse"] < 0.45
