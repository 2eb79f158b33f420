"""Tables with a row for each trial: stored ones, and those that are running."""

import pandas as pd

from sweeps.results.loading import Run
from sweeps.results.selection import Selection
from sweeps.results.status import running_trials
from sweeps.views import Table
from sweeps.views.failures import cause
from sweeps.views.formats import clipped, duration, last_lines, rounded, text

MAX_RUNNING = 20
MAX_RUNNING_METRICS = 6


def trial_table(chosen: Selection, trials: pd.DataFrame, metrics: list[str]) -> Table:
    """With what tells the trials apart, and without what they all share."""
    facts = [name for name in ("phase", "repeat") if chosen.trials[name].nunique() > 1]
    values = trials[list(dict.fromkeys([*facts, "status", *metrics, "seconds"]))]
    settings = rounded(trials[[name for name in chosen.varying if name not in values]])
    frame = pd.concat([trials["trial"], settings, values], axis=1)
    errors = trials["error"].fillna("")
    if (errors != "").any() and "error" not in frame:
        frame["error"] = [clipped(cause(error)[1], 60) for error in errors]
    return Table("Trials", frame)


def running_table(run: Run) -> Table | None:
    """The running trials' latest metrics, or else the last line that they printed."""
    if not (running := running_trials(run.manifest)):
        return None
    shown = running[:MAX_RUNNING]
    settings = pd.DataFrame([trial["setting"] for trial in shown], dtype=object)
    metrics = pd.DataFrame([trial["metrics"] for trial in shown], dtype=object)
    parts = [
        pd.DataFrame([{"trial": trial["trial"], "step": trial["step"] or ""} for trial in shown]),
        metrics.iloc[:, :MAX_RUNNING_METRICS].map(text),
        rounded(settings),
        pd.DataFrame([{"repeat": t["repeat"], "time": duration(t["seconds"])} for t in shown]),
    ]
    if metrics.empty and any(trial["printed"] for trial in shown):
        lines = ["".join(last_lines(trial["printed"], 1, 60)) for trial in shown]
        parts.append(pd.DataFrame({"printed": lines}))
    note = f"And {len(running) - len(shown):,} more." if len(running) > len(shown) else ""
    return Table(f"Running in {run.folder}", pd.concat(parts, axis=1), note)
