"""The segmented-memory recurrent network of Glüge, Böck and Wendemuth (2012), and its trainers.

Importing this package does not import Numba; the first computation does.
"""

from rnn_kernels.smrnn.memory import MEMORY_LIMIT, check_size, ertrl_bytes
from rnn_kernels.smrnn.network import ALGORITHMS, Departures, Weights, random_weights
from rnn_kernels.smrnn.sequences import Sequences
from rnn_kernels.smrnn.training import Training, gradient, predict, train

__all__ = [
    "ALGORITHMS",
    "MEMORY_LIMIT",
    "Departures",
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
