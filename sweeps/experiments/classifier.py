"""A trained SMRNN with all that it needs to label new sequences."""

import io
import json
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from rnn_kernels import smrnn
from sweeps.experiments.training import Weights, decide
from sweeps.protocol import Data, StoredTrial
from sweeps.values import digest

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Classifier:
    """Kept as two files: the arrays in weights.npz, and the other fields in network.json."""

    weights: Weights = field(repr=False)
    segment: int
    classes: list[str]
    alphabet: list[str] = field(default_factory=list)  # for symbols
    mean: list[float] = field(default_factory=list)  # for frames: of each training channel
    deviation: list[float] = field(default_factory=list)
    layout: dict[str, Any] = field(default_factory=dict)  # the training table's columns

    @classmethod
    def load(cls, results: str | Path, trial: str | None = None) -> Self:
        """A trial of `classify` or `latching`; by default the best, judged without the test set.

        That is a search's winner, or else the best network of the setting that validates best.
        A trial whose weights were not kept is trained again.
        """
        import sweeps

        return cls.of(sweeps.stored(results, trial or _best_trial(results)))

    @classmethod
    def of(cls, stored: StoredTrial) -> Self:
        if stored.experiment not in ("classify", "latching"):
            raise ValueError(f"trial {stored.trial} is of {stored.experiment}, not a classifier")
        with np.load(io.BytesIO(stored.file("weights.npz")), allow_pickle=False) as arrays:
            return cls(dict(arrays), **json.loads(stored.file("network.json")))

    def files(self) -> dict[str, bytes]:
        arrays = io.BytesIO()
        np.savez(arrays, allow_pickle=False, **self.weights)
        about = {entry.name: getattr(self, entry.name) for entry in fields(self)[1:]}
        return {"weights.npz": arrays.getvalue(), "network.json": json.dumps(about).encode()}

    def predict(self, data: Any, **columns: Any) -> "pd.DataFrame":
        """A row for each sequence: its `label`, and the network's `score_<class>` for each class.

        `data` is a path, a DataFrame, or a list or array of sequences. A table is read as the
        training table was, unless `sequence`, `label` or `record` is given. The index is the row
        where the sequence starts.
        """
        import pandas as pd

        from sweeps.experiments.classify import sequences

        if isinstance(data, str | Path):
            content = Path(data).expanduser().read_bytes()
            data = Data(digest(content), str(data), content)
        else:
            data = Data("", "the data", data)
        layout = sequences.Layout(**self.layout | columns)
        examples = sequences.read(data, layout, labelled=False)
        values = self.scale(examples.recoded(self.alphabet, len(self.mean)))
        packed = smrnn.Sequences.pack(values, examples.lengths, segment=self.segment)
        outputs = smrnn.predict(self.weights, packed)
        if np.isnan(outputs).any():
            raise ValueError("the network's outputs are not numbers: its training diverged")
        scores = outputs if outputs.shape[1] > 1 else np.hstack([1 - outputs, outputs])
        frame = pd.DataFrame(
            scores,
            examples.table.cells.index.rename("row"),
            [f"score_{name}" for name in self.classes],
        )
        frame.insert(0, "label", np.array(self.classes)[decide(outputs)])
        return frame

    def scaled_to(self, values: NDArray[Any]) -> Self:
        """With the scaling that gives each channel of these frames mean 0 and deviation 1."""
        if self.alphabet:
            return self
        deviation = np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), 1)
        return replace(self, mean=values.mean(axis=0).tolist(), deviation=deviation.tolist())

    def scale(self, values: NDArray[Any]) -> NDArray[Any]:
        return values if self.alphabet else (values - self.mean) / self.deviation


def predict(folder: str | Path, data: Any, trial: str | None, **columns: Any) -> "pd.DataFrame":
    return Classifier.load(folder, trial).predict(data, **columns).reset_index()


def _best_trial(results: str | Path) -> str:
    import sweeps
    from sweeps.results.loading import Run

    run = Run(results)
    if run.spec.get("search"):
        winners = sweeps.best(results)
        if winners.empty:
            raise ValueError(
                f"the search in {results} has no winner yet; finish it, or name a trial"
            )
        chosen = winners.trial
        trials = run.trials[run.trials.trial.isin(chosen)]
        if len(trials) == 1:
            return str(chosen.iloc[0])
    else:
        trials = run.trials
    if "validation_accuracy" not in trials or not (trials.status == "ok").any():
        raise ValueError(f"{results} holds no trained classifier")
    trials = trials.assign(score=trials.validation_accuracy.astype(float).fillna(0), setting=0)
    settings = trials.groupby(["setting", *run.varying], dropna=False).score.transform("mean")
    ranked = trials.assign(setting=settings)[trials.status == "ok"]
    order = {"setting": False, "score": False, "train_mse": True, "trial": True}
    return str(ranked.sort_values(list(order), ascending=list(order.values())).trial.iloc[0])
