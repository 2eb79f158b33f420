"""The packaged specs on `latching`, cut down, and their views."""

from matplotlib.figure import Figure

import sweeps
from sweeps.experiments.latching.views import reach, table1, tune
from sweeps.results.loading import Run
from sweeps.views import Picture, Table

SHORTEST = [{"length": 60, "set_size": 50}]


def shown(view, folder):
    items = list(view(Run(folder)))
    (picture,) = (item for item in items if isinstance(item, Picture))
    picture.draw(Figure(layout="constrained"))
    tables = [item.frame for item in items if isinstance(item, Table)]
    return tables, [item for item in items if isinstance(item, str)]


def test_table1_counts_its_rows_and_averages_over_successes(tmp_path):
    trials = sweeps.run("table1", out=tmp_path, set={"repeats": 8, "grid.task": SHORTEST})
    (literal, _, forwards), remarks = shown(table1.view, tmp_path)
    learnt = trials[(trials.algorithm == "ebptt-2012") & trials.success]
    assert 0 < len(learnt) < 8
    row = literal.iloc[0]
    assert (row["success"], row["paper %"]) == (f"{len(learnt)}/8", "79")
    assert row["epochs"] == f"{learnt.epochs.mean():.1f}"
    assert row["s.d."] == f"{learnt.test_accuracy.std():.3f}"
    assert forwards["T"].tolist() == ["60", "mean"]
    assert forwards.iloc[0][["success", "95%", "paper epochs"]].tolist() == [
        "8/8",
        "68-100%",
        "44.3",
    ]
    assert "ertrl successes at 1 of 1" in remarks[0]
    assert "as few as 8 networks" in remarks[2]


def test_table1s_verdict_follows_the_rows(tmp_path):
    changes = {"repeats": 8, "grid.task": SHORTEST, "params.max_epochs": 1}
    sweeps.run("table1", out=tmp_path, set=changes)
    _, remarks = shown(table1.view, tmp_path)
    assert remarks[0].endswith("nothing.")
    assert "ertrl successes lower at 1 of 1" in remarks[1]


def test_tune_reports_its_confirmation(tmp_path):
    changes = {"grid.task": SHORTEST, "repeats": 4, "search.candidates": 6, "search.confirm": 10}
    trials = sweeps.run("tune", out=tmp_path, set=changes)
    fresh = trials[trials.phase == "confirm"]
    _, (remark,) = shown(tune.view, tmp_path)
    assert (
        f"{fresh.success.sum()} of 10 fresh networks succeed, in {fresh.epochs.mean():.1f}"
        in remark
    )


def test_reach_counts_by_the_test_set(tmp_path):
    changes = {"repeats": 3, "params.max_epochs": 30, "grid.recipe.0.length": 300}
    changes |= {f"grid.recipe.{at}.length": 300 for at in range(1, 6)}
    trials = sweeps.run("reach", out=tmp_path, set=changes)
    (table,), (remark,) = shown(reach.view, tmp_path)
    counts = table.set_index("training")["T 300"]
    free = counts.index.str.endswith("d free")
    assert free.sum() == 1
    assert sum(int(cell[0]) for cell in counts[~free]) == (trials.test_accuracy >= 0.95).sum()
    assert counts["as in the paper, d 15"] == "0/3"
    assert "T = 300: 3 of 3" in remark
