"""Makes series easier for a small cell to learn from, in three steps.

1. arcsinh draws in the large values, so that quiet series still differ beside loud ones.
2. Each channel gains a twin: its difference from the mean training series. That brings out small
   differences between similar series, and tells the cell where in the series it is.
3. Each stack of frames becomes its cosine transform, partly whitened. Neighbouring frames are so
   alike that gradient descent would otherwise be slow to see more than their mean.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sweeps.experiments.scaling import Scaling
from sweeps.experiments.training.stacking import Integers, Stacking, resampling

Array = NDArray[Any]

WHITENING = 0.25  # a coefficient is divided by its power to this exponent; 0.5 would whiten fully
LEAST_POWER = 1e-4  # below this a coefficient is taken for noise, and raised no further
TOTAL_POWER = 16  # of a step's inputs, at most, so that wide steps do not saturate the gates


@dataclass(frozen=True)
class Preprocessing:
    """What the three steps take from the training series."""

    profile: Array  # [time][channel]: the mean series, at the median length
    mean: Array  # of the channels and their twins
    deviation: Array
    gains: Array  # of a step's coefficients

    @classmethod
    def fit(cls, frames: Array, lengths: Integers, stack: int) -> Self:
        typical = np.full(len(lengths), int(np.median(lengths)))
        alike = frames[resampling(np.cumsum(lengths) - lengths, lengths, typical)]
        profile = np.arcsinh(alike).reshape(len(lengths), typical[0], -1).mean(axis=0)
        channels = 2 * frames.shape[1]
        fitted = cls(profile, *Scaling.identity(channels), np.ones(stack * channels))
        fitted = replace(fitted, **Scaling.fit(fitted.widen(frames, lengths))._asdict())
        steps = fitted.whiten(Stacking(lengths, stack).apply(fitted.widen(frames, lengths)))
        power = np.mean(steps**2, axis=0) + LEAST_POWER
        gains = power**-WHITENING
        total = min(len(power), TOTAL_POWER)
        return replace(fitted, gains=gains * np.sqrt(total / np.sum(gains**2 * power)))

    def widen(self, frames: Array, lengths: Integers) -> Array:
        """Steps 1 and 2: [frame][channel] to [frame][2 x channel]."""
        squashed = np.arcsinh(frames)
        usual = self.profile[resampling(0, len(self.profile), lengths)]
        return (np.hstack([squashed, squashed - usual]) - self.mean) / self.deviation

    def whiten(self, steps: Array) -> Array:
        """Step 3, on [step][stack x channel]."""
        from scipy.fft import dct  # slow to import, and most trials do without it

        stacks = steps.reshape(len(steps), -1, len(self.mean))
        return dct(stacks, norm="ortho", axis=1).reshape(steps.shape) * self.gains.astype(
            steps.dtype
        )
