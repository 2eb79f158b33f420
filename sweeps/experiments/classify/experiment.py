"""Classify a user's sequences, of symbols or of real-valued frames, with an SMRNN."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Annotated, Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import Field

from rnn_kernels import smrnn
from sweeps.experiments.classifier import Classifier
from sweeps.experiments.classify import sequences
from sweeps.experiments.classify.sequences import Examples, Integers, Layout
from sweeps.experiments.landscape import Landscape
from sweeps.experiments.reading import Column
from sweeps.experiments.training import (
    DATA,
    ORDER,
    Count,
    NonNegative,
    Part,
    Seed,
    Trainer,
    Weights,
    landscape_of,
    takes,
)
from sweeps.protocol import Data, Result, StoredTrial, experiment

Share = Annotated[float, Field(ge=0, le=0.9)]
Mask = NDArray[np.bool_]


class Corpus(NamedTuple):
    """The sequences of `data`, and after them those of `test_data`."""

    values: NDArray[Any]
    lengths: Integers
    labels: Integers
    twins: Integers  # equal for identical sequences
    classes: list[str]
    alphabet: list[str]
    from_data: Mask

    @property
    def inputs(self) -> int:
        return len(self.alphabet) or self.values.shape[1]

    def steps(self, chosen: Mask) -> NDArray[Any]:
        return self.values[chosen.repeat(self.lengths)]


@dataclass(frozen=True, kw_only=True)
class Classify(Trainer):
    data: Data
    test_data: Data | None = None
    sequence: Column | list[Column] | None = "sequence"  # None: all the other columns
    label: Column = "label"
    record: Column | None = None  # names the sequence, in a table with a row for each step
    symbols: bool = False  # numbers are the names of symbols
    test_share: Share = 0.2  # of `data`, when there is no `test_data`
    validation_share: Share = 0.2  # of what is left
    data_seed: Seed = 0  # draws the test part
    weight_decay: NonNegative = 0.0
    noise: NonNegative = 0.0  # added to training frames afresh in each epoch, in deviations
    # The paper's network is too small for real data.
    hidden: Count = 32
    segment: Count = 5
    learning_rate: NonNegative = 0.05
    max_epochs: Count = 100
    stop_mse: NonNegative = 0.001

    @property
    def layout(self) -> Layout:
        sequence = tuple(self.sequence) if isinstance(self.sequence, list) else self.sequence
        return Layout(sequence, self.label, self.record, self.symbols)

    def corpus(self) -> Corpus:
        return read_corpus(self.data, self.test_data, self.layout)

    def split(self, seed: int) -> tuple[Mask, Mask, Mask]:
        """Training, validation and test sequences.

        The test part is the same in every repeat. Otherwise a search, which averages over
        repeats, would select on sequences that some of them test on.
        """
        corpus = self.corpus()
        test = ~corpus.from_data
        if self.test_data is None:
            test = hold_out(corpus, corpus.from_data, self.test_share, [self.data_seed, DATA, 1])
        validation = hold_out(corpus, ~test, self.validation_share, [seed, DATA])
        return ~test & ~validation, validation, test

    def learn(self, weights: Weights, part: Part, seed: int) -> smrnn.Training:
        if not self.noise:
            return self.train(weights, part, seed, weight_decay=self.weight_decay)
        rng, clean, curve = np.random.default_rng([seed, ORDER]), part.sequences, []
        for _ in range(self.max_epochs):
            values = clean.values + self.noise * rng.standard_normal(clean.values.shape, np.float32)
            noisy = part._replace(sequences=replace(clean, values=values))
            order = int(rng.integers(2**31))
            epoch = self.train(weights, noisy, order, weight_decay=self.weight_decay, max_epochs=1)
            weights = epoch.weights
            curve.append(epoch.mse)
            if epoch.status != "exhausted":
                break
        return epoch._replace(curve=np.array(curve))


@lru_cache(maxsize=2)
def read_corpus(data: Data, test_data: Data | None, layout: Layout) -> Corpus:
    examples = sequences.read(data, layout)
    labels, found = pd.factorize(examples.table.texts(0), sort=True)
    classes, alphabet = list(found), list(examples.alphabet)
    _check_labels(examples, labels, classes, layout)
    values, lengths, count = examples.values, examples.lengths, len(labels)
    if test_data is not None:
        test = sequences.read(test_data, layout)
        known = found.get_indexer(test.table.texts(0))
        test.table.refuse(
            test.table.texts(0), known < 0, "the class {} is not in the training data"
        )
        values = np.concatenate([values, test.recoded(alphabet, values[0].size)])
        lengths, labels = np.concatenate([lengths, test.lengths]), np.concatenate([labels, known])
    # Adding 0 gives 0.0 and -0.0 the same bytes.
    contents = [piece.tobytes() for piece in np.split(values + 0, np.cumsum(lengths)[:-1])]
    twins = pd.factorize(np.array(contents, object))[0]
    return Corpus(values, lengths, labels, twins, classes, alphabet, np.arange(len(labels)) < count)


def _check_labels(examples: Examples, labels: Integers, classes: list[str], layout: Layout) -> None:
    source = examples.table.source
    if len(classes) < 2:
        raise ValueError(f"{source}: every label is {classes[0]!r}; two classes are needed")
    headless = examples.table.separator and not isinstance(examples.table.cells.columns[0], str)
    counts = np.bincount(labels)
    if headless and counts[labels[0]] == 1:
        raise examples.fault(
            0,
            f"no other row has the label {classes[labels[0]]!r}. If this row is a header, "
            "give the columns by name; if not, move it further down",
        )
    plain = [unicodedata.normalize("NFKC", name).casefold().strip(". ") for name in classes]
    common = {plain[at]: classes[at] for at in np.flatnonzero(counts > 1)}
    for at in np.flatnonzero(counts == 1):
        if plain[at] in common:
            problem = f"no other row has the label {classes[at]!r}; write {common[plain[at]]!r}"
            raise examples.fault(int(np.argmax(labels == at)), problem)
    if examples.lengths.max() == 1:
        raise ValueError(
            f"{source}: every sequence has one step. If a row is a step, "
            "set `record` to the column that tells the sequences apart"
        )


def hold_out(corpus: Corpus, among: Mask, share: float, seed: list[int]) -> Mask:
    """That share of each class, with identical sequences together, and some left to train on."""
    twins = corpus.twins
    sizes = np.bincount(twins[among], minlength=twins.max() + 1)
    labels = np.full(len(sizes), -1)
    labels[twins[among]] = corpus.labels[among]
    order = np.random.default_rng(seed).permutation(len(sizes))
    held = np.zeros(len(sizes), bool)
    for label in range(len(corpus.classes)):
        groups = order[labels[order] == label]
        middles = np.cumsum(sizes[groups]) - sizes[groups] / 2
        held[groups[:-1][middles[:-1] <= share * sizes[groups].sum()]] = True
    return among & held[twins]


def check(arguments: Mapping[str, Any]) -> None:
    task = Classify.of(arguments)
    corpus = task.corpus()
    task.check_network(corpus.inputs, len(corpus.classes))
    if task.noise and corpus.alphabet:
        raise ValueError(f"noise is added to numbers, and {task.data.name} holds symbols")
    _, validation, test = task.split(0)
    for name, part in (("validation_share", validation), ("test_share", test)):
        if arguments[name] and not part.any():
            raise ValueError(
                f"{name} = {arguments[name]} holds out nothing: {task.data.name} has "
                f"{corpus.from_data.sum()} sequences in {len(corpus.classes)} classes. "
                "Check `label`, or raise the share, or set it to 0"
            )


@experiment(
    revision=1,
    keeps=("weights", "curves"),
    check=check,
    preload=("numba",),
    objectives=("validation_accuracy", "train_mse", "epochs", "success", "seconds"),
)
@takes(Classify)
def classify(*, seed: int = 0, keep: frozenset[str] = frozenset(), **parameters: Any) -> Result:
    """Train one network, and score it on the parts held out."""
    task = Classify(**parameters)
    corpus, (train, _, test) = task.corpus(), task.split(seed)
    weights = task.first_weights(corpus.inputs, len(corpus.classes), seed)
    network = Classifier(
        weights, task.segment, corpus.classes, corpus.alphabet, layout=task.layout._asdict()
    )
    network = network.scaled_to(corpus.steps(train))

    def part(chosen: Mask) -> Part:
        values, lengths = network.scale(corpus.steps(chosen)), corpus.lengths[chosen]
        packed = smrnn.Sequences.pack(values, lengths, segment=task.segment)
        return Part(packed, corpus.labels[chosen])

    training = task.learn(weights, part(train), seed)
    held_out = None if train.all() else part(~train)
    files = replace(network, weights=training.weights).files
    return task.result(training, held_out, test[~train], keep, files)


def landscape(stored: StoredTrial) -> Landscape:
    task, network = Classify.of(stored.arguments), Classifier.of(stored)
    corpus, (train, _, _) = task.corpus(), task.split(stored.arguments["seed"])
    inputs = np.split(network.scale(corpus.steps(train)), np.cumsum(corpus.lengths[train])[:-1])
    return landscape_of(network.weights, inputs, corpus.labels[train], task.segment)
