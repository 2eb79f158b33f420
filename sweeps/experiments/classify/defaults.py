"""The rules by which `classify` suits a cell's training to the data. docs/classify.md has them."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from sweeps.experiments.classify.corpus import Corpus, Mask
from sweeps.experiments.scaling import Scaling
from sweeps.experiments.training.stacking import resampling

STEPS = 24  # in a typical series, once its frames are stacked
TEMPLATE_STEPS = 4
ROUGH = 0.25  # the share of the variance that neighbouring frames do not have in common
ALIGNED = 0.9  # the share of series that are nearest to their own class's mean
SAMPLE, SAMPLE_VALUES = 300, 2 * 10**6  # the most series, and values, from which those are told
FEW_SYMBOLS = 32
MAX_ONE_HOT = 10**9  # numbers in the stacked form of a file's symbols
UPDATES = 1500
FEWEST_EPOCHS = 20
FEW_SEQUENCES = 1000  # below this, the validation part is too much to leave out of training


def for_symbols(corpus: Corpus) -> dict[str, Any]:
    """Long strings of few symbols, such as DNA, are read three at a time."""
    long = np.median(corpus.lengths[corpus.from_data]) >= 2 * STEPS
    few = len(corpus.alphabet) <= min(FEW_SYMBOLS, MAX_ONE_HOT / 10 / len(corpus.values))
    return {"stack": 3, "weight_decay": 3e-4} if long and few else {}


def for_series(corpus: Corpus, seen: Mask, exact_targets: bool) -> dict[str, Any]:
    """How frames become steps, and how they are varied. It looks only at the `seen` sequences.

    exact_targets: rules out mixup, whose blends have no true number to predict, and keep the
        training error from falling to `stop_mse`.
    """
    typical = int(np.median(corpus.lengths[seen]))
    recipe = {"preprocess": True, "mixup": 0 if exact_targets else 0.2}
    if (
        corpus.classes
        and typical >= 2 * TEMPLATE_STEPS
        and _are_noisy_templates(corpus, seen, typical)
    ):
        # A cell would memorise the noise of the last steps before it learnt to add up the others.
        return recipe | {"stack": math.ceil(typical / TEMPLATE_STEPS), "noise": 2}
    stack = max(round(typical / STEPS), 1)
    return recipe | {"stack": stack, "shift": stack // 2}


def _are_noisy_templates(corpus: Corpus, seen: Mask, length: int) -> bool:
    """Whether the series are rough, and yet each is nearest to the mean of its own class."""
    distinct = np.flatnonzero(seen)[np.unique(corpus.twins[seen], return_index=True)[1]]
    most = min(SAMPLE, max(SAMPLE_VALUES // (length * corpus.values.shape[1]), 2))
    sample = np.random.default_rng(0).permutation(distinct)[:most]
    starts = np.cumsum(corpus.lengths) - corpus.lengths
    rows = resampling(starts[sample], corpus.lengths[sample], np.full(len(sample), length))
    frames = corpus.values[rows]
    series = Scaling.fit(frames).apply(frames).reshape(len(sample), length, -1)
    if np.mean(np.diff(series, axis=1) ** 2) / 2 < ROUGH:
        return False
    points = series.reshape(len(sample), -1)
    _, labels, sizes = np.unique(corpus.labels[sample], return_inverse=True, return_counts=True)
    means = np.array([points[labels == label].mean(axis=0) for label in range(len(sizes))])
    distances = np.column_stack([np.linalg.norm(points - mean, axis=1) for mean in means])
    # From the mean of the others in its class, a series is further by n / (n - 1).
    own, others = distances[np.arange(len(labels)), labels], sizes[labels] - 1
    distances[np.arange(len(labels)), labels] = np.inf
    return bool(np.mean(own * (others + 1) < distances.min(axis=1) * others) >= ALIGNED)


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
