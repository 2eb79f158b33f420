"""Which networks of a sweep are the best, judged without the test set."""

import pandas as pd

from sweeps.results.best import best_trials
from sweeps.results.loading import Run

# The first of these that the trials have picks the setting, and the rest order its trials.
GOALS = {
    "validation_accuracy": "maximize",
    "validation_rmse": "minimize",
    "validation_mse": "minimize",
    "train_mse": "minimize",
}


def best_networks(run: Run) -> pd.DataFrame:
    """The trials of a search's winner, or of a grid's best setting; the best first."""
    return best_trials(run, GOALS)
