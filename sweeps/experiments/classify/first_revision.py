"""`classify` as revision 1 had it, for the folders that hold such trials.

Its default was the SMRNN, and with `noise` each epoch began without momentum.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sweeps.experiments.classify.experiment import OBJECTIVES, Classify
from sweeps.experiments.training.loop import Trained
from sweeps.experiments.training.model import Part
from sweeps.experiments.training.parameters import ORDER, trains
from sweeps.protocol import Result


@dataclass(frozen=True, kw_only=True)
class FirstRevision(Classify):
    """A setting that names a cell is newer than revision 1, and trains as it does today."""

    @classmethod
    def recipe(cls, named: Mapping[str, Any]) -> dict[str, Any]:
        return super().recipe({"cell": "smrnn", **named})

    def fit(self, part: Part, seed: int, validation: Part | None = None) -> Trained:
        newer = self.cell != "smrnn" or self.stack > 1 or self.shift or self.mixup
        if newer or not self.noise:
            return super().fit(part, seed, validation)
        model, rng, errors = self.initial(part, seed), np.random.default_rng([seed, ORDER]), []
        clean, frames = model.pack(*part[:2]), model.encode(*part[:2])
        for _ in range(self.max_epochs):
            noisy = frames + self.noise * rng.standard_normal(frames.shape, np.float32)
            trainer = self.trainer(model, int(rng.integers(2**31)), max_epochs=1)
            trainer.advance(replace(clean, values=noisy), model.targets(part.labels))
            model = replace(model, weights=trainer.weights)
            errors.append(trainer.mse)
            if trainer.status != "exhausted":
                break
        return Trained(model, trainer.status, errors, [])


@trains(FirstRevision, revision=1, objectives=OBJECTIVES, views=("classify",))
def classify(*, seed: int = 0, keep: frozenset[str] = frozenset(), **parameters: Any) -> Result:
    """Train one network, and score it on the parts held out."""
    return FirstRevision.of(parameters).run(seed, keep)
