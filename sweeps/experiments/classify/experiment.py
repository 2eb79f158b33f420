"""Classify a user's sequences, of symbols or of frames, or predict a number for each."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from sweeps.experiments import reading
from sweeps.experiments.classify import defaults, sequences
from sweeps.experiments.classify.augmentation import Augmentation
from sweeps.experiments.classify.corpus import Corpus, Mask, read_corpus
from sweeps.experiments.classify.sequences import Layout
from sweeps.experiments.landscape import Landscape
from sweeps.experiments.scaling import Scaling
from sweeps.experiments.training import scores
from sweeps.experiments.training.landscape import landscape_of
from sweeps.experiments.training.loop import Trained, train
from sweeps.experiments.training.model import Model, Part
from sweeps.experiments.training.parameters import (
    DATA,
    Count,
    NonNegative,
    Parameters,
    Seed,
    as_in_the_paper,
    default_cell,
    minibatch_recipe,
    trains,
)
from sweeps.experiments.training.preprocessing import Preprocessing
from sweeps.protocol import Data, Result, StoredTrial

Share = Annotated[float, Field(ge=0, le=0.9)]

OBJECTIVES = (
    *("validation_accuracy", "validation_macro_f1", "validation_mse", "validation_rmse"),
    *("train_mse", "epochs", "success", "seconds"),
)


@dataclass(frozen=True, kw_only=True)
class Classify(Parameters, Layout, Augmentation):
    """The parameters of `classify`."""

    data: Data
    test_data: Data | None = None
    regression: bool = False  # the label is a number to predict, not a class
    test_share: Share = 0.2  # of `data`, when there is no `test_data`
    validation_share: Share = 0.2  # of what is left
    fold: Annotated[int, Field(ge=0)] | None = None  # validate on this fold, in place of a share
    folds: Annotated[Count, Field(ge=2)] = 5
    data_seed: Seed = 0  # draws the test part and the folds
    refit: bool = False  # once validated, train again with the validation part included
    preprocess: bool = False  # see training/preprocessing.py
    # The paper's network is too small for real data.
    hidden: Count = 32
    segment: Count = 5
    learning_rate: NonNegative = 0.05
    max_epochs: Count = 100
    stop_mse: NonNegative = 0.001

    @classmethod
    def recipe(cls, named: Mapping[str, Any]) -> dict[str, Any]:
        task = cls(**named)
        recipe: dict[str, Any] = {"cell": default_cell(named, "gru")}
        if sequences.read(task.data, task.layout).numeric_labels:
            recipe["regression"] = True
        if as_in_the_paper({**recipe, **named}):
            return recipe
        recipe |= minibatch_recipe({**recipe, **named}) | {"stop_mse": 0}
        task = cls(**{**recipe, **named})
        corpus = task.corpus()
        if task.regression:
            recipe["loss"] = "squared"
        # A spec that chooses the steps gets them as they are.
        if "stack" not in named and corpus.alphabet:
            recipe |= defaults.for_symbols(corpus)
        elif "stack" not in named:
            exact_targets = task.regression or task.stop_mse > 0
            recipe |= defaults.for_series(corpus, ~task.split(0)[2], exact_targets)
        kept = 1 if task.test_data else 1 - task.test_share
        return recipe | defaults.for_size(corpus, kept, task.batch_size, named)

    def check(self) -> None:
        corpus, name = self.corpus(), self.data.name
        if corpus.alphabet and (self.augments or self.preprocess):
            raise ValueError(
                f"noise, shift, mixup and preprocess are for numbers, and {name} holds symbols"
            )
        if self.stack > 1 and len(corpus.values) * len(corpus.alphabet) > defaults.MAX_ONE_HOT:
            raise ValueError(f"{name} has too many different symbols to stack; set stack: 1")
        if self.regression and self.loss == "cross_entropy":
            raise ValueError("regression predicts numbers, and cross_entropy is for classes")
        if self.fold is not None and self.fold >= self.folds:
            raise ValueError(
                f"fold = {self.fold}, but {self.folds} folds count from 0; set `folds`"
            )
        training, validation, test = self.split(0)
        held = f"{name} has {corpus.from_data.sum()} sequences"
        if corpus.classes:
            held += f" in {len(corpus.classes)} classes"
        if self.fold is not None and not (validation.any() and training.any()):
            raise ValueError(f"folds = {self.folds} is too many: {held}")
        for share, part in (("test_share", test), ("validation_share", validation)):
            if getattr(self, share) and not part.any():
                raise ValueError(
                    f"{share} = {getattr(self, share)} holds out nothing: {held}. "
                    "Check `label`, or raise the share, or set it to 0"
                )
        model = self.scaled_to(corpus.part(np.arange(len(training)) == 0))  # any scaling will do
        self.check_network(model, int(corpus.lengths.max()), int(training.sum()))

    def corpus(self) -> Corpus:
        return read_corpus(self.data, self.test_data, self.layout, self.regression)

    def split(self, seed: int) -> tuple[Mask, Mask, Mask]:
        """Training, validation and test sequences.

        The test part is the same in every repeat. Otherwise a search, which averages over
        repeats, would select on sequences that some of them test on.
        """
        corpus = self.corpus()
        test = ~corpus.from_data
        if self.test_data is None:
            test = corpus.hold_out(corpus.from_data, self.test_share, [self.data_seed, DATA, 1])
        if self.fold is None:
            validation = corpus.hold_out(~test, self.validation_share, [seed, DATA])
        else:
            validation = corpus.fold(~test, self.fold, self.folds, [self.data_seed, DATA, 2])
        return ~test & ~validation, validation, test

    def scaled_to(self, part: Part) -> Model:
        """An untrained model that standardises frames and numeric targets as this part has them."""
        corpus, length = self.corpus(), 0 if np.ptp(part.lengths) else int(part.lengths[0])
        coding = {"alphabet": corpus.alphabet, "layout": vars(self.layout), "length": length}
        model = self.untrained(corpus.classes, **coding)
        if not corpus.alphabet:
            scaling = (_robust_scaling if self.preprocess else Scaling.fit)(part.values)
            model = replace(model, mean=scaling.mean.tolist(), deviation=scaling.deviation.tolist())
        if self.preprocess:
            frames = model.encode(part.values, part.lengths)
            preprocessing = Preprocessing.fit(frames, part.lengths, self.stack)
            model = replace(model, preprocessing=preprocessing)
        if self.regression:
            (mean,), (deviation,) = Scaling.fit(part.labels[:, None])
            model = replace(model, target_mean=mean, target_deviation=deviation)
        return model

    def initial(self, part: Part, seed: int) -> Model:
        model = self.scaled_to(part)
        return replace(model, weights=self.first_weights(model, int(part.lengths.max()), seed))

    def fit(self, part: Part, seed: int, validation: Part | None = None) -> Trained:
        """Train a new network. Only with a validation part, be it empty, are its epochs logged."""
        model = self.initial(part, seed)
        stages = [self.stage(model, part, seed)]
        if validation is None:
            return train(self, model, stages, seed, logged=False)
        held_out = scores.HeldOut("validation", validation, model, self.measures)
        return train(self, model, stages, seed, logged=True, validation=held_out)

    @property
    def measures(self) -> scores.Measures:
        if self.regression:
            return {"rmse": scores.rmse}
        return {"accuracy": scores.accuracy, "macro_f1": scores.macro_f1, "mse": scores.mse}

    def run(self, seed: int, keep: frozenset[str]) -> Result:
        corpus, masks = self.corpus(), self.split(seed)
        training, validation, test = map(corpus.part, masks)
        trained = final = self.fit(training, seed, validation)
        if self.refit and len(validation.labels) and trained.usable:
            training = corpus.part(~masks[2])
            final = self.fit(training, seed)

        metrics: dict[str, Any] = _baseline(
            corpus, training, test if masks[2].any() else validation
        )
        confusion = []
        for name, part, by in (("test", test, final), ("validation", validation, trained)):
            held_out = scores.HeldOut(name, part, by.model, self.measures)
            metrics |= held_out.metrics(by.usable)
            confusion += held_out.confusion(by.usable)
        if overlap := corpus.overlap():
            metrics["test_overlap"] = overlap
        if reading.suffix(self.data) == ".mat" and not corpus.alphabet:  # for the view to say
            metrics |= {"read_steps": corpus.lengths.max(), "read_channels": corpus.values.shape[1]}
        if corpus.filled:
            metrics["gaps_filled"] = corpus.filled

        status = trained.status if final.usable else final.status
        reported = trained._replace(model=final.model, status=status)
        result = reported.result(self.max_epochs, metrics, keep)
        result.metrics = metrics | dict(result.metrics)  # tables show the first ones first
        if confusion:
            result.tables = {**result.tables, "confusion": confusion}
        return result


def _robust_scaling(frames: NDArray[Any]) -> Scaling:
    """By the median and the median distance from it, which a few loud series do not move."""
    median = np.median(frames, axis=0)
    distance = np.median(np.abs(frames - median), axis=0)
    return Scaling(median, np.where(distance > 0, distance, Scaling.fit(frames).deviation))


def _baseline(corpus: Corpus, training: Part, scored: Part) -> dict[str, float]:
    """The score of always answering the commonest training class, or the mean training target."""
    if not len(scored.labels):
        return {}
    if not corpus.classes:
        constant = np.full(len(scored.labels), training.labels.mean())
        return {"baseline_rmse": scores.rmse(constant, scored.labels)}
    counts = np.bincount(training.labels)
    commonest = np.flatnonzero(counts == counts.max())
    return {"baseline_accuracy": max(float(np.mean(scored.labels == c)) for c in commonest)}


@trains(Classify, revision=2, objectives=OBJECTIVES, views=("classify",))
def classify(*, seed: int = 0, keep: frozenset[str] = frozenset(), **parameters: Any) -> Result:
    """Train one network, and score it on the parts held out."""
    return Classify.of(parameters).run(seed, keep)


def landscape(stored: StoredTrial) -> Landscape:
    task = Classify.of(stored.arguments)
    training, _, test = task.split(stored.arguments["seed"])
    return landscape_of(Model.of(stored), task.corpus().part(~test if task.refit else training))
