"""What both callbacks need to resume exactly: the generators, all ranks' states, and warnings.

A rank is one of the processes of distributed training.
"""

import random
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch


def generator_states() -> dict[str, Any]:
    """The global generators, as plain values that JSON and a `weights_only` load both accept."""
    numpy: Any = np.random.get_state()
    cuda = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    return {
        "python": random.getstate(),
        "numpy": (numpy[0], numpy[1].tolist(), *numpy[2:]),
        "torch": as_text(torch.get_rng_state()),
        "cuda": [as_text(each) for each in cuda],
    }


def set_generator_states(states: dict[str, Any]) -> None:
    version, words, gaussian = states["python"]
    random.setstate((version, tuple(words), gaussian))
    np.random.set_state(tuple(states["numpy"]))
    torch.set_rng_state(from_text(states["torch"]))
    if states["cuda"]:
        torch.cuda.set_rng_state_all([from_text(each) for each in states["cuda"]])


def as_text(state: torch.Tensor) -> str:
    return state.numpy().tobytes().hex()


def from_text(text: str) -> torch.Tensor:
    return torch.tensor(list(bytes.fromhex(text)), dtype=torch.uint8)


def of_all_ranks(value: Any) -> list[Any]:
    """Each rank's value, in their order. All ranks must call it."""
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return [value]
    values = [None] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(values, value)
    return values


def is_left_behind(path: str | None) -> bool:
    """Whether a file is outside the trial's folder, and so may not move with the trial."""
    return bool(path) and not Path(str(path)).resolve().is_relative_to(Path.cwd())


def warn_of(obstacle: str) -> None:
    warnings.warn(
        f"SweepsCallback gives no checkpoint, since {obstacle}. "
        "A paused trial will repeat some or all of its training.",
        stacklevel=1,
    )
