import io
import itertools

import numpy as np
import pytest

from sweeps import StoredTrial
from sweeps.experiments.latching import sets
from sweeps.experiments.latching.experiment import Latching, latching

FAST = {"learning_rate": 0.6, "momentum": 0.5}
REACH = {"growth": 3, "clip": 0.3, "self_excitation": 6, "init_scale": 0.5, "set_size": 200}


def weights_of(result):
    return dict(np.load(io.BytesIO(result.files["weights.npz"])))


def output(weights, symbols, segment):
    """Equations 1-3, slowly."""

    def f(a):
        return 1 / (1 + np.exp(-a.astype(float)))

    y = f(weights["a_y"])
    for head in range(0, len(symbols), segment):
        x = f(weights["a_x"])
        for symbol in symbols[head : head + segment]:
            x = f(weights["xx"] @ x + weights["xu"] @ (2 * np.eye(26)[symbol] - 1))
        y = f(weights["yy"] @ y + weights["yx"] @ x)
    return f(weights["zy"] @ y)[0]


@pytest.mark.parametrize("key_length", [1, 50])
def test_a_sequence_is_positive_exactly_when_it_starts_with_the_key(key_length):
    inputs, labels = map(np.concatenate, zip(*sets(3, 60, 200, key_length), strict=True))
    assert labels.mean() == 0.5
    assert ((inputs[:, :key_length] == inputs[0, :key_length]).all(axis=1) == labels).all()
    assert len(np.unique(inputs, axis=0)) == 600
    assert set(inputs.ravel()) == set(range(26))


def test_data_seed_gives_every_repeat_the_same_sets():
    shared, fresh = Latching(data_seed=0), Latching()
    assert np.array_equal(shared.sets(1).train.inputs, shared.sets(2).train.inputs)
    assert not np.array_equal(fresh.sets(1).train.inputs, fresh.sets(2).train.inputs)
    assert latching(seed=1, data_seed=0) != latching(seed=2, data_seed=0)


def test_the_metrics_are_those_of_the_kept_network():
    result = latching(seed=5, keep={"weights", "curves"}, length=64, stop_mse=0.15, **FAST)
    metrics, curve = result.metrics, result.tables["curves"]["train_mse"]
    assert metrics["success"] and metrics["epochs"] == len(curve)
    assert curve[-1] == metrics["train_mse"] < 0.15 <= min(curve[:-1])
    _, validation, test = sets(5, length=64)
    for name, (symbols, labels) in {
        "validation_accuracy": validation,
        "test_accuracy": test,
    }.items():
        outputs = np.array([output(weights_of(result), row, 15) for row in symbols])
        assert metrics[name] == np.mean((outputs > 0.5) == labels)
    plain = latching(seed=5, length=64, stop_mse=0.15, **FAST)
    assert (plain.metrics, plain.tables, plain.files) == (metrics, {}, {})


def test_a_failed_network_counts_every_epoch():
    slow = latching(max_epochs=3).metrics
    assert (slow["success"], slow["epochs"]) == (False, 3)
    wild = latching(learning_rate=1e300, max_epochs=7).metrics
    assert (wild["success"], wild["epochs"], wild["test_accuracy"]) == (False, 7, None)
    assert np.isnan(wild["train_mse"])


def test_the_departures_switch_one_by_one():
    def mse(**parameters):
        return latching(max_epochs=2, **FAST, **parameters).metrics["train_mse"]

    names = ["split_derivative", "previous_tail", "previous_input"]
    switches = itertools.product([False, True], repeat=3)
    errors = [mse(**dict(zip(names, on, strict=True))) for on in switches]
    assert len(set(errors)) == 8
    assert (errors[0], errors[-1]) == (mse(), mse(algorithm="ebptt-2012"))
    assert errors[-2] == mse(algorithm="ebptt-2012", previous_input=False)


def test_the_two_exact_algorithms_train_alike():
    forwards, backwards = (
        weights_of(
            latching(algorithm=name, dtype="float64", max_epochs=2, keep={"weights", "curves"})
        )
        for name in ("ertrl", "ebptt")
    )
    assert forwards["xu"].dtype == np.float64
    for name in forwards:
        np.testing.assert_allclose(forwards[name], backwards[name], atol=1e-10)


def test_growth_goes_by_whole_segments_and_shares_the_epochs():
    assert list(Latching(length=1000, growth=3).stages()) == [60, 180, 540, 1000]
    assert list(Latching(length=100, growth=1.001).stages()) == [60, 75, 90, 100]
    assert list(Latching(length=55, growth=3).stages()) == [55]
    for allowed, success in [(3, False), (4, True)]:  # each stage passes in one epoch
        metrics = latching(length=1000, growth=3, stop_mse=1, max_epochs=allowed).metrics
        assert (metrics["success"], metrics["epochs"]) == (success, allowed)


def test_the_recipe_latches_where_the_papers_training_does_not():
    def latched(**parameters):
        runs = (latching(seed=seed, length=300, max_epochs=50, **parameters) for seed in range(10))
        return sum(run.metrics["test_accuracy"] >= 0.95 for run in runs)

    assert latched(**REACH) >= 9
    assert latched(set_size=200) <= 2


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"length": 40}, "shorter than the key"),
        ({"length": 10**6, "set_size": 10**6}, "over the limit"),
        ({"algorithm": "ertrl", "previous_tail": True}, "do not apply to ertrl"),
        ({"algorithm": "ertrl", "hidden": 2000}, "(?i)memory|GB|GiB"),
    ],
)
def test_refusals(parameters, message):
    with pytest.raises(ValueError, match=message):
        Latching.of(parameters).check()


def test_the_landscape_is_the_training_error_and_its_gradient():
    task = Latching(algorithm="ebptt-2012", hidden=8, set_size=6, max_epochs=2)
    result = latching(seed=4, keep={"weights", "curves"}, **vars(task))
    stored = StoredTrial("t", "1", "latching", vars(task) | {"seed": 4}, result.files, None)
    weights, names, sse, gradient = Latching.landscape(stored)
    kept, train = weights_of(result), task.sets(4).train
    errors = [output(kept, row, 15) - label for row, label in zip(*train, strict=True)]
    assert sse(weights[None])[0] == pytest.approx(np.sum(np.square(errors)), rel=1e-10)
    assert weights[names.index("xu[2,25]")] == kept["xu"][2, 25]
    step = 1e-6 * np.random.default_rng(0).standard_normal(len(weights))
    ahead, behind = sse(np.array([weights + step, weights - step]))
    assert gradient(weights) @ step == pytest.approx((ahead - behind) / 2, rel=1e-6)
