"""The segmented-memory recurrent network of Glüge, Böck and Wendemuth (2012).

Start with `reference.py`, which is the network in plain NumPy. Importing this package does not
import Numba; the first computation does.
"""

from rnn_kernels.smrnn.network import (
    ALGORITHMS,
    Departures,
    Network,
    check_size,
    ertrl_bytes,
    gradient,
    predict,
    train,
)
from rnn_kernels.smrnn.weights import random_weights
from rnn_kernels.training import MEMORY_LIMIT, Sequences, Training, Weights

__all__ = [
    "ALGORITHMS",
    "MEMORY_LIMIT",
    "Departures",
    "Network",
    "Sequences",
    "Training",
    "Weights",
    "check_size",
    "ertrl_bytes",
    "gradient",
    "predict",
    "random_weights",
    "train",
]
