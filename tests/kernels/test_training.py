"""The trainer, on a cell and on the SMRNN."""

import itertools
import pickle
from dataclasses import replace

import numpy as np
import pytest

import cell_oracle as oracle
from rnn_kernels import cells, smrnn, training
from rnn_kernels.smrnn import reference
from rnn_kernels.training import Sequences, Settings, Trainer


def problem(kind, count=3):
    """A network with its weights, frames, and targets."""
    rng = np.random.default_rng(0)
    frames = [rng.normal(size=(n, 4)) for n in rng.integers(1, 20, size=count)]
    targets = np.eye(3)[rng.integers(3, size=count)]
    if kind == "smrnn":
        weights = smrnn.random_weights(rng, 4, 19, 8, 3, dtype=np.float64)
        return smrnn.Network(), weights, frames, targets
    weights = cells.random_weights(rng, cells.STANDARD[kind], 4, 16, 3, dtype=np.float64)
    return cells.Network(cells.STANDARD[kind]), weights, frames, targets


@pytest.mark.parametrize("kind", ["gru", "smrnn"])
@pytest.mark.parametrize("optimizer", ["momentum", "adam"])
@pytest.mark.parametrize(
    ("clip", "decay", "schedule"),
    [(None, 0, "constant"), (0.3, 0.01, "cosine"), (None, 0.1, "cosine")],
)
def test_training_is_the_textbook_rule_in_some_order(kind, optimizer, clip, decay, schedule):
    network, weights, frames, targets = problem(kind)
    settings = Settings(optimizer=optimizer, loss="cross_entropy", batch_size=2, max_epochs=2)
    settings = replace(settings, clip=clip, weight_decay=decay, schedule=schedule)
    trainer = Trainer(network, weights, settings)
    trainer.advance(Sequences.pack(frames, segment=3), targets)

    def gradient_of(w, batch):
        singles = [
            training.gradient(
                network, w, Sequences.pack([frames[n]], segment=3), [targets[n]], "cross_entropy"
            )
            for n in batch
        ]
        return {key: np.mean([g[key] for g in singles], axis=0) for key in w}

    rates = [
        0.1 * (1 + np.cos(np.pi * n / 4)) / 2 if schedule == "cosine" else 0.1 for n in range(4)
    ]
    epochs, distances = [[{0, 1, 2} - {last}, {last}] for last in range(3)], []
    for first, second in itertools.product(epochs, repeat=2):
        rule = optimizer, rates, 0.4, clip or np.inf, decay
        wanted = oracle.descend(weights, gradient_of, first + second, *rule)
        distances.append(max(abs(trainer.weights[key] - wanted[key]).max() for key in wanted))
    assert min(distances) < 1e-9 < sorted(distances)[1]


@pytest.mark.parametrize("kind", ["gru", "smrnn"])
@pytest.mark.parametrize("optimizer", ["momentum", "adam"])
def test_pauses_and_pickles_change_nothing(kind, optimizer):
    network, weights, frames, targets = problem(kind, count=40)
    data = Sequences.pack(frames, segment=3)
    settings = Settings(optimizer=optimizer, batch_size=3, schedule="cosine", max_epochs=7)
    whole, broken = (Trainer(network, weights, settings, seed=5) for _ in range(2))
    whole.advance(data, targets)
    for epochs in (0, 1, 2, 1, 100):
        assert broken.status == "running"
        broken = pickle.loads(pickle.dumps(broken)) if epochs != 2 else broken
        broken.advance(data, targets, epochs)
    assert broken.status == whole.status == "exhausted"
    assert broken.curve.tolist() == whole.curve.tolist() and whole.epochs == 7
    np.testing.assert_equal(broken.weights, whole.weights)


@pytest.mark.parametrize("kind", ["gru", "smrnn"])
def test_the_optimiser_keeps_its_state_when_the_sequences_change(kind):
    network, weights, frames, targets = problem(kind, count=1)
    sets = [Sequences.pack([np.tile(frames[0], (n, 1))], segment=3) for n in (1, 9)]
    trainer = Trainer(network, weights, Settings())
    for data in sets:
        trainer.advance(data, targets, 1)

    def gradient_of(w, data):
        return training.gradient(network, w, data, targets)

    wanted = oracle.descend(weights, gradient_of, sets, "momentum", [0.1, 0.1], 0.4)
    for key, array in wanted.items():
        np.testing.assert_allclose(trainer.weights[key], array, atol=1e-12)
    with pytest.raises(ValueError, match="began with 1 sequences, not 2"):
        trainer.advance(Sequences.pack(frames * 2), [*targets] * 2)


def test_the_curve_is_the_mean_squared_error_for_every_loss():
    network, weights, frames, targets = problem("gru", count=7)
    for loss in ("squared", "cross_entropy", "regression"):
        trainer = Trainer(network, weights, Settings(loss=loss, batch_size=99))
        trainer.advance(Sequences.pack(frames), targets, 1)
        rows = [oracle.activations(oracle.gru, weights, sequence, "last") for sequence in frames]
        outputs = [oracle.outputs(a, loss) for a in rows]
        assert trainer.mse == pytest.approx(np.mean((outputs - targets) ** 2), 1e-12)


def test_the_smrnn_reading_its_mean_state_with_cross_entropy():
    _, weights, frames, targets = problem("smrnn", count=5)

    def mean_loss(w):
        losses = []
        for sequence, target in zip(frames, targets, strict=True):
            tails = [reference.symbol_level(w, u)[-1] for u in reference.segments(w, sequence, 3)]
            y = np.mean(reference.segment_level(w, tails)[1:], axis=0)
            losses.append(oracle.loss_of(w["zy"] @ y, target, "cross_entropy"))
        return np.mean(losses)

    network, data = smrnn.Network(readout="mean"), Sequences.pack(frames, segment=3)
    found = training.gradient(network, weights, data, targets, "cross_entropy")
    for key, array in found.items():
        direction = np.random.default_rng(0).normal(size=array.shape)
        wanted = oracle.slope(mean_loss, weights, {key: direction})
        assert np.sum(array * direction) == pytest.approx(wanted, 1e-9), key


def test_a_cell_that_blows_up_has_diverged():
    network, weights, frames, targets = problem("gru")
    trainer = Trainer(network, weights, Settings(loss="regression", learning_rate=1e3))
    trainer.advance(Sequences.pack(frames), targets)
    assert trainer.status == "diverged" and trainer.epochs < 100


@pytest.mark.parametrize(
    "option",
    [
        {"learning_rate": -1},
        {"momentum": np.nan},
        {"max_epochs": 1.5},
        {"clip": 0},
        {"batch_size": 0},
        {"optimizer": "sgd"},
        {"loss": "mse"},
        {"schedule": "linear"},
    ],
)
def test_bad_settings_are_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        Settings(**option)


def test_cross_entropy_refuses_a_single_output():
    weights = smrnn.random_weights(np.random.default_rng(0), 2, 2, 2, 1)
    with pytest.raises(ValueError, match="an output for each class"):
        Trainer(smrnn.Network(), weights, Settings(loss="cross_entropy"))
