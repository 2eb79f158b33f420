import csv
import io

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import sweeps
from sweeps.views import Table, formats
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


def test_text_stays_text():
    frame = pd.DataFrame({"=a": ["=1+1", "a|b\n<i>\x1b", r"50% \input{x}"], "n": [-1, 2, 3]})
    rows = list(csv.reader(io.StringIO(formats.csv(frame))))
    assert rows[:2] == [["'=a", "n"], ["'=1+1", "-1"]]
    table = Table("", frame)
    assert r"| a\|b\\n\<i>\\x1b | 2 |" in formats.markdown(table)
    assert r"50\% \textbackslash{}input\{x\} & 3" in formats.latex(table)
    assert "\x1b" not in formats.aligned(table)
