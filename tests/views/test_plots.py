import numpy as np
import pytest
from scipy import stats

import sweeps


def drawn(axes):
    """The heights of each line."""
    return [line.get_ydata() for line in axes.lines if len(line.get_ydata())]


def names(figure):
    return [text.get_text() for text in figure.legends[0].texts]


def test_curves_and_maps_show_the_means_of_a_grid_with_a_conditional_axis(sweep):
    cases = [{"kind": "flat"}, {"kind": "deep", "depth": [1, 2]}]
    folder = sweep("bowl", repeats=4, grid={"x": [0.001, 0.01, 0.1, 1], "case": cases})
    trials, figures = sweeps.load(folder), sweeps.plots(folder)
    assert list(figures) == ["loss-curves", "loss-map", "gain-curves", "gain-map"]
    means = trials.groupby(["depth", "x"], dropna=False)["loss"].mean().to_numpy().reshape(3, 4)
    (axes,) = figures["loss-curves"].axes
    assert np.allclose(drawn(axes), means) and axes.get_xscale() == "log"
    assert np.allclose(figures["loss-map"].axes[0].images[0].get_array(), means)
    assert names(figures["loss-curves"]) == ["depth = 1", "depth = 2", "depth = unset (flat)"]
    first = trials.query("depth == 1 and x == 0.001")["loss"]
    band = axes.collections[0].get_paths()[0].vertices
    interval = stats.ttest_1samp(first, 0).confidence_interval()
    assert np.unique(band[band[:, 0] == 0.001, 1]) == pytest.approx(interval)


def test_logged_steps_are_learning_curves_those_of_failed_trials_too(grid):
    steps = sweeps.load(grid, "progress").merge(sweeps.load(grid)[["trial", "x", "width"]])
    figure = sweeps.plots(grid)["progress"]
    assert [axes.get_ylabel() for axes in figure.axes] == ["loss", "accuracy"]
    bold = [line.get_ydata() for line in figure.axes[0].lines if line.get_alpha() is None]
    medians = steps.groupby(["x", "width", "step"])["loss"].median()
    assert np.concatenate(bold) == pytest.approx(medians) and len(bold) == 6


def test_a_long_table_has_a_curve_for_each_label(sweep):
    folder = sweep("tabulates", params={"x": 1})
    test, train = sweeps.plots(folder)["curves"].axes
    assert (test.get_ylabel(), train.get_ylabel()) == ("test loss", "train loss")
    rows = sweeps.load(folder, "curves")
    assert drawn(train)[0] == pytest.approx(rows.query("split == 'train'")["loss"])


def test_folders_are_drawn_together(grid, refined, search):
    figures = sweeps.plots([grid, refined, search])
    assert {"sweeps", "history", "loss-curves", "progress"} <= set(figures)
    dots = [each.get_offsets()[:, 0] for each in figures["sweeps"].axes[0].collections]
    means = sweeps.load(refined).query("x < 5").groupby("x")["loss"].mean()
    assert len(dots) == 3 and any(len(d) == 2 and np.allclose(d, means) for d in dots)
    assert [name[:5] for name in names(figures["loss-curves"])] == ["sweep", "sweep"]


def test_every_candidate_has_its_curve_and_its_line(search):
    trials = sweeps.load(search).query("phase == 'search'")
    figures = sweeps.plots(search)
    (axes,) = figures["candidates"].axes
    assert sum(len(lines.get_paths()) for lines in axes.collections) == len(trials) == 24
    marks = {line.get_label(): set(map(tuple, line.get_xydata())) for line in axes.lines}
    last = sweeps.load(search, "progress").sort_values("step").groupby("trial").last()
    for status in ("stopped", "failed"):
        ends = last.loc[trials["trial"][trials["status"] == status]]
        assert marks[status] == set(zip(ends["step"], ends["loss"], strict=True)) != set()

    (axes,) = figures["parallel"].axes
    assert [tick.get_text() for tick in axes.get_xticklabels()] == ["x", "width", "loss"]
    assert sum(len(lines.get_paths()) for lines in axes.collections[:2]) == 24
    logs, best = np.log(trials["x"]), np.log(sweeps.best(search)["x"].item())
    height = axes.collections[2].get_paths()[0].vertices[0, 1]
    assert height == pytest.approx((best - logs.min()) / np.ptp(logs))


def test_a_search_shows_its_best_so_far_and_what_matters(sweep):
    space = {"x": {"low": 0.001, "high": 1, "log": True}, "idle": {"low": 0, "high": 1}}
    search = {"space": space, "minimize": "loss", "candidates": 60, "sampler": "random"}
    folder = sweep("bowl", search=search)
    trials = sweeps.load(folder).query("phase == 'search'").sort_values("candidate")
    figures = sweeps.plots(folder)
    best = figures["history"].axes[0].lines[-1].get_ydata()
    assert np.array_equal(best, np.minimum.accumulate(trials["loss"]))
    (axes,) = figures["importances"].axes
    ticks = [tick.get_text() for tick in axes.get_yticklabels()]
    assert dict(zip(ticks, axes.containers[0].datavalues, strict=True))["x"] > 0.7


def test_each_study_has_its_own_pareto_front(sweep):
    search = {"space": {"x": {"low": 0.001, "high": 1, "log": True}}, "candidates": 12}
    search |= {"minimize": "loss", "maximize": "gain"}
    folder = sweep("bowl", search=search, grid={"depth": [1, 2]})
    trials = sweeps.load(folder).query("phase == 'search'")
    figure = sweeps.plots(folder)["pareto"]
    assert names(figure) == ["depth = 1", "depth = 2"]
    for line, (_, rows) in zip(figure.axes[0].lines, trials.groupby("depth"), strict=True):
        points = list(zip(rows["gain"], rows["loss"], strict=True))
        front = {(g, e) for g, e in points if not any(h > g and f < e for h, f in points)}
        assert set(map(tuple, line.get_xydata())) == front and len(front) < len(points)
