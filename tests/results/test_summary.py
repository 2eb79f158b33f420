import cProfile
import pstats

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import sweeps
from sweeps.results.intervals import t_quantile
from sweeps.results.summary import summary_of
from sweeps.views.summary import readable


@pytest.fixture
def trials():
    rng = np.random.default_rng(0)
    settings = [("adam", None), ("sgd", 0.0), ("sgd", 0.9)]
    rows = [
        (f"{kind}{momentum}{size}{seed}", kind, momentum, size, seed, seed, "grid", "ok")
        for kind, momentum in settings
        for size in (1, 2)
        for seed in range(10)
    ]
    names = ["trial", "kind", "momentum", "size", "repeat", "seed", "phase", "status"]
    frame = pd.DataFrame(rows, columns=names)
    return frame.assign(
        loss=frame["seed"] + rng.normal(size=60), won=rng.random(60) < 0.8, note="x"
    )


def test_intervals_agree_with_scipy_and_null_keys_keep_their_rows(trials):
    summary = sweeps.summarize(trials)
    assert len(summary) == 6 and summary["complete"].all() and "note_mean" not in summary
    row, adam = summary.iloc[0], trials[:10]
    assert (row["kind"], row["count"]) == ("adam", 10)
    loss = stats.ttest_1samp(adam["loss"], 0).confidence_interval()
    won = stats.binomtest(int(adam["won"].sum()), 10).proportion_ci(method="wilson")
    ends = row[["loss_low", "loss_high", "won_low", "won_high"]].tolist()
    assert ends == pytest.approx([*loss, *won])


def test_failures_are_counted_and_incomplete_cells_marked_even_when_pooled(trials):
    trials.loc[0, ["status", "loss"]] = "timeout", np.nan
    trials.loc[1, ["status", "loss"]] = "diverged", np.inf
    summary = sweeps.summarize(trials[:-1], by="kind")
    assert summary[["count", "failed", "diverged", "complete"]].to_numpy().tolist() == [
        [20, 1, 1, True],
        [39, 0, 0, False],
    ]
    assert summary["loss_mean"][0] == pytest.approx(trials["loss"][2:20].mean())
    summary = summary_of(trials[:-1], ["kind", "momentum", "size"], ["loss"], by="kind")
    assert readable(summary).frame["count"].tolist() == ["20", "39*"]


def test_a_comparison_pairs_by_seed(trials):
    shuffled = trials.sample(frac=1, random_state=0)
    result = sweeps.summarize(shuffled, compare=({"kind": "adam"}, {"kind": "sgd"}))
    assert result[["size", "momentum_second", "pairs"]].to_numpy().tolist()[-1] == [2, 0.9, 10]
    test = stats.ttest_rel(trials["loss"][10:20], trials["loss"][50:60])
    assert result.iloc[-1][["loss_low", "loss_high"]].tolist() == pytest.approx(
        test.confidence_interval()
    )
    pooled = sweeps.summarize(trials, by=[], compare=({"kind": "adam"}, {"kind": "sgd"}))
    means = trials.groupby(["kind", "seed"])["loss"].mean()
    ends = stats.ttest_rel(means["adam"], means["sgd"]).confidence_interval()
    assert pooled[["pairs", "loss_low", "loss_high"]].iloc[0].tolist() == pytest.approx([10, *ends])
    coded = trials.assign(size=trials["size"].map({1: "[1, 2]", 2: '"auto"'}))
    assert len(sweeps.summarize(coded, compare=({"size": [1, 2]}, {"size": "auto"}))) == 3
    with pytest.raises(sweeps.SpecError, match="did you mean 'kind'"):
        sweeps.summarize(trials, by="knd")


def test_t_quantiles_agree_with_scipy():
    freedoms = [*range(1, 40), 99, 500, 501, 10**6]
    assert list(map(t_quantile, freedoms)) == pytest.approx(stats.t.ppf(0.975, freedoms), rel=1e-11)


def test_deviations_and_medians_leave_out_stopped_trials(trials):
    trials.loc[::3, "status"] = "stopped"
    summary = sweeps.summarize(trials, by="kind", metrics="loss").set_index("kind")
    expected = trials.query("status == 'ok'").groupby("kind")["loss"].agg(["mean", "std", "median"])
    assert summary[["loss_mean", "loss_std", "loss_median"]].to_numpy() == pytest.approx(expected)
    assert summary["stopped"].tolist() == [7, 13]
    apart = sweeps.summarize(trials, by="status")["loss_mean"]
    assert apart.tolist() == pytest.approx(trials.groupby("status")["loss"].mean().tolist())


def test_the_work_on_a_summary_grows_no_faster_than_its_metrics(trials):
    def calls(count):
        metrics = pd.DataFrame(np.ones((len(trials), count))).add_prefix("m")
        with cProfile.Profile() as profile:
            assert sweeps.summarize(trials.join(metrics)).shape[1] > 5 * count
        return pstats.Stats(profile).total_calls

    assert calls(3000) < 10 * calls(300)
