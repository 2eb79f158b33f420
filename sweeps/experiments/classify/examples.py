"""Sequences as they were read, whatever the file's layout, and the rule for gaps in them."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sweeps.experiments.reading import Table
from sweeps.experiments.training.stacking import Integers

GAP_RULE = "by a straight line between their neighbours, or by the nearest value at an end"


class Examples(NamedTuple):
    """A file's sequences, end to end."""

    table: Table  # a row for each sequence, with its label first if it has one
    values: NDArray[Any]  # indices into `alphabet`, or frames as [time][channel]
    lengths: Integers
    alphabet: tuple[str, ...] = ()
    filled: int = 0  # how many of the values were missing
    numeric_labels: bool = False  # its labels are quantities, not classes

    def fault(self, index: int, problem: str) -> ValueError:
        return self.table.fault(self.table.cells.index[index], None, problem)

    def owner(self, step: int) -> int:
        """The sequence that holds `values[step]`."""
        return int(np.searchsorted(np.cumsum(self.lengths), step, side="right"))

    def recoded(self, alphabet: list[str], channels: int) -> NDArray[Any]:
        """The values, for a network trained on this alphabet or else on this many channels."""
        trained = "symbols" if alphabet else f"frames of {channels}"
        given = "symbols" if self.alphabet else f"frames of {self.values.shape[1]}"
        if given != trained:
            raise ValueError(f"{self.table.source} holds {given}, and the training data {trained}")
        if not alphabet:
            return self.values
        codes = pd.Index(alphabet).get_indexer(self.alphabet)[self.values]
        if codes.min() < 0:
            step = int(codes.argmin())
            symbol = self.alphabet[self.values[step]]
            raise self.fault(
                self.owner(step),
                f"the symbol {symbol!r} is not in the training data, which has "
                + " ".join(alphabet)[:200],
            )
        return codes


def of_tokens(table: Table, tokens: Any, lengths: Integers) -> Examples:
    codes, alphabet = pd.factorize(tokens, sort=True)
    return Examples(table, codes, lengths, tuple(map(str, alphabet)))


def of_frames(
    table: Table, frames: NDArray[Any], lengths: Integers, *, padded: bool = True
) -> Examples:
    """With each NaN filled by `GAP_RULE`. If `padded`, a sequence ends at its last known frame."""
    examples = Examples(table, frames, lengths)
    if np.isfinite(frames).all():
        return examples
    if np.isinf(frames).any():
        step = int(np.isinf(frames).any(axis=1).argmax())
        raise examples.fault(examples.owner(step), "a value is not finite")
    pieces, filled = np.split(frames.copy(), np.cumsum(lengths)[:-1]), 0
    for index, piece in enumerate(pieces):
        missing = np.isnan(piece)
        if missing.all(axis=0).any():
            raise examples.fault(index, "every value of a channel is missing; delete the sequence")
        end = np.flatnonzero(~missing.all(axis=1))[-1] + 1 if padded else len(piece)
        pieces[index] = piece[:end]
        for channel, gaps in zip(piece[:end].T, missing[:end].T, strict=True):
            channel[gaps] = np.interp(np.flatnonzero(gaps), np.flatnonzero(~gaps), channel[~gaps])
            filled += int(gaps.sum())
    lengths = np.array([len(piece) for piece in pieces])
    return Examples(table, np.concatenate(pieces), lengths, filled=filled)
