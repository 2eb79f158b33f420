"""The plots that suit a sweep's axes. Reports have them; `views: [plots]` adds them to a run."""

from collections.abc import Iterator

from sweeps.results.loading import Run
from sweeps.results.selection import Selection
from sweeps.views import Item
from sweeps.views.plots import curves, folders, grid, search


def view(run: Run) -> Iterator[Item]:
    return pictures(Selection([run]))


def pictures(chosen: Selection) -> Iterator[Item]:
    searches = [run for run in chosen.runs.values() if run.spec.get("search")]
    grids = [run for run in chosen.runs.values() if run not in searches and len(run.trials)]
    if chosen.several:
        yield from folders.pictures(chosen)
    if searches:
        yield from search.pictures(searches)
    if grids:
        yield from grid.pictures(chosen if len(grids) == len(chosen.runs) else Selection(grids))
    yield from curves.pictures(chosen)
