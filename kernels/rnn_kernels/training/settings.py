"""How to train."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rnn_kernels.training.network import check_choice

OPTIMIZERS = ("momentum", "adam")
LOSSES = ("squared", "cross_entropy", "regression")
SCHEDULES = ("constant", "cosine")


def check_integer(name: str, value: Any, least: int) -> None:
    if not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} is {value!r}; it must be an integer of at least {least}")


class Numbers(NamedTuple):
    """The settings as a kernel gets them: numbers in Python, and run-time values inside it."""

    loss: Any  # its position in LOSSES
    batch_size: Any = 1
    learning_rate: Any = 0
    momentum: Any = 0
    cosine_epochs: Any = 0  # or 0, for a constant rate
    clip: Any = math.inf
    weight_decay: Any = 0
    stop_mse: Any = 0
    epochs_done: Any = 0


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The trainer's settings. The defaults are those of Glüge et al. for eRTRL."""

    optimizer: str = "momentum"
    loss: str = "squared"
    batch_size: int = 1  # an update follows the mean gradient of this many sequences
    learning_rate: float = 0.1
    momentum: float = 0.4  # Adam does not use it
    schedule: str = "constant"  # "cosine" lowers the rate with each update, to 0 at `max_epochs`
    clip: float | None = None  # a cap on the norm of the gradient
    weight_decay: float = 0.0  # this multiple of the weights is added to the clipped gradient
    max_epochs: int = 1000
    stop_mse: float = 0.01  # stop after an epoch whose mean of (output - target)² is below this

    def __post_init__(self) -> None:
        check_choice("optimizer", self.optimizer, OPTIMIZERS)
        check_choice("loss", self.loss, LOSSES)
        check_choice("schedule", self.schedule, SCHEDULES)
        check_integer("batch_size", self.batch_size, 1)
        check_integer("max_epochs", self.max_epochs, 0)
        for name in ("learning_rate", "momentum", "weight_decay", "stop_mse"):
            value = getattr(self, name)
            if not 0 <= value < math.inf:
                raise ValueError(f"{name} is {value}; it must be finite and not negative")
        if self.clip is not None and not self.clip > 0:
            raise ValueError(f"clip is {self.clip}; it must be positive, or None")

    def numbers(self, sequences: int, epochs_done: int) -> Numbers:
        return Numbers(
            loss=LOSSES.index(self.loss),
            batch_size=min(self.batch_size, sequences),
            learning_rate=self.learning_rate,
            momentum=self.momentum,
            cosine_epochs=self.max_epochs if self.schedule == "cosine" else 0,
            clip=self.clip or math.inf,
            weight_decay=self.weight_decay,
            stop_mse=self.stop_mse,
            epochs_done=epochs_done,
        )
