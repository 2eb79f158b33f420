"""Trained networks, ready to label new sequences."""

import sys
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

import sweeps
from sweeps import catalog
from sweeps.errors import suggestion
from sweeps.experiments import reading
from sweeps.experiments.classify import sequences
from sweeps.experiments.classify.examples import GAP_RULE, Examples
from sweeps.experiments.classify.sequences import Layout
from sweeps.experiments.training.choosing import best_networks
from sweeps.experiments.training.model import Model
from sweeps.results.loading import Run

MOST_NETWORKS = 20  # more would add time, and hardly any accuracy


@dataclass(frozen=True)
class Classifier:
    """One or more networks that were trained on the same data. It averages their scores."""

    models: list[Model]

    @classmethod
    def load(cls, results: str | Path, trial: str | None = None) -> Self:
        """One trial's network, or by default those of the best setting.

        That setting is a search's winner, or the one of a grid that validates best. A task draws
        new data for each repeat, so there it is the best single network. A trial whose weights
        were not kept is trained again.
        """
        run = Run(results)
        if catalog.PREDICTORS.get(run.manifest.experiment) != f"{__name__}:predict":
            raise ValueError(f"{results} holds {run.manifest.experiment}, not a classifier")
        chosen = [trial] if trial else _best(run)
        return cls([Model.of(sweeps.stored(results, each)) for each in chosen])

    def predict(self, data: Any, **options: Any) -> pd.DataFrame:
        """A row for each sequence: its `label` and `score_<class>`, or a numeric `prediction`.

        data: a path, a DataFrame, or a list or array of sequences.
        options: `sequence`, `label`, `record`, `channels`, `separator`, `decimal`, `header`,
            `encoding` and `sheet`, where a table differs from the training table.

        The index is the row where the sequence starts.
        """
        first, known = self.models[0], [field.name for field in fields(Layout)]
        if unknown := sorted(options.keys() - known):
            raise ValueError(
                f"a classifier has no option {unknown[0]!r}; {suggestion(unknown[0], known)}"
            )
        layout = replace(Layout(**first.layout), **options)
        data = reading.as_data(data, "the data")
        examples = sequences.read(data, layout, False)
        if "label" not in options and _lacks_labels(examples, layout, first.length):
            examples = sequences.read(data, replace(layout, label=Layout.label), False)
        if examples.filled:
            print(f"Filled {examples.filled:,} missing values {GAP_RULE}.", file=sys.stderr)
        values = examples.recoded(first.alphabet, len(first.mean))
        each = [model.scores(model.pack(values, examples.lengths)) for model in self.models]
        scores, rows = np.mean(each, axis=0), examples.table.cells.index.rename("row")
        if np.isnan(scores).any():
            raise ValueError("the network's outputs are not numbers: its training diverged")
        if not first.classes:
            return pd.DataFrame({"prediction": scores}, rows)
        frame = pd.DataFrame(scores, rows, [f"score_{name}" for name in first.classes])
        frame.insert(0, "label", np.array(first.classes)[scores.argmax(axis=1)])
        return frame


def _lacks_labels(examples: Examples, layout: Layout, length: int) -> bool:
    """Whether the column that was left out, for being in the label's place, is in fact a step."""
    all_other_columns = layout.sequence is None and layout.record is None
    one_short = bool((examples.lengths == length - 1).all())
    return all_other_columns and isinstance(layout.label, int) and one_short


def _best(run: Run) -> list[str]:
    trials = best_networks(run)
    if trials.empty:
        raise ValueError(f"{run.folder} holds no trained classifier yet")
    # Revision 1 predicted with one network, and its folders give the answers that they gave.
    averages = run.manifest.experiment == "classify" and trials["revision"].iloc[0] != "1"
    return trials["trial"].head(MOST_NETWORKS if averages else 1).tolist()


def predict(folder: str | Path, data: Any, trial: str | None, **options: Any) -> pd.DataFrame:
    """What `sweeps.predict` calls."""
    return Classifier.load(folder, trial).predict(data, **options).reset_index()
