"""The studies of one or more searches, as the plots need them."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, cycle
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from sweeps.results.best import objectives, score_columns
from sweeps.results.loading import Run
from sweeps.views.plots.axes import COLOURS, Axis, drawable, footnote, label, legend, setting_names

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Study(NamedTuple):
    """Its frames have a row for each candidate, in order."""

    run: Run
    name: str  # by its folder and its grid point, as far as those differ
    colour: str
    rows: pd.DataFrame  # of the `candidates` table
    scores: pd.DataFrame  # a column for each objective
    parameters: pd.DataFrame  # those that are searched

    def having(self, *states: str) -> pd.Series:
        return self.rows["state"].isin(states)


class Studies:
    """As many as there are colours. No two candidates have the same index in the frames."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self.goals = {name: way for run in runs for name, way in objectives(run).items()}
        by_run = {run: list(_candidates(run)) for run in runs}
        self.total = sum(map(len, by_run.values()))
        most = max(len(COLOURS) // len(runs), 1)
        chosen = [(run, rows) for run, own in by_run.items() for rows in own[:most]]
        ends = accumulate(len(rows) for _, rows in chosen)
        self.shown = [
            self._study(run, rows.set_axis(range(end - len(rows), end)), colour)
            for (run, rows), end, colour in zip(chosen, ends, cycle(COLOURS), strict=False)
        ]
        if self.shown:
            self._split_parameters()

    def is_log(self, name: str) -> bool:
        """As the space says; or if it does not say, as the values are spread."""
        spaces = [study.run.spec["search"].get("space") for study in self.shown]
        ranges = [each for space in spaces for each in _ranges(space, name)]
        axis = Axis.of(self.space[name].dropna())
        if not (axis.measured and len(axis) and axis.numbers[0] > 0):
            return False
        return any(each.get("log") for each in ranges) if ranges else axis.log

    def finish(self, figure: "Figure", *notes: str) -> None:
        """Add the legend of colours, and the footnote."""
        from matplotlib.patches import Patch

        if len(self.shown) > 1:
            legend(figure, {study.name: Patch(color=study.colour) for study in self.shown})
        footnote(figure, *notes)

    def _study(self, run: Run, rows: pd.DataFrame, colour: str) -> Study:
        scores = rows.reindex(columns=score_columns(run)).set_axis(list(objectives(run)), axis=1)
        scores = scores.apply(drawable).reindex(columns=list(self.goals))
        # A parameter whose name the table itself needs has a prefix there.
        names = {
            n: f"parameter_{n}" if f"parameter_{n}" in rows else n for n in run.manifest.parameters
        }
        parameters = {name: rows[column] for name, column in names.items() if column in rows}
        return Study(run, "", colour, rows, scores, pd.DataFrame(parameters, rows.index))

    def _split_parameters(self) -> None:
        """Those that vary within a study make up the `space`, and the others name the studies."""
        every = [study.parameters for study in self.shown]
        searched = [n for each in every for n in each if each[n].nunique(dropna=False) > 1]
        searched = list(dict.fromkeys(searched))
        self.space = pd.concat(each.filter(searched) for each in every)
        points = pd.concat(each.head(1).astype(object) for each in every).drop(columns=searched)
        points.insert(0, "sweep", [str(study.run.folder) for study in self.shown])
        self.shown = [
            study._replace(name=label(name, 70), parameters=study.parameters.filter(searched))
            for study, name in zip(self.shown, setting_names(points), strict=True)
        ]


def _candidates(run: Run) -> Iterator[pd.DataFrame]:
    """Those of each study."""
    if len(rows := run.load("candidates")):
        groups = dict(list(rows[rows["state"] != "dropped"].groupby("study")))
        yield from (groups[name] for name in run.manifest.studies if name in groups)


def _ranges(space: Any, name: str) -> Iterator[dict[str, Any]]:
    """The ranges that a space gives for a parameter, in whichever of its cases."""
    if isinstance(space, dict) and isinstance(space.get(name), dict):
        yield space[name]
    for part in space.values() if isinstance(space, dict) else space or ():
        if isinstance(part, dict | list):
            yield from _ranges(part, name)
