"""The plots that suit a sweep's axes. Reports have them; `views: [plots]` adds them to a run."""

from collections.abc import Iterator

from sweeps.results.loading import Run
from sweeps.views import Item
from sweeps.views.plots import curves as plots_curves
from sweeps.views.plots import grid as plots_grid
from sweeps.views.plots import search as plots_search


def view(run: Run) -> Iterator[Item]:
    if run.trials.empty:
        return
    yield from (plots_search if run.spec["search"] else plots_grid).pictures(run)
    yield from plots_curves.pictures(run)
