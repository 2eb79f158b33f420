"""What every experiment that trains a cell can do."""

import io
import json
import pickle

import numpy as np
import pytest

import sweeps
from sweeps import Data, StoredTrial, protocol
from sweeps.experiments.classifier import Classifier
from sweeps.experiments.classify.experiment import classify
from sweeps.experiments.latching.experiment import latching
from sweeps.experiments.training.model import Model
from sweeps.experiments.training.stacking import Stacking, resampling

RNG = np.random.default_rng(0)
FRAMES = [RNG.normal(size=(2 * RNG.integers(2, 6), 2)) + label % 3 for label in range(45)]
DATA = Data("frames", "data", (FRAMES, np.arange(45) % 3))
WALKS = Data(
    "walks", "data", (np.random.default_rng(0).normal(size=(40, 96)).cumsum(1), np.arange(40) % 2)
)
CELLS = """
from rnn_kernels.cells import sigmoid, tanh

def minimal(w, x, h):
    f = sigmoid(w.W_f @ x + w.b_f)
    return f * h + (1 - f) * tanh(w.W @ x)

def sine(w, x, h):
    import numpy
    return numpy.sin(w.W @ x + h)
"""


class Interrupted(Exception):
    pass


class Steps:
    """Stands where a worker does, and stops a trial at a step, with its checkpoint."""

    end_at = None

    def __init__(self, stop_at):
        self.stop_at, self.logged, self.saved = stop_at, [], pickle.dumps(None)

    def log(self, metrics, checkpoint):
        self.logged.append(metrics)
        if len(self.logged) in self.stop_at:
            self.saved = pickle.dumps(checkpoint)
            raise Interrupted

    def restore(self):
        return pickle.loads(self.saved)


def test_a_change_to_the_defaults_for_series_needs_a_new_revision():
    now = classify.sweep_options.revision, classify(data=WALKS, max_epochs=2).metrics["train_mse"]
    assert now == (2, pytest.approx(0.192428, rel=1e-4))


def test_stacks_repeat_a_sequences_own_end_frames():
    stacking, frames = Stacking(np.array([3, 2]), 2), np.arange(5)[:, None]
    assert stacking.apply(frames).tolist() == [[0, 1], [2, 2], [3, 4]]
    assert stacking.apply(frames, np.array([-1, 1])).tolist() == [[0, 0], [1, 2], [4, 4]]


def test_resampling_keeps_relative_places():
    rows = resampling(np.array([0, 10]), np.array([2, 6]), np.array([4, 3]))
    assert rows.tolist() == [0, 0, 1, 1, 10, 12, 14]


@pytest.mark.extras
@pytest.mark.parametrize(
    ("cell", "module", "readout"),
    [("elman", "RNN", "last"), ("gru", "GRU", "mean"), ("lstm", "LSTM", "last")],
)
def test_pytorch_loads_the_kept_weights_and_gives_the_same_scores(cell, module, readout):
    import torch

    files = classify(
        data=DATA, cell=cell, readout=readout, stack=2, max_epochs=3, keep={"weights"}
    ).files
    arrays = np.load(io.BytesIO(files["weights.npz"]))
    weights, about = (
        {k: torch.tensor(v) for k, v in arrays.items()},
        json.loads(files["network.json"]),
    )
    matrix, bias = weights.pop("readout.weight"), weights.pop("readout.bias")
    layer = getattr(torch.nn, module)(4, 32)
    layer.load_state_dict(weights)
    model = Model.of(StoredTrial("t", "2", "classify", {}, files, None))
    ours = Classifier([model]).predict(FRAMES).drop(columns="label").to_numpy()
    for frames, scores in zip(FRAMES, ours, strict=True):
        steps = ((frames - about["mean"]) / about["deviation"]).reshape(-1, 4)
        states = layer(torch.tensor(steps, dtype=torch.float32))[0].detach()
        state = states[-1] if readout == "last" else states.mean(0)
        np.testing.assert_allclose(scores, torch.softmax(matrix @ state + bias, 0), atol=1e-4)


@pytest.mark.parametrize(
    ("function", "parameters"),
    [
        (classify, {"data": DATA, "max_epochs": 9, "noise": 0.1, "shift": 1}),
        (latching, {"length": 200, "growth": 2, "stop_mse": 0.23, "max_epochs": 40}),
    ],
)
def test_a_trial_that_goes_on_from_checkpoints_ends_as_an_unbroken_one(
    function, parameters, monkeypatch
):
    def run(steps):
        monkeypatch.setattr(protocol, "running", steps)
        while True:
            try:
                result = function(keep={"weights", "curves"}, **parameters)
            except Interrupted:
                continue
            weights = np.load(io.BytesIO(result.files["weights.npz"]))
            return (
                result.metrics,
                result.tables,
                [w.tolist() for w in weights.values()],
                steps.logged,
            )

    unbroken = run(Steps(stop_at=()))
    assert run(Steps(stop_at=range(2, 40, 3))) == unbroken
    assert len(unbroken[-1]) >= 9 and "validation_accuracy" in unbroken[-1][0]


def test_a_search_stops_poor_networks_early_and_its_winner_is_whole(tmp_path):
    search = {
        "space": {"learning_rate": {"low": 1e-5, "high": 0.03, "log": True}},
        "average": {"fold": [0, 1]},
        "minimize": "validation_mse",
        "max_steps": 12,
        "total_steps": 120,
    }
    spec = {"experiment": "classify", "params": {"data": DATA.content, "folds": 2}}
    trials = sweeps.run(spec | {"search": search}, out=tmp_path)
    assert set(trials.status) == {"ok", "stopped"}
    confirmed = trials[trials.phase == "confirm"]
    assert set(confirmed.fold) == {0, 1} and confirmed.test_accuracy.min() > 0.5
    steps = sweeps.load(tmp_path, "progress").groupby("trial").step.max()
    assert (steps[confirmed.trial] == 12).all() and steps.min() < 12
    assert len(sweeps.predict(tmp_path, FRAMES)) == len(FRAMES)


def test_a_users_cell_trains_and_predicts_without_its_file(project):
    project.write("mine.py", CELLS)
    params = {"data": DATA.content, "cell": "mine.py:minimal", "max_epochs": 60}
    trials = sweeps.run({"experiment": "classify", "params": params}, out="out")
    assert trials.test_accuracy.item() > 0.7
    (project.path / "mine.py").unlink()
    weights = Classifier.load("out").models[0].weights
    assert set(weights) == {"W_f", "b_f", "W", "readout.weight", "readout.bias"}


@pytest.mark.parametrize(
    ("cell", "message"),
    [("mine.py:sine", r"(?s)sine.*line 10.*sin"), ("mine.py:other", "other"), ("lsmt", "lstm")],
)
def test_a_cell_that_cannot_be_trained_is_refused_before_any_work(project, cell, message):
    project.write("mine.py", CELLS)
    with pytest.raises(sweeps.SpecError, match=message):
        sweeps.run({"experiment": "adding", "params": {"cell": cell}}, out="out")
    assert not (project.path / "out").exists()
