"""The rules by which `classify` suits a cell's training to the data. docs/classify.md has them."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from sweeps.experiments.classify.corpus import Corpus

STEPS = 24  # in a typical series, once its frames are stacked
FEW_SYMBOLS = 32  # up to this, long strings are read three symbols at a time
MAX_ONE_HOT = 10**9  # numbers in the stacked form of a file's symbols
UPDATES = 1500
FEWEST_EPOCHS = 20
FEW_SEQUENCES = 1000  # below this, the validation part is too much to leave out of training


def for_steps(corpus: Corpus, exact_targets: bool) -> dict[str, Any]:
    """How frames or symbols become steps.

    exact_targets: rules out mixup, whose blends have no true number to predict, and keep the
        training error from falling to `stop_mse`.
    """
    typical = float(np.median(corpus.lengths[corpus.from_data]))
    if not corpus.alphabet:
        stack = max(round(typical / STEPS), 1)
        mixup = 0 if exact_targets else 0.2
        return {"stack": stack, "preprocess": True, "shift": stack // 2, "mixup": mixup}
    few = len(corpus.alphabet) <= min(FEW_SYMBOLS, MAX_ONE_HOT / 10 / len(corpus.values))
    return {"stack": 3, "weight_decay": 3e-4} if few and typical >= 2 * STEPS else {}


def for_size(
    corpus: Corpus, kept: float, batch_size: int, named: Mapping[str, Any]
) -> dict[str, Any]:
    """How long to train, and on what. `kept` is the share of `data` that is not for testing.

    The budget is in updates, since one in epochs starves a small set.
    """
    labels = corpus.labels[corpus.from_data]
    count = round(kept * len(labels))
    epochs = math.ceil(UPDATES / math.ceil(max(count, 1) / batch_size))
    recipe: dict[str, Any] = {"max_epochs": max(epochs, FEWEST_EPOCHS)}
    if "validation_share" in named or named.get("fold") is not None:
        return recipe
    if corpus.classes and kept * np.bincount(labels).max() < 3:  # a fifth would round to none
        recipe["validation_share"] = 0.5
    return recipe | {"refit": count < FEW_SEQUENCES}
