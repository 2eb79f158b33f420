"""Training sequences that are a little different in each epoch."""

from dataclasses import replace

import numpy as np

from rnn_kernels.training import Sequences
from sweeps.experiments.training.loop import Stage
from sweeps.experiments.training.model import Model, Part
from sweeps.experiments.training.parameters import AUGMENTATION
from sweeps.experiments.training.stacking import Stacking

# Drawing Gaussian numbers takes longer than training a small cell on them. So they are drawn once,
# and each epoch reads them from one of this many starting points.
STARTS = 2**16


def augmented(model: Model, part: Part, noise: float, shift: int, seed: int) -> Stage:
    """With Gaussian noise on each frame, and each sequence moved by up to `shift` frames.

    An epoch's draw depends on its number alone, so a checkpoint needs no generator's state.
    """
    clean = model.pack(part.values, part.lengths)
    if not noise and not shift:
        return clean
    frames = model.encode(part.values, part.lengths).astype(clean.values.dtype)
    stacking = Stacking(part.lengths, model.stack) if shift or model.stack > 1 else None
    rng = np.random.default_rng([seed, AUGMENTATION])
    gaussian = noise * rng.standard_normal(frames.size + STARTS, np.float32)

    def for_epoch(epoch: int) -> Sequences:
        rng = np.random.default_rng([seed, AUGMENTATION, epoch + 1])
        values = frames + gaussian[rng.integers(STARTS) :][: frames.size].reshape(frames.shape)
        if stacking:
            values = stacking.apply(values, rng.integers(-shift, shift + 1, len(part.lengths)))
        return replace(clean, values=values)

    return for_epoch
