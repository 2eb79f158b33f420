"""Training sequences that are a little different in each epoch."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from sweeps.experiments.training.loop import Epoch, Stage
from sweeps.experiments.training.model import Model, Part
from sweeps.experiments.training.parameters import AUGMENTATION, NonNegative
from sweeps.experiments.training.stacking import Integers, Stacking, resampling

# Drawing Gaussian numbers takes longer than training a small cell on them. So they are drawn once,
# and each epoch reads them from one of this many starting points.
STARTS = 2**16


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    """How training series are varied."""

    noise: NonNegative = 0.0  # Gaussian, added to each frame, in deviations
    shift: Annotated[int, Field(ge=0, le=10**7)] = 0  # the most frames that a series is moved by
    mixup: NonNegative = 0.0  # the alpha of Zhang et al. (2018)

    @property
    def augments(self) -> bool:
        return bool(self.noise or self.shift or self.mixup)

    def stage(self, model: Model, part: Part, seed: int) -> Stage:
        """An epoch's draw depends on its number alone, so a checkpoint needs no generator."""
        clean = Epoch(model.pack(part.values, part.lengths), model.targets(part.labels))
        if not self.augments:
            return clean
        frames = model.encode(part.values, part.lengths).astype(clean.sequences.values.dtype)
        stacking, count = Stacking(part.lengths, model.stack), len(part.lengths)
        rng = np.random.default_rng([seed, AUGMENTATION])
        gaussian = self.noise * rng.standard_normal(frames.size + STARTS, np.float32)

        def draw(epoch: int) -> Epoch:
            rng, steps = np.random.default_rng([seed, AUGMENTATION, epoch + 1]), frames
            if self.noise:
                steps = steps + gaussian[rng.integers(STARTS) :][: steps.size].reshape(steps.shape)
            if self.shift or model.stack > 1:
                steps = stacking.apply(steps, rng.integers(-self.shift, self.shift + 1, count))
            steps, targets = model.whiten(steps), clean.targets
            if self.mixup:
                steps, targets = _mixed(steps, stacking.steps, targets, self.mixup, rng)
            return Epoch(replace(clean.sequences, values=steps), targets)

        return draw


def _mixed(
    steps: NDArray[Any],
    lengths: Integers,
    targets: NDArray[Any],
    alpha: float,
    rng: np.random.Generator,
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each sequence and its target, blended with up to half of another, stretched to fit."""
    partners, drawn = rng.permutation(len(lengths)), rng.beta(alpha, alpha, (len(lengths), 1))
    shares = np.minimum(drawn, 1 - drawn).astype(steps.dtype)
    starts = np.cumsum(lengths) - lengths
    others = steps[resampling(starts[partners], lengths[partners], lengths)]
    steps = steps + np.repeat(shares, lengths, axis=0) * (others - steps)
    return steps, targets + shares * (targets[partners] - targets)
