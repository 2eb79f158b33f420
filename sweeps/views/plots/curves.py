"""Learning curves of a few settings. Only the trials that are drawn are read."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from sweeps.results.loading import Run
from sweeps.results.selection import Selection
from sweeps.results.status import running_rows
from sweeps.results.steps import curve_tables, steps_of
from sweeps.results.summary import group_numbers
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

MAX_REPEATS = 10
MAX_POINTS = 300
MAX_PANELS = 6


def pictures(chosen: Selection) -> Iterator[Picture]:
    """One for each table that holds curves, with all folders in it."""
    tables = {name: list(curve_tables(run, chosen.metrics)) for name, run in chosen.runs.items()}
    if not (runs := {name: run for name, run in chosen.runs.items() if tables[name]}):
        return
    trials, note = _choose(runs)
    # By table and curve: each folder's points, with the setting that they belong to.
    points: dict[str, dict[str, list[pd.DataFrame]]] = defaultdict(lambda: defaultdict(list))
    steps = {}
    for folder, own in trials.groupby("sweep", sort=False):
        run, settings = runs[str(folder)], own.set_index("trial")["setting"]
        for table in tables[str(folder)]:
            steps[table.name] = table.step
            for name, rows in table.series(steps_of(run, table, settings.index, MAX_PANELS)):
                points[table.name][name].append(rows.assign(setting=rows["trial"].map(settings)))
    for name, curves in points.items():
        drawn = {curve: pd.concat(parts) for curve, parts in islice(curves.items(), MAX_PANELS)}
        yield Picture(
            name if name in ("curves", "progress") else f"{name}-curves",
            "Learning curves" if len(points) == 1 else f"Learning curves ({name})",
            partial(_draw, drawn, steps[name], list(trials["setting"].unique()), note),
            (11.4, 4.4 if len(drawn) <= 3 else 7.2),
        )


def _choose(runs: dict[str, Run]) -> tuple[pd.DataFrame, str]:
    """The `sweep`, `trial` and `setting` of each trial to draw, and what that leaves out."""
    most = max(len(COLOURS) // len(runs), 1)
    frames, notes = [], []
    for folder, run in islice(runs.items(), len(COLOURS)):
        rows, note = _of_one_folder(run, most)
        frames.append(rows.assign(sweep=folder))
        notes += [f"{note} of {folder}" if len(runs) > 1 else note] if note else []
    trials = pd.concat(frames, ignore_index=True)
    names = setting_names(trials[["sweep", *trials.columns.drop(["sweep", "trial"])]])
    return trials[["sweep", "trial"]].assign(setting=names), "; ".join(notes)


def _of_one_folder(run: Run, most: int) -> tuple[pd.DataFrame, str]:
    """Some running settings; and a search's winners, or settings from all over the grid."""
    stored, running, kind = run.trials, running_rows(run), "settings"
    if (confirming := stored["phase"] == "confirm").any():
        stored, kind = stored[confirming], "winners"
    elif (ended := stored["status"] != "stopped").any():
        stored = stored[ended]
    settings = group_numbers(stored, run.varying)
    count = settings.max(initial=-1) + 1
    # Even steps could fall in with the period of an axis, and show only one of its values.
    wanted = np.isin(settings, np.random.default_rng(0).permutation(count)[:most])
    stored = stored[wanted].groupby(settings[wanted]).head(MAX_REPEATS)
    names = [name for name in run.manifest.parameters if name in run.varying or name in running]
    rows = pd.concat([running.head(-(-most // 2) if count else None), stored.astype(object)])
    rows = rows.reindex(columns=["trial", *names]).drop_duplicates("trial")
    kept = pd.factorize(pd.Series(setting_names(rows[names]), dtype=str))[0] < most
    if count > most:
        return rows[kept], f"{most} of {count:,} {kind}"
    return rows[kept], "the confirmation trials" if kind == "winners" else ""


def _thinned(curve: pd.Series) -> tuple[pd.Index, pd.Series]:
    kept = curve.iloc[np.linspace(0, len(curve) - 1, min(len(curve), MAX_POINTS)).astype(int)]
    return kept.index, kept


def _draw(
    curves: dict[str, pd.DataFrame], step: str, settings: list[str], note: str, figure: "Figure"
) -> None:
    handles, repeated = {}, False
    for axes, (name, points) in zip(panels(figure, len(curves)), curves.items(), strict=True):
        points = points.assign(value=drawable(points["value"]))
        for setting, colour in zip(settings, COLOURS, strict=False):
            if (own := points[points["setting"] == setting]).empty:
                continue
            runs = own.groupby(["step", "trial"])["value"].mean().unstack("trial")
            repeated |= runs.shape[1] > 1
            for trial in runs if runs.shape[1] > 1 else ():
                axes.plot(*_thinned(runs[trial].dropna()), color=colour, lw=0.6, alpha=0.25)
            runs = runs.interpolate("index", limit_area="inside")
            middle = runs.median(axis=1)[runs.count(axis=1) > runs.shape[1] / 2]
            marker = "o" if len(middle) < 20 else ""
            (handles[label(setting, 110)],) = axes.plot(
                *_thinned(middle), color=colour, lw=1.8, marker=marker, ms=3, zorder=3
            )
        axes.set(xlabel=label(step), ylabel=label(name), yscale=scale_for(points["value"]))
    if len(handles) > 1:
        legend(figure, handles)
    medians = f"Up to {MAX_REPEATS} repeats, and in bold their median as far as most of them go"
    footnote(figure, medians if repeated else "", note)
