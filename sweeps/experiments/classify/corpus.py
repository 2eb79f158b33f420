"""The labelled sequences of a `classify` trial, and ways to hold some of them out."""

import unicodedata
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sweeps.experiments.classify import sequences
from sweeps.experiments.classify.examples import Examples
from sweeps.experiments.classify.sequences import Layout
from sweeps.experiments.training.model import Part
from sweeps.experiments.training.stacking import Integers
from sweeps.protocol import Data

Mask = NDArray[np.bool_]


class Corpus(NamedTuple):
    """The sequences of `data`, and after them those of `test_data`."""

    values: NDArray[Any]
    lengths: Integers
    labels: NDArray[Any]  # indices into `classes`, or numbers if there are none
    twins: Integers  # equal for identical sequences
    classes: list[str]
    alphabet: list[str]
    from_data: Mask
    filled: int  # missing values

    def part(self, chosen: Mask) -> Part:
        values = self.values[chosen.repeat(self.lengths)]
        return Part(values, self.lengths[chosen], self.labels[chosen])

    def overlap(self) -> int:
        """How many sequences of `test_data` are also in `data`."""
        return int(np.isin(self.twins[~self.from_data], self.twins[self.from_data]).sum())

    def hold_out(self, among: Mask, share: float, seed: list[int]) -> Mask:
        """That share of each class, with some left to train on."""
        sizes = np.bincount(self.twins[among])
        held = []
        for groups in self._shuffled_groups(among, seed):
            middles = np.cumsum(sizes[groups]) - sizes[groups] / 2
            held.append(groups[:-1][middles[:-1] <= share * sizes[groups].sum()])
        return among & np.isin(self.twins, np.concatenate(held))

    def fold(self, among: Mask, fold: int, folds: int, seed: list[int]) -> Mask:
        """One of `folds` parts that share out every class."""
        groups = np.concatenate(self._shuffled_groups(among, seed))
        return among & np.isin(self.twins, groups[fold::folds])

    def _shuffled_groups(self, among: Mask, seed: list[int]) -> list[Integers]:
        """For each class, its values of `twins`: identical sequences are held out together."""
        classes = np.full(self.twins.max() + 1, -1)
        classes[self.twins[among]] = self.labels[among] if self.classes else 0
        order = np.random.default_rng(seed).permutation(len(classes))
        return [order[classes[order] == label] for label in range(len(self.classes) or 1)]


@lru_cache(maxsize=2)
def read_corpus(data: Data, test_data: Data | None, layout: Layout, regression: bool) -> Corpus:
    examples = sequences.read(data, layout)
    if examples.lengths.max() == 1:
        raise ValueError(
            f"{data.name}: every sequence has one step. If a row is a step, "
            "set `record` to the column that tells the sequences apart"
        )
    classes, alphabet = [] if regression else _classes(examples), list(examples.alphabet)
    files = [examples] if test_data is None else [examples, sequences.read(test_data, layout)]
    values = np.concatenate([file.recoded(alphabet, examples.values[0].size) for file in files])
    lengths = np.concatenate([file.lengths for file in files])
    labels = np.concatenate([_labels(file, classes) for file in files])
    # Adding 0 gives 0.0 and -0.0 the same bytes.
    contents = [piece.tobytes() for piece in np.split(values + 0, np.cumsum(lengths)[:-1])]
    twins = pd.factorize(np.array(contents, object))[0]
    from_data, filled = np.arange(len(labels)) < len(examples.lengths), sum(f.filled for f in files)
    return Corpus(values, lengths, labels, twins, classes, alphabet, from_data, filled)


def _labels(examples: Examples, classes: list[str]) -> NDArray[Any]:
    if not classes:
        return examples.table.numbers(0)
    texts = examples.table.texts(0)
    labels = pd.Index(classes).get_indexer(texts)
    examples.table.refuse(texts, labels < 0, "the class {} is not in the training data")
    return labels


def _classes(examples: Examples) -> list[str]:
    """The distinct labels, once they are seen to be meant as classes."""
    table = examples.table
    labels, found = pd.factorize(table.texts(0), sort=True)
    classes, counts = list(found), np.bincount(labels)
    if len(classes) < 2:
        raise ValueError(f"{table.source}: every label is {classes[0]!r}; two classes are needed")
    if 2 * len(classes) > len(labels) and pd.to_numeric(found, errors="coerce").notna().all():
        raise ValueError(
            f"{table.source} has {len(classes)} different labels in {len(labels)} sequences. "
            "To predict them as numbers, set regression: true"
        )
    headless = table.from_text and not isinstance(table.cells.columns[0], str)
    if headless and counts[labels[0]] == 1:
        raise examples.fault(
            0,
            f"no other row has the label {classes[labels[0]]!r}. If this row is a header, "
            "give the columns by name; if not, move it further down",
        )
    plain = [unicodedata.normalize("NFKC", name).casefold().strip(". ") for name in classes]
    common = {plain[at]: classes[at] for at in np.flatnonzero(counts > 1)}
    if misspelt := [at for at in np.flatnonzero(counts == 1) if plain[at] in common]:
        at = misspelt[0]
        problem = f"no other row has the label {classes[at]!r}; write {common[plain[at]]!r}"
        raise examples.fault(int(np.argmax(labels == at)), problem)
    return classes
