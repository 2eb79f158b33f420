"""The learning curves of all of a search's candidates, and where each was stopped."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sweeps.results.status import running_trials
from sweeps.results.steps import curve_tables, steps_of, thinned
from sweeps.views import Picture
from sweeps.views.plots.axes import (
    COLOURS,
    FAILED,
    drawable,
    footnote,
    label,
    legend,
    panels,
    scale_for,
)
from sweeps.views.plots.studies import Studies, Study

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_TRIALS = 2000  # of a study
MAX_POINTS = 100
STYLES = {  # by how a trial ended: its colour, and the mark at its end
    "stopped": ("#8a949e", "o"),
    "failed": (FAILED, "x"),
    "ran to its end": (COLOURS[0], ""),
    "running": (COLOURS[4], ">"),
    "winner": ("black", ""),
}


def pictures(studies: Studies) -> Iterator[Picture]:
    curves = [(study, *found) for study in studies.shown if (found := _curves(study, studies))]
    if curves:
        size = (11.4, 4.4 if len(curves) <= 3 else 3.3 * -(-len(curves) // 3) + 0.6)
        draw = partial(_draw, curves, len(studies.shown) > 1)
        yield Picture("candidates", "The curves of all candidates", draw, size)


def _curves(study: Study, studies: Studies) -> tuple[str, str, pd.DataFrame] | None:
    """The names of the curve and of its steps; and its points, each with its trial's `ending`.

    It is the objective's, or if that is not logged, the first.
    """
    goals = [name for name in studies.goals if study.scores[name].notna().any()]
    endings = _endings(study)
    for table in curve_tables(study.run, goals or list(studies.goals)):
        for name, points in table.series(steps_of(study.run, table, endings.index, 1)):
            points = thinned(points, "trial", MAX_POINTS)
            ending, value = points["trial"].map(endings), drawable(points["value"])
            sound = value[ending != "failed"]
            if (
                span := sound.max() - sound.min()
            ) > 0:  # one that blew up must not flatten the rest
                value = value.clip(sound.min() - span, sound.max() + span)
            return name, table.step, points.assign(ending=ending, value=value)
    return None


def _endings(study: Study) -> pd.Series:
    """A key of STYLES, by trial. Of too many, every candidate's first trial goes before seconds."""
    run = study.run
    rows = study.rows.explode("trials").dropna(subset="trials")
    status = rows["trials"].map(run.trials.set_index("trial")["status"])
    endings = status.map({"ok": "ran to its end", "stopped": "stopped"}).fillna("failed")
    winners = [w["number"] for w in run.manifest.winners if w["study"] in set(rows["study"])]
    endings = endings.mask(rows["number"].isin(winners) & (status == "ok"), "winner")
    endings = endings.mask(status.isna(), "stopped")  # by an interruption
    running = rows["trials"].isin([trial["trial"] for trial in running_trials(run.manifest)])
    endings = endings.mask(running, "running").set_axis(rows["trials"])
    turn = np.where(endings == "winner", -1, rows.groupby("number").cumcount())
    endings = endings.iloc[np.lexsort([rows["trials"].to_numpy(str), turn])]
    return endings[~endings.index.duplicated()].head(MAX_TRIALS)


def _draw(
    curves: list[tuple[Study, str, str, pd.DataFrame]], named: bool, figure: "Figure"
) -> None:
    alike = len({name for _, name, _, _ in curves}) == 1
    every, handles = panels(figure, len(curves), sharey=alike), {}
    for axes, (study, name, step, points) in zip(every, curves, strict=True):
        for ending in STYLES:
            if len(own := points[points["ending"] == ending]):
                handles[ending] = _lines(axes, own, ending)
        values = pd.concat(each["value"] for *_, each in curves) if alike else points["value"]
        axes.set(xlabel=label(step), ylabel=label(name), yscale=scale_for(values))
        axes.set_title(study.name if named else "", fontsize=10)
        axes.autoscale_view()
    legend(figure, {ending: handles[ending] for ending in STYLES if ending in handles})
    full = any(study.rows["trials"].map(len).sum() > MAX_TRIALS for study, *_ in curves)
    footnote(
        figure,
        "A line for each trial",
        f"at most {MAX_TRIALS:,} of a study" if full else "",
        "a failed one is cut off if it is far from the rest" if "failed" in handles else "",
    )


def _lines(axes: "Axes", points: pd.DataFrame, ending: str) -> Any:
    """Returns what stands for them in the legend."""
    from matplotlib.collections import LineCollection
    from matplotlib.lines import Line2D

    colour, marker = STYLES[ending]
    pairs = points[["step", "value"]].to_numpy(float)
    lines = [pairs[at] for at in points.groupby("trial").indices.values()]
    width, alpha = (2, 1) if ending == "winner" else (0.9, 0.7 if len(lines) < 200 else 0.3)
    axes.add_collection(LineCollection(lines, color=colour, lw=width, alpha=alpha))
    ends = np.array([line[-1] for line in lines])
    axes.plot(*ends.T, ls="", marker=marker, color=colour, ms=4, label=ending)
    return Line2D([], [], color=colour, lw=width, marker=marker, ms=4)
