"""The tasks of Hochreiter and Schmidhuber, and the comparison of cells on them."""

import numpy as np
import pytest

import sweeps
from sweeps import StoredTrial
from sweeps.experiments import adding, temporal_order
from sweeps.experiments.adding.experiment import adding as train_adding
from sweeps.experiments.classifier import Classifier
from sweeps.experiments.long_lag.experiment import LongLag, long_lag
from sweeps.experiments.long_lag.view import view
from sweeps.experiments.temporal_order.experiment import ALPHABET, CLASSES
from sweeps.experiments.training.model import Model
from sweeps.results.loading import Run
from sweeps.views import Picture, Table, display


@pytest.mark.parametrize("length", [2, 7, 100])
def test_the_target_is_the_sum_of_one_marked_number_from_each_half(length):
    for inputs, targets in adding.sets(0, length, 2000):
        numbers, markers = inputs.transpose(2, 0, 1)
        assert (markers[:, : length // 2].sum(axis=1) == 1).all()
        assert (markers[:, length // 2 :].sum(axis=1) == 1).all() and markers.any(axis=0).all()
        np.testing.assert_allclose((numbers * markers).sum(axis=1), targets)
        assert np.mean((targets - 1) ** 2) == pytest.approx(1 / 6, abs=0.02)


@pytest.mark.parametrize("length", [10, 100])
def test_the_class_is_the_order_of_two_distant_symbols(length):
    inputs, targets = temporal_order.sets(0, length, 200).test
    for row, target in zip(inputs, targets, strict=True):
        text = "".join(ALPHABET[symbol] for symbol in row)
        first, second = (at / length for at, symbol in enumerate(text) if symbol in "XY")
        assert "".join(symbol for symbol in text if symbol not in "abcd") == f"E{CLASSES[target]}B"
        assert 0.1 <= first <= 0.2 and 0.5 <= second <= 0.6
    assert np.bincount(targets).tolist() == [50] * 4


def test_a_gru_learns_to_add_and_is_scored_on_the_public_data():
    result = train_adding(seed=3, length=200, keep={"weights"})
    test = adding.sets(3, length=200).test
    network = Classifier([Model.of(StoredTrial("t", "1", "adding", {}, result.files, None))])
    error = np.mean((network.predict(test.inputs).prediction - test.targets) ** 2)
    assert result.metrics["test_mse"] == pytest.approx(error) and error < 0.01
    assert long_lag(seed=3, task="adding", length=200).metrics["test_error"] == pytest.approx(error)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"task": "temporal_order", "length": 9}, "the least is 10"),
        ({"task": "latching", "length": 40}, "shorter than the key"),
        ({"task": "adding", "loss": "cross_entropy"}, "targets are numbers"),
    ],
)
def test_refusals(parameters, message):
    with pytest.raises(ValueError, match=message):
        LongLag.of(parameters).check()


def test_cells_gives_each_the_same_candidates_and_counts_fresh_networks_by_test_error(tmp_path):
    grid = {"task": ["adding"], "length": [30], "cell": ["smrnn", "gru"]}
    changes = {"grid": grid, "search.candidates": 3, "search.confirm": 4, "repeats": 1}
    trials = sweeps.run("cells", out=tmp_path, set=changes)
    searched = trials.query("phase == 'search'").groupby("cell").learning_rate.agg(sorted)
    assert searched["gru"] == searched["smrnn"]
    items = list(view(Run(tmp_path)))
    (table,), (picture,) = ([i for i in items if isinstance(i, k)] for k in (Table, Picture))
    for cell, errors in trials.query("phase == 'confirm'").groupby("cell").test_error:
        assert table.frame[cell].item() == f"{(errors < 0.01).sum()}/4 ({errors.median():.2g})"
    assert display.figure(picture).axes
