"""What happens to a cell before anything is compiled."""

import math

import numpy as np
import pytest

from rnn_kernels import cells, training
from rnn_kernels.cells import sigmoid, tanh
from rnn_kernels.cells.program import Multiply, program_of


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda w, x, h: np.sin(w.W @ x + h), "numpy.sin is not supported"),
        (lambda w, x, h: np.concatenate([w.W @ x, h]), "numpy.concatenate is not supported"),
        (lambda w, x, h: math.erf(w.W @ x + h), r"(?s)from `math`.*math.erf"),
        (lambda w, x, h: (w.W @ x + h) % 2, "% is not supported"),
        (lambda w, x, h: 2 ** (w.W @ x + h), "exponent is not supported"),
        (lambda w, x, h: (w.W @ x + h) ** 1.5, "whole powers"),
        (lambda w, x, h: (w.W @ x + h)[:2], "indexing is not supported"),
        (lambda w, x, h: w.W @ x + w.U.T @ h, r"\.T is not supported"),
        (lambda w, x, h: w.W @ x if h > 0 else h, "comparison is not supported"),
        (lambda w, x, h: w.W @ x + h * np.ones(3), "type ndarray"),
        (lambda w, x, h: w.W @ x + h * math.inf, "got inf"),
        (lambda w, x, h: x + w.U @ h, r"wrong shape: \+ needs .* x has one for each input"),
        (lambda w, x, h: w.W @ x + h @ w.U, "wrong shape: @ takes one weight on its left"),
        (lambda w, x, h: w.W @ x + h * w.U @ h, r"as in r \* \(w.U @ h\)"),
        (
            lambda w, x, h: w.W @ x + w.W @ h,
            "w.W is used as a matrix for x and as a matrix for the",
        ),
        (lambda w, x, h: w.W @ x + w.U @ h + w.U, "w.U is used as a matrix .* and as a vector"),
        (lambda w, x, h, c: w.W @ x + h, "a new value for each state: h, c"),
        (lambda w, x, h, c: (w.U @ h, w.W @ x + c), "does not depend on the input x"),
        (lambda x, h: h, "must take the weights, the input and each state"),
        (lambda w, x, h: sum(w.W @ x * k for k in range(600)), "the limit is 1,000"),
    ],
)
def test_what_is_not_a_cell_is_refused_by_name(function, message):
    with pytest.raises(ValueError, match=message):
        cells.trace(function)


def test_a_refusal_shows_the_users_line():
    def mine(w, x, h):
        gate = sigmoid(w.W @ x)
        return gate * h.mean()

    with pytest.raises(
        ValueError, match=r"(?s)mine \(test_cell_equations.py, line \d+.*h.mean\(\)"
    ):
        cells.trace(mine)


def peephole(w, x, h, c):
    f = sigmoid(w.b_f + w.U_f @ h + w.p * c + w.W_f @ x)
    c = c * f + (1 - f) * tanh(w.W_c @ x + (w.U_c @ h + w.b_c))
    return tanh(c), c


def test_a_users_cell_is_one_product_a_step_however_its_sums_are_written():
    for cell in cells.trace(peephole), cells.STANDARD["lstm"]:
        program = program_of(cell.nodes, cell.results)
        for steps in program.forward, program.backward:
            assert sum(isinstance(step, Multiply) for step in steps) == 1


def test_a_cell_is_plain_data_and_implies_its_shapes():
    cell = cells.trace(peephole)
    assert cells.Cell.from_json(cell.to_json()) == cell
    shapes = {"W_f": (5, 3), "U_f": (5, 5), "p": (5,), "readout.weight": (2, 5)}
    assert cell.shapes(inputs=3, hidden=5, outputs=2).items() >= shapes.items()


def test_weights_of_a_wrong_shape_are_named():
    network = cells.Network(cells.STANDARD["gru"])
    weights = cells.random_weights(np.random.default_rng(0), network.cell, 3, 5, 2)
    with pytest.raises(ValueError, match=r"'weight_hh_l0'.*\(5, 5\).*\(15, 5\)"):
        training.Trainer(network, weights | {"weight_hh_l0": np.eye(5)}, training.Settings())


def test_the_forget_gate_starts_as_asked():
    rng, lstm = np.random.default_rng(0), cells.STANDARD["lstm"]

    def gates(**options):
        weights = cells.random_weights(rng, lstm, 2, 200, 1, **options)
        return (weights["bias_ih_l0"] + weights["bias_hh_l0"]).reshape(4, -1)

    assert (gates(forget_bias=3)[1] == 3).all()
    opening, forgetting, *_ = gates(time_span=1000)
    assert (opening == -forgetting).all()
    assert np.exp(forgetting).mean() == pytest.approx(500, rel=0.15)
    with pytest.raises(ValueError, match="elman has no forget gate"):
        cells.random_weights(rng, cells.STANDARD["elman"], 2, 3, 1, forget_bias=1)


def test_a_network_too_large_for_memory_is_refused_in_advance():
    cells.check_size(cells.STANDARD["lstm"], 2, 1000, 1, length=1000, batch_size=32)
    with pytest.raises(ValueError, match="1000 units, on sequences of 100,000 steps, needs .* GiB"):
        cells.check_size(cells.STANDARD["lstm"], 2, 1000, 1, length=10**5, batch_size=32)
