"""One trainer for every recurrent network here: the cells and the SMRNN.

Importing this package does not import Numba; the first computation does.
"""

from rnn_kernels.training.memory import MEMORY_LIMIT
from rnn_kernels.training.network import Network, Weights
from rnn_kernels.training.sequences import Sequences
from rnn_kernels.training.settings import Settings
from rnn_kernels.training.trainer import Trainer, Training, gradient, predict

__all__ = [
    "MEMORY_LIMIT",
    "Network",
    "Sequences",
    "Settings",
    "Trainer",
    "Training",
    "Weights",
    "gradient",
    "predict",
]
