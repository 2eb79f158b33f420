"""The Elman, GRU and LSTM cells, with PyTorch's equations and its names for the weights."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from rnn_kernels.cells.cell import Cell, Parameters, trace
from rnn_kernels.cells.terms import Term, sigmoid, tanh


def elman(w: Parameters, x: Term, h: Term) -> Term:
    return tanh(w.W_ih @ x + w.b_ih + w.W_hh @ h + w.b_hh)


def gru(w: Parameters, x: Term, h: Term) -> Term:
    r = sigmoid(w.W_ir @ x + w.b_ir + w.W_hr @ h + w.b_hr)
    z = sigmoid(w.W_iz @ x + w.b_iz + w.W_hz @ h + w.b_hz)
    n = tanh(w.W_in @ x + w.b_in + r * (w.W_hn @ h + w.b_hn))
    return (1 - z) * n + z * h


def lstm(w: Parameters, x: Term, h: Term, c: Term) -> tuple[Term, Term]:
    i = sigmoid(w.W_ii @ x + w.b_ii + w.W_hi @ h + w.b_hi)
    f = sigmoid(w.W_if @ x + w.b_if + w.W_hf @ h + w.b_hf)
    g = tanh(w.W_ig @ x + w.b_ig + w.W_hg @ h + w.b_hg)
    o = sigmoid(w.W_io @ x + w.b_io + w.W_ho @ h + w.b_ho)
    c = f * c + i * g
    return o * tanh(c), c


def _as_in_pytorch(function: Callable, gates: str, **roles: Any) -> Cell:
    """PyTorch stores each kind of weight in one array, gate after gate."""
    kinds = {"weight_ih_l0": "W_i", "weight_hh_l0": "W_h", "bias_ih_l0": "b_i", "bias_hh_l0": "b_h"}
    keys = tuple((key, tuple(kind + gate for gate in gates)) for key, kind in kinds.items())
    return replace(trace(function), keys=keys, **roles)


STANDARD = {
    "elman": _as_in_pytorch(elman, "h"),
    "gru": _as_in_pytorch(gru, "rzn", forget_gate=("b_iz", "b_hz")),
    "lstm": _as_in_pytorch(lstm, "ifgo", forget_gate=("b_if", "b_hf"), input_gate=("b_ii", "b_hi")),
}
