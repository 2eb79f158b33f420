"""The views of rate-grid, ablation and scaling."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import sweeps
from sweeps.experiments.latching.views import ablation, rate_grid
from sweeps.results.loading import Run
from sweeps.views import Picture, Table, display


def shown(folder):
    """Tables by title, and the remarks. Every picture must draw."""
    items = list(display.items(Run(folder)))
    assert [display.figure(item) for item in items if isinstance(item, Picture)]
    tables = {item.title: item.frame for item in items if isinstance(item, Table)}
    return tables, " ".join(item for item in items if isinstance(item, str))


def cells(means, rng, seeds=30):
    """Seeds differ far more than cells do, so only a paired test can tell cells apart."""
    index = pd.MultiIndex.from_product(
        [range(len(means)), [0.5], range(seeds)], names=["learning_rate", "momentum", "seed"]
    )
    values = np.add.outer(means, 100 * rng.normal(size=seeds)) + rng.normal(
        size=(len(means), seeds)
    )
    return pd.DataFrame({"epochs": values.ravel()}, index).reset_index()


def test_cells_are_ruled_out_as_scipys_paired_test_rules_them_out():
    trials = cells(np.linspace(0, 2, 21), np.random.default_rng(0))
    judged = rate_grid.judge(trials, rate_grid.MEASURES[1])
    scores = trials["epochs"].to_numpy().reshape(21, -1)
    best = scores.mean(axis=1).argmin()
    others = np.arange(21) != best
    chances = stats.ttest_rel(scores[others], scores[[best]], axis=1, alternative="greater").pvalue
    assert judged["tied"][others].tolist() == (chances > 0.05 / 20).tolist()
    assert judged["best"].argmax() == best and 1 < judged["tied"].sum() < 21


def test_the_truly_best_cell_is_seldom_ruled_out_among_near_equals():
    rng, means = np.random.default_rng(1), np.r_[0, np.full(19, 0.01)]
    kept = [
        rate_grid.judge(cells(means, rng), rate_grid.MEASURES[1])["tied"].iloc[0]
        for _ in range(100)
    ]
    assert sum(kept) >= 93


def test_a_seed_counts_once_however_many_lengths_it_ran():
    gaps = np.random.default_rng(0).normal(size=(10, 3))
    index = pd.MultiIndex.from_product([range(10), [60, 80, 110]], names=["seed", "length"])
    scores = pd.DataFrame({"before": 5.0, "after": 5 + gaps.ravel()}, index).iloc[:-1]
    found = ablation.effect(scores, ablation.Change("", "", "before", "after"))
    whole = gaps[:-1].mean(axis=1)
    assert found == pytest.approx(
        [whole.mean(), *stats.ttest_1samp(whole, 0).confidence_interval()]
    )


def test_intervals_for_success_hold_when_nearly_every_network_succeeds():
    rng, change = np.random.default_rng(0), ablation.Change("", "", "before", "after")
    index = pd.MultiIndex.from_product([range(30), [60]], names=["seed", "length"])
    draws = (100.0 * (rng.random((30, 2)) < [1, 0.95]) for _ in range(100))
    found = [ablation.effect(pd.DataFrame(d, index, change[2:]), change, True) for d in draws]
    assert sum(low <= -5 <= high for _, low, high in found) >= 95  # a plain t interval: about 78


def test_rate_grid(project):
    changes = {"repeats": 3, "params.max_epochs": 60, "grid.learning_rate": [0.1, 0.6]}
    trials = sweeps.run("rate-grid", "out", set=changes | {"grid.momentum": [0.5]})
    table = shown("out")[0]["The best α, η by mean epochs"].set_index("algorithm")
    means = trials.query("algorithm == 'ebptt'").groupby("learning_rate")["epochs"].mean()
    assert table.loc["ebptt", ["best", "mean"]].tolist() == [
        f"{means.idxmin()}, 0.5",
        f"{means.min():.1f}",
    ]
    assert table.loc["ertrl", "its mean"] == "not run"


def test_ablation(project):
    changes = {"repeats": 4, "params.max_epochs": 30, "grid.task": [{"length": 60}]}
    trials = sweeps.run("ablation", "out", set=changes).query("learning_rate == 0.6")
    tables, remarks = shown("out")
    assert len(tables["Successful networks (%)"]) == 9 and "At equal rates" in remarks
    exact = trials.query("algorithm == 'ebptt' and split_derivative == previous_tail == False")
    before, after = (
        rows.sort_values("seed")["epochs"] for _, rows in exact.groupby("previous_input")
    )
    row = (
        tables["And to epochs and test accuracy"]
        .set_index(["change", "α, η"])
        .loc["eq. 20 alone", "0.6, 0.5"]
    )
    low, high = stats.ttest_rel(after, before).confidence_interval()
    assert row["epochs"] == f"{after.mean() - before.mean():+.0f} [{low:.0f}, {high:.0f}]"


def test_scaling_marks_scaled_times_and_refuses_what_would_not_fit(project):
    case = {"algorithm": "ertrl", "hidden": [7, 8, 10], "max_epochs": 2, "set_size": 5}
    trials = sweeps.run("scaling", "out", set={"repeats": 2, "grid.case": [case]})
    tables, remarks = shown("out")
    (table,) = tables.values()
    seconds = trials.groupby("hidden")["seconds"].min() * 500
    value, unit = table["time"][0].split()
    assert float(value) * {"ms": 1e-3, "s": 1, "min": 60}[unit] == pytest.approx(seconds[7], 0.01)
    assert table["scaled from"].str.startswith("10 sequences").all()
    assert f"n^{np.polyfit(np.log(seconds.index), np.log(seconds), 1)[0]:.2f}" in remarks
    with pytest.raises(sweeps.SpecError, match="GiB"):
        sweeps.run("scaling", "large", set={"grid.case": [case | {"hidden": 1000}]})
