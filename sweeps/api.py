"""The public functions that choose among the built-in experiments."""

from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import pandas as pd

from sweeps import catalog
from sweeps.errors import SpecError
from sweeps.storage.folder import Folder


def predict(
    folder: str | Path, data: Any, trial: str | None = None, **options: Any
) -> pd.DataFrame:
    """Labels from a `classify` or `latching` network, or the free run of an `identify` model.

    data: a file or a DataFrame laid out like the training data, or arrays.
    trial: by default the best, judged without the test set.
    options: how to read `data`, where it differs from the training data; see the experiment's page.
    """
    experiment = Folder(folder).manifest.experiment
    if experiment not in catalog.PREDICTORS:
        raise SpecError(f"{folder} holds trials of {experiment}, which trains no network")
    try:
        return resolve_name(catalog.PREDICTORS[experiment])(folder, data, trial, **options)
    except (OSError, ValueError) as error:
        raise SpecError(str(error)) from None
