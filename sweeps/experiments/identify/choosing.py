"""Which trials of a sweep make up the model that users get. The test has no say."""

import pandas as pd

from sweeps.results.best import best_trials
from sweeps.results.loading import Run

GOALS = {"validation_rmse": "minimize", "train_rmse": "minimize"}
MOST_TRIALS = 20  # more would add time, and hardly any accuracy


def chosen_trials(run: Run) -> pd.DataFrame:
    """The repeats of a search's winner, or of the setting that validates best; the best first.

    Held-out samples are too few to rank the repeats, so their models are averaged. A simulated
    plant draws new records for each repeat, so there it is the best one alone.
    """
    trials = best_trials(run, GOALS)
    if trials.empty or pd.notna(trials["plant"].iloc[0]):
        return trials.head(1)
    for name in (run.spec.get("search") or {}).get("average", {}):
        trials = trials[trials[name].isin(trials[name].head(1))]
    return trials.head(MOST_TRIALS)
