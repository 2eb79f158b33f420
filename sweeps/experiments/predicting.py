"""`predict`: use a sweep's best network on new data."""

from pathlib import Path
from typing import Any

import pandas as pd

from sweeps.errors import SpecError
from sweeps.experiments import identify
from sweeps.experiments.classifier import Classifier
from sweeps.experiments.identify_data import listed
from sweeps.folder import Folder


def predict(folder: str | Path, data: Any, trial: str | None = None) -> pd.DataFrame:
    """Labels from a `classify` or `latching` network, or the free run of an `identify` model.

    data: a file or a DataFrame laid out like the training data, or arrays.
    trial: by default the best, judged without the test set.
    """
    experiment = Folder(folder).manifest.experiment
    try:
        if experiment in ("classify", "latching"):
            return Classifier.load(folder, trial).predict(data).reset_index()
        if experiment == "identify":
            model = identify.load(folder, trial)
            return pd.DataFrame(model.simulate(data), columns=listed(model.output))
    except (OSError, ValueError) as error:
        raise SpecError(str(error)) from None
    raise SpecError(f"{folder} holds trials of {experiment}, which trains no network")
