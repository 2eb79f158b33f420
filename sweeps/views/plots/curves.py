"""Learning curves, from the trials' own tables. Only the trials that are drawn are read."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa

from sweeps.results.loading import Run
from sweeps.views import Picture
from sweeps.views.plots.axes import (
    COLOURS,
    drawable,
    footnote,
    label,
    legend,
    panels,
    scale_for,
    setting_names,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

STEPS = ("epoch", "step", "iteration")
MAX_REPEATS = 10
MAX_POINTS = 300
MAX_PANELS = 6


def pictures(run: Run) -> Iterator[Picture]:
    """For `curves` and `history`, and for any other table that has an `epoch`."""
    for table in run.tables:
        schema = run.stored.schema(table)
        numbers = [
            f.name for f in schema if pa.types.is_integer(f.type) or pa.types.is_floating(f.type)
        ]
        named = table in ("curves", "history") or "epoch" in numbers
        if table in ("trials", "candidates") or not named or len(numbers) < 2:
            continue
        step = next((name for name in STEPS if name in numbers), numbers[0])
        texts = [f.name for f in schema if pa.types.is_string(f.type) and f.name != "trial"]
        chosen, note = _choose(run)
        if chosen.empty:
            continue
        values = [name for name in numbers if name != step][:MAX_PANELS]
        rows = run.load(
            table, ["trial", step, *texts, *values], [("trial", "in", list(chosen.index))]
        )
        # A long table, such as (epoch, split, loss), has several curves for a trial.
        keys = texts if rows.duplicated(["trial", step]).any() else []
        parts = list(rows.groupby(keys, dropna=False))[:MAX_PANELS] if keys else [((), rows)]
        curves = {
            " ".join(map(str, [*key, name])): _by_trial(part, step, name)
            for name in values
            for key, part in parts
        }
        if drawn := dict([item for item in curves.items() if not item[1].empty][:MAX_PANELS]):
            size = (11.4, 4.4 if len(drawn) <= 3 else 7.2)
            yield Picture(
                table if table == "curves" else f"{table}-curves",
                "Learning curves" + f" ({table})" * (table != "curves"),
                partial(_draw, drawn, chosen, note),
                size,
            )


def _choose(run: Run) -> tuple[pd.Series, str]:
    """The name of the setting, by trial: a search's winners, or settings from all over the grid."""
    trials = run.trials[run.trials["status"].isin(["ok", "diverged"])]
    kind = "settings"
    if (confirming := trials["phase"] == "confirm").any():
        trials, kind = trials[confirming], "winners"
    settings = trials.groupby(run.varying or np.zeros(len(trials)), dropna=False).ngroup()
    count = settings.nunique()
    # Even steps could fall in with the period of an axis, and show only one of its values.
    wanted = np.random.default_rng(0).permutation(count)[: len(COLOURS)]
    trials = trials[settings.isin(wanted)].groupby(settings).head(MAX_REPEATS)
    names = pd.Series(setting_names(trials[run.varying]), trials["trial"], dtype=str)
    return names, f"{len(wanted)} of {count:,} {kind}" if count > len(wanted) else ""


def _by_trial(rows: pd.DataFrame, step: str, name: str) -> pd.Series:
    """Finite values by trial and step."""
    finite = drawable(rows[[step, name]]).dropna().join(rows["trial"])
    return finite.groupby(["trial", step])[name].mean()


def _thinned(curve: pd.Series) -> tuple[pd.Index, pd.Series]:
    kept = curve.iloc[np.linspace(0, len(curve) - 1, min(len(curve), MAX_POINTS)).astype(int)]
    return kept.index, kept


def _draw(curves: dict[str, pd.Series], chosen: pd.Series, note: str, figure: "Figure") -> None:
    handles, colours = {}, dict(zip(chosen.unique(), COLOURS, strict=False))
    for axes, (name, values) in zip(panels(figure, len(curves)), curves.items(), strict=True):
        settings = chosen[values.index.get_level_values("trial")].to_numpy()
        for setting, colour in colours.items():
            if (runs := values[settings == setting].unstack("trial").sort_index()).empty:
                continue
            for trial in runs:
                axes.plot(*_thinned(runs[trial].dropna()), color=colour, lw=0.6, alpha=0.25)
            runs = runs.interpolate("index", limit_area="inside")
            middle = runs.median(axis=1)[runs.count(axis=1) > runs.shape[1] / 2]
            marker = "o" if len(middle) < 20 else ""
            (line,) = axes.plot(
                *_thinned(middle), color=colour, lw=1.8, marker=marker, ms=3, zorder=3
            )
            handles[label(setting, 110)] = line
        axes.set(xlabel=label(values.index.names[1]), ylabel=label(name), yscale=scale_for(values))
    if len(handles) > 1:
        legend(figure, handles)
    medians = f"Up to {MAX_REPEATS} repeats, and in bold their median while most are still running"
    footnote(figure, medians, note)
