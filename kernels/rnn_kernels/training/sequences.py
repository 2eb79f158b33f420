"""A set of sequences, packed end to end for the kernels."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Sequences:
    """Sequences of symbols or frames, of any lengths. Build them with `Sequences.pack`."""

    values: np.ndarray  # int32 symbols [time], or frames [time][feature]
    starts: np.ndarray  # where each segment starts in `values`, and where the last one ends
    first: np.ndarray  # each sequence's first segment in `starts`, and the number of segments
    inputs: int  # the largest symbol plus one, or the features of a frame
    longest_segment: int
    longest_sequence: int
    most_segments: int

    def __len__(self) -> int:
        return len(self.first) - 1

    @property
    def symbolic(self) -> bool:
        return self.values.ndim == 1

    @classmethod
    def pack(
        cls,
        values: Any,
        lengths: Any = None,
        *,
        segment: int | None = None,
        boundaries: Iterable[Any] | None = None,
    ) -> "Sequences":
        """Each of `values` is a sequence: integer symbols, or frames as [time][feature].

        With `lengths`, `values` holds the sequences already joined. For the SMRNN give `segment`,
        a fixed length, or `boundaries`: for each sequence, the positions at which its segments
        end. The end of a sequence always ends a segment. Cells take no notice of segments.
        """
        values, lengths = _joined(values, lengths)
        ends = np.cumsum(lengths)
        if segment is not None and boundaries is not None:
            raise ValueError("give either segment or boundaries, not both")
        if boundaries is None:
            counts, starts = _every(ends[-1] if segment is None else segment, lengths, ends)
        else:
            counts, starts = _at(list(boundaries), lengths, ends)
        starts = np.concatenate([starts, ends[-1:]])
        first = np.concatenate([[0], np.cumsum(counts)])
        longest = int((starts[1:] - starts[:-1]).max())
        values, inputs = _symbols(values, longest) if values.ndim == 1 else _frames(values)
        return cls(values, starts, first, inputs, longest, int(lengths.max()), int(counts.max()))


def _joined(values: Any, lengths: Any) -> tuple[np.ndarray, np.ndarray]:
    if lengths is not None:
        values, lengths = np.asarray(values), np.asarray(lengths)
    elif isinstance(values, np.ndarray) and values.ndim > 1:
        lengths = np.full(len(values), values.shape[1])
        values = values.reshape(len(values) * values.shape[1], *values.shape[2:])
    else:
        parts = [np.asarray(part) for part in values]
        if any(part.ndim == 0 or part.shape[1:] != parts[0].shape[1:] for part in parts):
            raise ValueError("sequences must be all symbols, or all frames of one width")
        lengths = np.array([len(part) for part in parts])
        values = np.concatenate(parts or [np.empty(0)])
    if not lengths.size:
        raise ValueError("there are no sequences")
    if lengths.ndim != 1 or lengths.dtype.kind not in "iu":
        raise ValueError("lengths must be a list of integers")
    if lengths.min() < 1:
        raise ValueError(f"sequence {lengths.argmin()} is empty")
    if values.ndim not in (1, 2) or values.dtype.kind not in ("iu" if values.ndim == 1 else "biuf"):
        raise ValueError(
            "a sequence must be integer symbols [time] or numbers [time][feature], "
            f"not {values.ndim}-dimensional {values.dtype}"
        )
    if lengths.sum() != len(values):
        raise ValueError(f"lengths add up to {lengths.sum()}, but there are {len(values)} values")
    return values, lengths.astype(np.int64)


def _every(segment: Any, lengths: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if not isinstance(segment, int | np.integer) or segment < 1:
        raise ValueError(f"segment is {segment!r}; it must be an integer of at least 1")
    segment = min(int(segment), int(ends[-1]))
    counts = (lengths + (segment - 1)) // segment
    shifts = np.repeat(ends - lengths - segment * (np.cumsum(counts) - counts), counts)
    return counts, shifts + segment * np.arange(len(shifts))


def _at(boundaries: list, lengths: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if len(boundaries) != len(lengths):
        raise ValueError(f"{len(boundaries)} lists of boundaries for {len(lengths)} sequences")
    starts = []
    for n, (cuts, length, end) in enumerate(zip(boundaries, lengths, ends, strict=True)):
        cuts = np.asarray(cuts)
        whole = cuts.ndim == 1 and (cuts.dtype.kind in "iu" or not cuts.size)
        heads = np.concatenate([[0], cuts.astype(np.int64)]) if whole else None
        if heads is None or (heads[1:] <= heads[:-1]).any() or heads[-1] > length:
            raise ValueError(
                f"boundaries of sequence {n} are {cuts}; "
                f"they must be rising integers from 1 to its length, {length}"
            )
        starts.append(end - length + heads[heads < length])
    return np.array([len(heads) for heads in starts]), np.concatenate(starts)


def _symbols(values: np.ndarray, longest_segment: int) -> tuple[np.ndarray, int]:
    low, high = int(values.min()), int(values.max())
    if low < 0 or high >= 2**31:
        raise ValueError(f"symbol {low if low < 0 else high} is not an index from 0 to 2**31 - 1")
    # Segments step together, so a short one reads on past its end.
    padded = np.zeros(len(values) + longest_segment, np.int32)
    padded[: len(values)] = values
    return padded, high + 1


def _frames(values: np.ndarray) -> tuple[np.ndarray, int]:
    if not np.isfinite(values).all():
        raise ValueError("frames must be finite, but these hold NaN or infinity")
    return np.array(values, order="C"), values.shape[1]
