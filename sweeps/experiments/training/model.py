"""One network, with all that it needs to turn raw sequences into labels or numbers."""

import io
import json
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rnn_kernels import cells, smrnn, training
from sweeps.experiments.training.preprocessing import Preprocessing
from sweeps.experiments.training.stacking import Integers, Stacking
from sweeps.protocol import StoredTrial

Weights = dict[str, NDArray[Any]]


class Part(NamedTuple):
    """Sequences end to end, as indices of symbols or as frames, with a class or a number each."""

    values: NDArray[Any]
    lengths: Integers
    labels: NDArray[Any]


def cell_named(text: str) -> cells.Cell:
    """A standard cell by its name, or any cell from its equations as JSON."""
    return cells.STANDARD.get(text) or cells.Cell.from_json(text)


@dataclass(frozen=True)
class Model:
    """A network and the coding of its inputs and outputs.

    It is kept as two files: the arrays in weights.npz, and the other fields in network.json.
    """

    weights: Weights = field(repr=False)
    segment: int
    classes: list[str]  # none for numeric targets
    alphabet: list[str] = field(default_factory=list)  # for symbols
    mean: list[float] = field(default_factory=list)  # for frames: of each training channel
    deviation: list[float] = field(default_factory=list)
    layout: dict[str, Any] = field(default_factory=dict)  # how the training table was read
    length: int = 0  # of its sequences, if they all have one
    cell: str = "smrnn"  # or whatever `cell_named` takes
    readout: str = "last"
    loss: str = "squared"  # or "cross_entropy", or "regression" for numeric targets
    stack: int = 1
    preprocessing: Preprocessing | None = field(default=None, repr=False)
    target_mean: float = 0.0  # for numeric targets
    target_deviation: float = 1.0

    @classmethod
    def of(cls, stored: StoredTrial) -> Self:
        with np.load(io.BytesIO(stored.file("weights.npz")), allow_pickle=False) as arrays:
            weights, about = dict(arrays), json.loads(stored.file("network.json"))
        if lists := about.get("preprocessing"):
            about["preprocessing"] = Preprocessing(**{k: np.array(v) for k, v in lists.items()})
        return cls(weights, **about)

    def files(self) -> dict[str, bytes]:
        arrays = io.BytesIO()
        np.savez(arrays, allow_pickle=False, **self.weights)
        about = {entry.name: getattr(self, entry.name) for entry in fields(self)[1:]}
        if self.preprocessing:
            about["preprocessing"] = {k: v.tolist() for k, v in vars(self.preprocessing).items()}
        return {"weights.npz": arrays.getvalue(), "network.json": json.dumps(about).encode()}

    @property
    def input_size(self) -> int:
        channels = self.preprocessing.mean if self.preprocessing else self.mean
        return (len(self.alphabet) or len(channels)) * self.stack

    @property
    def output_size(self) -> int:
        """With the squared loss two classes share one output, as in the paper."""
        shared = len(self.classes) == 2 and self.loss == "squared"
        return 1 if shared or not self.classes else len(self.classes)

    def network(self, algorithm: str | smrnn.Departures = "ebptt") -> training.Network:
        if self.cell == "smrnn":
            return smrnn.Network(algorithm, self.readout)
        return cells.Network(cell_named(self.cell), self.readout)

    def encode(self, values: NDArray[Any], lengths: Integers) -> NDArray[Any]:
        """Frames standardised; symbols as they are, or one-hot if they are to be stacked."""
        if not self.alphabet:
            frames = (values - self.mean) / self.deviation
            return self.preprocessing.widen(frames, lengths) if self.preprocessing else frames
        if self.stack == 1:
            return values
        return (values[:, None] == np.arange(len(self.alphabet))).astype(np.float32)

    def whiten(self, steps: NDArray[Any]) -> NDArray[Any]:
        return self.preprocessing.whiten(steps) if self.preprocessing else steps

    def pack(self, values: NDArray[Any], lengths: Integers) -> training.Sequences:
        """Raw sequences as the network reads them."""
        steps = self.encode(values, lengths)
        if self.stack > 1:
            stacking = Stacking(lengths, self.stack)
            steps, lengths = stacking.apply(steps), stacking.steps
        if steps.ndim > 1:
            steps = self.whiten(steps).astype(next(iter(self.weights.values())).dtype, copy=False)
        segment = self.segment if self.cell == "smrnn" else None
        return training.Sequences.pack(steps, lengths, segment=segment)

    def targets(self, labels: NDArray[Any]) -> NDArray[Any]:
        """What the outputs should be, as [sequence][output]."""
        if not self.classes:
            return (labels[:, None] - self.target_mean) / self.target_deviation
        classes = np.arange(self.output_size) if self.output_size > 1 else 1
        return (labels[:, None] == classes).astype(float)

    def outputs(self, sequences: training.Sequences) -> NDArray[Any]:
        return training.predict(self.network(), self.weights, sequences, self.loss)

    def scores(self, sequences: training.Sequences) -> NDArray[Any]:
        """[sequence][class], highest for the label. For numeric targets, [sequence] predictions."""
        outputs = self.outputs(sequences)
        if not self.classes:
            return outputs[:, 0].astype(float) * self.target_deviation + self.target_mean
        return outputs if outputs.shape[1] > 1 else np.hstack([1 - outputs, outputs])
