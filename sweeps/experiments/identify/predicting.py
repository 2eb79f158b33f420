"""The model that a sweep has found, and its free run on new inputs."""

from pathlib import Path
from typing import Any

import pandas as pd

import sweeps
from sweeps.errors import SweepError
from sweeps.experiments.identify.model import Model
from sweeps.experiments.reading import listed


def load(results: str | Path, trial: str | None = None) -> Model:
    """One trial's model, or by default the average over the repeats of the best setting.

    That is a search's winner, or the setting of a grid that validates best. `results` may also be
    a `weights.npz`. A trial whose weights were not kept is trained again.
    """
    from sweeps.experiments.identify.choosing import chosen_trials
    from sweeps.results.loading import Run

    if Path(results).is_file():
        return Model.from_bytes(Path(results).read_bytes())
    run = Run(results)
    if run.manifest.experiment != "identify":
        raise SweepError(f"{results} holds trials of {run.manifest.experiment}, not of identify")
    trials = [trial] if trial is not None else list(chosen_trials(run).get("trial", []))
    if not trials:
        raise SweepError(f"{results} has no finished trial of identify")
    files = (sweeps.stored(results, each).file("weights.npz") for each in trials)
    return Model.average([Model.from_bytes(file) for file in files])


def predict(folder: str | Path, data: Any, trial: str | None, **options: Any) -> pd.DataFrame:
    """What `sweeps.predict` calls."""
    model = load(folder, trial)
    names = listed(model.layout.changed(options).output)
    return pd.DataFrame(model.simulate(data, **options), columns=names)
