"""Each combination of cell, layout, type, task and kind of input costs a compilation, so the tests
share a few, mostly in float64. Sizes cost none."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import cell_oracle as oracle
from rnn_kernels import cells, training
from rnn_kernels.codegen import simd
from rnn_kernels.training import Sequences

LOSSES = ("squared", "cross_entropy", "regression")
# Hidden units and sequences that lead to each layout, on any processor. None fills its lanes.
SHAPES = {
    "single": [(1, 1), (7, 1), (23, 1), (150, 1)],
    "units": [(2, 2), (7, 2), (16, 3), (17, 5), (117, 25), (150, 2)],
    "sequences": [(1, 31), (5, 63), (9, 95), (21, 30)],
}


def awkward(w, x, h, c, older, f=cells):
    """Every operation, products in a chain, shared matrices, and a state that is only passed on."""
    gate = f.sigmoid(w.A @ x + w.U @ h + w.peep * c + w.b_f)
    middle = f.tanh(w.B @ x - w.V @ (gate * h) + w.P @ w.seed)
    c = gate * c + (1 - gate) * f.softplus(w.U @ middle + w.Q @ older) / (1 + middle**2)
    odd = f.relu(w.R @ c) - f.minimum(abs(middle), 0.3) * f.maximum(-c, w.floor)
    size = f.sqrt(w.gain * w.gain)  # its derivative is 0 / 0 in any lane that is padding
    size = size * f.sqrt((w.C @ x) ** 2)  # and in any step past the end, if its input were 0
    return f.tanh(odd * size + f.log(2 + h) * f.exp(-(c**2))), c, h


COMPLEX = SimpleNamespace(
    sigmoid=oracle.sigmoid,
    tanh=np.tanh,
    exp=np.exp,
    log=np.log,
    sqrt=np.sqrt,
    softplus=lambda a: np.log(1 + np.exp(a)),
    relu=lambda a: np.where(a.real > 0, a, 0),
    minimum=lambda a, b: np.where(a.real < np.real(b), a, b),
    maximum=lambda a, b: np.where(a.real > np.real(b), a, b),
)


class Analytic(np.ndarray):
    """An array whose `abs` keeps the complex step."""

    def __abs__(self):
        return self * np.sign(self.real)


def awkward_in_numpy(w, x, h, c, older):
    return awkward(SimpleNamespace(**w), x.view(Analytic), h, c, older, COMPLEX)


CELLS = {name: (cell, getattr(oracle, name)) for name, cell in cells.STANDARD.items()}
CELLS["awkward"] = cells.trace(awkward), awkward_in_numpy


def problem(seed, name, hidden, count, symbols=False, dtype=np.float64):
    rng = np.random.default_rng(seed)
    inputs, outputs = int(rng.integers(1, 20)), int(rng.integers(2, 20))
    lengths = rng.integers(1, 150 if count == 1 else 22, size=count)
    values = [
        rng.integers(inputs, size=n) if symbols else rng.normal(size=(n, inputs)) for n in lengths
    ]
    weights = cells.random_weights(rng, CELLS[name][0], inputs, hidden, outputs, dtype=dtype)
    frames = [np.eye(inputs)[v] for v in values] if symbols else values
    return weights, Sequences.pack(values), frames, rng.dirichlet(np.ones(outputs), count)


@pytest.mark.parametrize(
    ("name", "layout", "symbols", "dtype"),
    [
        ("lstm", "sequences", False, np.float32),
        ("gru", "units", False, np.float64),
        ("gru", "single", False, np.float64),
        ("gru", "sequences", True, np.float32),
        ("elman", "units", True, np.float32),
        ("awkward", "units", False, np.float64),
        ("awkward", "sequences", False, np.float64),
    ],
)
def test_gradients_of_ragged_batches(name, layout, symbols, dtype):
    (cell, step), tolerance = CELLS[name], 1e-9 if dtype == np.float64 else 1e-4
    for seed, (hidden, count) in enumerate(SHAPES[layout]):
        weights, data, frames, targets = problem(seed, name, hidden, count, symbols, dtype)
        network, loss = cells.Network(cell, ["last", "mean"][seed % 2]), LOSSES[seed % 3]
        variant = network.plan(network.sizes(weights), data, count).variant
        assert layout == ("single" if variant.single else variant.layout)
        found = training.gradient(network, weights, data, targets, loss)
        assert list(found) == list(weights)

        def mean_loss(w, frames=frames, targets=targets, readout=network.readout, loss=loss):
            rows = [oracle.activations(step, w, sequence, readout) for sequence in frames]
            return np.mean(
                [oracle.loss_of(*pair, loss) for pair in zip(rows, targets, strict=True)]
            )

        wide, rng = {key: w.astype(float) for key, w in weights.items()}, np.random.default_rng(0)
        # Each weight by itself where that is quick, and otherwise all at once.
        for keys in [[key] for key in wide] if count < 20 else [list(wide)]:
            direction = {key: rng.normal(size=wide[key].shape) for key in keys}
            size = np.sqrt(sum(np.sum(found[key] ** 2) for key in keys))
            along = sum(np.sum(found[key] * direction[key]) for key in keys)
            wanted = oracle.slope(mean_loss, wide, direction)
            assert along == pytest.approx(wanted, abs=tolerance * float(size)), (
                hidden,
                count,
                keys,
            )


@pytest.mark.skipif(simd.VECTOR_BYTES < 64, reason="the other tests run on narrow vectors here")
def test_gradients_when_compiled_for_avx2():
    code = (
        "from test_cells import *; assert simd.VECTOR_BYTES == 32\n"
        "for layout in 'units', 'sequences':\n"
        "    test_gradients_of_ragged_batches('lstm', layout, False, np.float32)"
    )
    folders = f"{Path(__file__).parent}{os.pathsep}{Path(oracle.__file__).parent}"
    avx2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma", "PYTHONPATH": folders}
    subprocess.run([sys.executable, "-c", code], env=os.environ | avx2, check=True)


@pytest.mark.extras
@pytest.mark.parametrize(("name", "module"), [("elman", "RNN"), ("gru", "GRU"), ("lstm", "LSTM")])
def test_the_oracle_and_the_weights_names_are_pytorchs(name, module):
    torch = pytest.importorskip("torch")
    weights, _, frames, _ = problem(0, name, 6, 1)
    layer = getattr(torch.nn, module)(frames[0].shape[1], 6)
    layer.readout = torch.nn.Linear(6, len(weights["readout.bias"]))
    layer.double().load_state_dict({key: torch.tensor(array) for key, array in weights.items()})
    wanted = layer.readout(layer(torch.tensor(frames[0]))[0][-1]).detach()
    np.testing.assert_allclose(
        oracle.activations(CELLS[name][1], weights, frames[0], "last"), wanted
    )


@pytest.mark.parametrize(("name", "hidden", "symbols"), [("lstm", 5, False), ("gru", 119, True)])
def test_predictions(name, hidden, symbols):
    cell, step = CELLS[name]
    weights, data, frames, _ = problem(0, name, hidden, 41, symbols, np.float32)
    for readout, loss in zip(["last", "mean", "last"], LOSSES, strict=True):
        found = training.predict(cells.Network(cell, readout), weights, data, loss)
        rows = [oracle.activations(step, weights, sequence, readout) for sequence in frames]
        np.testing.assert_allclose(found, [oracle.outputs(a, loss) for a in rows], atol=1e-5)
    alone = Sequences.pack([frames[7].argmax(axis=1) if symbols else frames[7]])
    assert training.predict(cells.Network(cell), weights, alone, loss).tolist() == [
        found[7].tolist()
    ]
