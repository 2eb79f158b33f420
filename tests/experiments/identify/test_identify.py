import io
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import sweeps
from sweeps import protocol
from sweeps.experiments.identify import load
from sweeps.experiments.identify.experiment import first_revision, identify, landscape
from sweeps.experiments.identify.model import Model
from sweeps.protocol import Data
from sweeps.results.loading import Run
from sweeps.views import Picture, Table, display

SHARED = Path(__file__).parents[3].parent / "shared/data"
TANKS = SHARED / "cascaded_tanks.csv"
needs_shared = pytest.mark.skipif(not TANKS.exists(), reason="the public data is not in ../shared")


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


def integrating(rng, n):
    u = held(rng, n, 8)
    return u, np.cumsum(lfilter([0, 0.3], [1, -0.7], u)) + rng.normal(0, 0.2, n)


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
        (integrating, 1.05),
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


@needs_shared
@pytest.mark.parametrize(
    ("file", "inputs", "rows", "most"),
    [
        ("ball-and-beam.csv", 1, 500, 1.05 * 0.060),  # the errors of a validation-chosen ARX
        ("tclab_data.txt", 2, 150, 1.05 * 1.20),
        ("exchanger.dat", 1, 3000, 0.35 * 0.439),
    ],
)
def test_real_plants_with_no_settings(file, inputs, rows, most):
    text = (SHARED / "plants" / file).read_text().replace(";", ",")
    values = np.loadtxt(io.StringIO(text), delimiter=",", skiprows=int(text[0].isalpha()))
    train, test = (np.hsplit(part[:, -2 * inputs :], 2) for part in np.vsplit(values, [rows]))
    found, linear = (trained(train, test, hidden=hidden)[0].metrics for hidden in (5, 0))
    assert found["test_rmse"] < most < found["constant_test_rmse"]
    assert found["validation_rmse"] <= linear["validation_rmse"] == found["linear_validation_rmse"]
    assert linear["test_rmse"] == found["linear_test_rmse"]


def test_an_average_of_linear_models_is_one_linear_system():
    train, (u, y) = two_records(dead_time, 100)
    result, model = trained(train, [u, y], hidden=0)
    assert len(model.members) > 1
    pulse, rest = np.zeros((2, 30, 1)) + model.input_scaling.mean
    pulse[0] += model.input_scaling.deviation
    response = (model.simulate(pulse) - model.simulate(rest)) / model.output_scaling.deviation
    assert_allclose(model.linearised().impulse_response(30)[:, 0], response, atol=1e-9)
    constant = rmse(y[model.warmup :] - train[1].mean())
    assert result.metrics["constant_test_rmse"] == pytest.approx(constant)
    assert len(trained(train, [u, y], hidden=0, input_delays=2, output_delays=2)[1].members) == 1


def test_a_plant_that_the_data_pins_down_gets_one_small_model():
    model = trained(*two_records(large_units))[1]
    poles = model.linearised().poles()
    assert_allclose(np.sort(poles[abs(poles) > 1e-3]), np.sort(np.roots([1, -1.6, 0.8])), atol=0.01)


class Interrupting:
    """Stands where the worker would: it keeps the steps, and stops the trial after each."""

    end_at = saved = None

    def __init__(self):
        self.steps = []

    def log(self, metrics, checkpoint):
        self.steps.append(metrics)
        self.saved = pickle.dumps(checkpoint)
        raise SystemExit

    def restore(self):
        return self.saved and pickle.loads(self.saved)


@pytest.mark.parametrize(("function", "steps"), [(identify, 5), (first_revision, 4)])
def test_a_trial_stopped_at_every_step_ends_as_an_unbroken_one(function, steps, monkeypatch):
    settings = {"plant": "maglev", "length": 100, "records": 3, "average": 1, "stages": 3}
    settings |= {"switch": "gradient", "perturb": 0.1, "gradient_limit": 0, "keep": {"weights"}}
    unbroken = function(**settings)
    monkeypatch.setattr(protocol, "running", trial := Interrupting())
    for _ in range(steps):
        with pytest.raises(SystemExit):
            function(**settings)
    assert function(**settings) == unbroken
    assert [list(step) for step in trial.steps] == [["train_rmse", "validation_rmse"]] * steps


@pytest.mark.parametrize(
    ("function", "errors"),
    [(first_revision, [0.925421, 1.041346]), (identify, [0.925421, 1.049346])],
)
def test_results_that_change_need_a_new_revision(function, errors):
    """Those of revision 1 are from its release."""
    found = function(plant="maglev", length=120, hidden=0).metrics
    assert [found["validation_rmse"], found["test_rmse"]] == pytest.approx(errors, rel=1e-4)


def test_the_test_record_changes_nothing_and_the_run_is_free():
    train, (u, y) = two_records(saturating, 300)
    (result, model), (other, same) = (trained(train, [u, y * k]) for k in (1, 1e100))
    assert model.to_bytes() == same.to_bytes()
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
    columns = {"input": "u", "output": "y", "record": "run"}
    result = identify(data=Data("runs", "runs", table), **columns, keep={"weights"})
    assert result.metrics["validation_rmse"] < 1e-6
    interleaved = table.iloc[np.arange(240).reshape(6, 40).T.ravel()]
    simulated = Model.from_bytes(result.files["weights.npz"]).simulate(interleaved)
    assert_allclose(simulated, interleaved["y"], atol=1e-5)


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


def test_a_file_to_a_model_and_its_landscape(tmp_path):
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
    scaled = row["train_rmse"] / model.output_scaling.deviation[0]
    assert np.sqrt(here / 223) == pytest.approx(scaled, rel=0.1)


def test_predict_averages_the_repeats_and_reads_other_columns(project):
    train, test = two_records(saturating, 300)
    table = pd.DataFrame(np.hstack(train + test), columns=["u", "y", "u2", "y2"])
    table.to_csv("tank.csv", index=False)
    params = {"data": "tank.csv", "input": "u", "output": "y", "stages": 2, "hidden": 2}
    params |= {"test_input": "u2", "test_output": "y2"}
    spec = {"experiment": "identify", "params": params, "repeats": 3, "keep": ["weights", "curves"]}
    trials = sweeps.run(spec, "out")
    assert len(sweeps.load("out", "progress")) == 3 * 4

    others = {"input": "u2", "output": "y2"}
    each = [sweeps.predict("out", "tank.csv", trial, **others)["y2"] for trial in trials["trial"]]
    predicted = sweeps.predict("out", "tank.csv", **others)["y2"]
    assert_allclose(predicted, np.mean(each, axis=0))
    error = rmse((predicted - table["y2"])[load("out").warmup :])
    shown = [item for item in display.items(Run("out")) if isinstance(item, Table)][-1].frame
    assert shown["test_rmse"][0] == pytest.approx(error)
    assert error < trials["test_rmse"].mean() == pytest.approx(shown["test_rmse"][1])

    table.loc[load("out").warmup :, "y2"] = None
    table[["y2", "u2"]].to_csv("other.txt", sep=";", decimal=",", header=False, index=False)
    options = "--input", 1, "--output", 0, "--no-header", "--decimal", ","
    printed = project.sweeps("predict", "out", "other.txt", *options)
    assert_allclose(pd.read_csv(io.StringIO(printed))["0"], predicted)
    # The file's `y` goes with `u`, so it must not set the state for `u2`.
    alone = load("out").simulate(table["u2"])
    assert_allclose(sweeps.predict("out", "tank.csv", input="u2")["y"], alone)
    for options, message in [
        ({"inputs": "u"}, "did you mean 'input'"),
        ({"input": ["u", "u2"]}, "names 2 columns, and the model has 1"),
        ({"decimal": ";"}, "decimal cannot be ';'"),
    ]:
        with pytest.raises(sweeps.SpecError, match=message):
            sweeps.predict("out", "tank.csv", **options)


def test_the_view_says_when_a_constant_does_as_well(tmp_path):
    noise = np.random.default_rng(0).normal(size=(2, 200, 2))
    params = {"data": noise[0], "test_data": noise[1], "input": 0, "output": 1}
    sweeps.run({"experiment": "identify", "params": params}, tmp_path / "out")
    said = " ".join(item for item in display.items(Run(tmp_path / "out")) if isinstance(item, str))
    assert "is the linear one" in said and "does not beat a constant" in said


def test_the_packaged_specs_and_their_views(tmp_path):
    from matplotlib.figure import Figure

    shown = {}
    for name in ("identify", "remedies"):
        trials = sweeps.run(name, out=tmp_path / name, set={"repeats": 1})
        assert set(trials["status"]) <= {"ok", "diverged"}
        items = list(display.items(Run(tmp_path / name)))
        (picture,) = (item for item in items if isinstance(item, Picture))
        picture.draw(figure := Figure())
        assert all(axes.has_data() for axes in figure.axes)
        shown[name] = [item.frame for item in items if isinstance(item, Table)]
    assert dict(shown["identify"][-2].to_numpy())["hidden"] != "0"
    rates = shown["remedies"][0].set_index("start: remedies")
    assert rates.shape == (19, 4)
    assert rates.loc["±5: segments", "linear"] == "100 / 100"


@needs_shared
def test_the_tanks_winner_beats_the_published_lstm():
    result = identify(
        data=Data("tanks", TANKS.name, TANKS.read_bytes()),
        **{"input": "uEst", "output": "yEst", "test_input": "uVal", "test_output": "yVal"},
        **{"input_delays": [0, 4, 8, 16, 32], "output_delays": [1, 2, 4, 8], "warmup": 50},
        **{"hidden": 8, "init_scale": 0.2, "penalty": 0.0064, "penalty_decay": 0.78},
    )
    assert result.metrics["test_rmse"] < 0.45
