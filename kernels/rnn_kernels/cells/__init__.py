"""Recurrent cells, written as their equations. The backward pass and vector code are derived.

    def mgu(w, x, h):
        f = sigmoid(w.W_f @ x + w.U_f @ h + w.b_f)
        return f * h + (1 - f) * tanh(w.W @ x + w.U @ ((1 - f) * h) + w.b)

    network = Network(trace(mgu))

Importing this package does not import Numba; the first computation does.
"""

from rnn_kernels.cells.cell import Cell, trace
from rnn_kernels.cells.network import Network, check_size, random_weights
from rnn_kernels.cells.standard import STANDARD
from rnn_kernels.cells.terms import (
    exp,
    log,
    maximum,
    minimum,
    relu,
    sigmoid,
    softplus,
    sqrt,
    tanh,
)

__all__ = [
    "STANDARD",
    "Cell",
    "Network",
    "check_size",
    "exp",
    "log",
    "maximum",
    "minimum",
    "random_weights",
    "relu",
    "sigmoid",
    "softplus",
    "sqrt",
    "tanh",
    "trace",
]
