import csv
import io
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import sweeps


@pytest.fixture
def show(capsys):
    def printed(*arguments, **options):
        capsys.readouterr()
        sweeps.show(*arguments, **options)
        return capsys.readouterr().out

    return printed


def records(text):
    return pd.DataFrame(json.loads(text))


def test_the_first_metric_leads_and_a_failure_shows_its_last_lines(grid, show):
    text = show(grid)
    assert text.splitlines()[1].split()[-2:] == ["loss", "accuracy"]
    assert re.search(r"6 failed: MemoryError: no room for 9\n(  \| epoch \d of \d\n){3}", text)
    assert "18 trials" in text and "12 ok" in text


def test_sort_top_and_metrics(grid, show):
    means = (
        sweeps.load(grid).groupby(["x", "width"])["loss"].agg(["mean", "std", "median"]).dropna()
    )
    shown = records(show(grid, sort="-loss", top=3, metrics="loss", format="json"))
    expected = means.sort_values("mean", ascending=False).head(3)
    assert shown[["loss_mean", "loss_std", "loss_median"]].to_numpy() == pytest.approx(expected)
    assert "accuracy_mean" not in shown
    lowest = records(show(grid, sort="loss", metrics="acc*", format="json"))
    assert lowest["loss_mean"][0] == pytest.approx(means["mean"].min())
    assert lowest["loss_mean"][-2:].isna().all()  # settings without a value come last
    assert f"{means['median'].iloc[0]:.4g}" in show(grid, stat="median")


def test_single_trials(grid, show):
    trials = sweeps.load(grid).query("x == 2").sort_values("loss")
    rows = csv.DictReader(
        io.StringIO(show(grid, trials=True, where="x == 2", sort="loss", top=2, format="csv"))
    )
    assert [float(row["loss"]) for row in rows] == trials["loss"][:2].tolist()
    text = show(grid, trials=True)
    assert all(trial in text for trial in trials["trial"]) and "MemoryError" in text


def test_a_condition_on_a_metric_does_not_claim_that_repeats_are_missing(grid, show):
    least = sweeps.load(grid)["loss"].min()
    text = show(grid, where=f"loss <= {least}")
    assert "incomplete" not in text and "*" not in text
    shown = records(show(grid, where=f"loss <= {least}", format="json"))
    assert shown["complete"].all() and shown["count"].item() < 3


def test_earlier_specs_and_several_folders(grid, refined, show):
    assert "2 other trials" in show(refined)
    assert records(show(refined, format="json"))["x"].tolist() == [2, 3]
    assert records(show(refined, all=True, format="json"))["x"].tolist() == [2, 3, 5]
    both = records(show([grid, refined], format="json"))
    assert both.groupby("sweep")["count"].sum().to_dict() == {str(grid): 18, str(refined): 4}
    assert both["complete"].all()  # each by its own number of repeats
    sides = {"sweep": str(grid)}, {"sweep": str(refined)}
    (gap,) = json.loads(show([grid, refined], compare=sides, format="json"))
    assert (gap["x"], gap["width"], gap["pairs"], gap["loss_mean"]) == (2, 1, 2, 0)


def test_a_latex_table(grid, show):
    losses = sweeps.load(grid).query("x == 1 and width == 1")["loss"]
    text = show(grid, where="width < 9", metrics="loss", format="latex")
    lines = [line for line in text.splitlines() if line and not line.startswith("%")]
    assert lines[:4] == [r"\begin{tabular}{rrr}", r"\toprule", r"x & width & loss \\", r"\midrule"]
    assert lines[4] == rf"1 & 1 & ${losses.mean():.3f} \pm {losses.std():.3f}$ \\"
    assert lines[-2:] == [r"\bottomrule", r"\end{tabular}"]


def test_a_search_leads_with_its_objective_and_keeps_stopped_trials_apart(search, show):
    assert re.search(r"Best candidate\n.*\n.*\nloss ", show(search))
    trials = sweeps.load(search).query("phase == 'search'")
    assert r"\pm" in show(search, format="latex")
    (pooled,) = json.loads(show(search, where="phase == 'search'", by="phase", format="json"))
    assert pooled["stopped"] == (trials["status"] == "stopped").sum() > 0
    assert pooled["loss_mean"] == pytest.approx(trials.query("status == 'ok'")["loss"].mean())


def test_one_text_value_costs_only_itself_and_close_values_stay_apart(sweep, show):
    text = show(folder := sweep("odd", grid={"x": ["number", "text"]}))
    assert re.search(r"number +1 +0.5", text) and "left out: 1 of loss" in text
    assert sweeps.summarize(sweeps.load(folder), by=[])["loss_mean"].item() == 0.5
    folder = sweep("odd", grid={"x": [2**53, 2**53 + 1, None]})
    shown = [(row["x"], row["digit_mean"]) for row in json.loads(show(folder, format="json"))]
    assert shown == [(2**53, 2), (2**53 + 1, 3), (None, 0)] and str(2**53 + 1) in show(folder)
    assert len(sweeps.plots(folder)["digit-curves"].axes[0].get_xticks()) == 3
    folder = sweep("odd", grid={"x": [0.1, 0.1 + 1e-9, float("nan"), None]})
    cells = [line[:12].strip() for line in show(folder).splitlines()[3:7]]
    assert sorted(cells) == ["", "0.1", "0.100000001", "nan"]


@pytest.mark.parametrize("format", ["table", "markdown", "latex", "csv", "json"])
@pytest.mark.parametrize("trials", [False, True])
def test_no_escape_code_reaches_the_terminal(nasty, show, format, trials):
    text = show(nasty[0], format=format, trials=trials)
    assert "\x1b" not in text and ("\r" not in text or format == "csv")
    if format == "csv":
        rows = list(csv.DictReader(io.StringIO(text, newline="")))
        assert len(rows) == 12 and sum(row["kind"] == "a\rb" for row in rows) == 6


def test_a_damaged_part_is_named_and_the_rest_shown(refined, show, tmp_path):
    folder = shutil.copytree(refined, tmp_path / "copy")
    part = max(folder.glob("trials.parquet/*.parquet"))
    lost = len(pd.read_parquet(part))
    part.write_bytes(part.read_bytes()[:100])
    text = show(folder, all=True)
    assert part.name in text and f"{6 - lost} trials" in text
    assert part.name in sweeps.report(folder)[0].read_text()
    for unread in folder.glob("progress.parquet/*.parquet"):
        unread.unlink()
    assert unread.name in show(folder)
    assert sweeps.describe(folder, sweeps.load(refined).query("x == 5")["trial"].iloc[0]).damaged


def test_a_received_folders_views_run_only_with_trust(sweep, own_views, show):
    sweep("bowl", "ours", grid={"x": [1, 2]}, views=["mine.py:sound"])
    assert "my own column" in show("ours")
    shutil.copytree("ours", "received")
    Path("imported").unlink()
    for text in (show("received"), sweeps.report("received")[0].read_text()):
        assert "my own column" not in text and "--trust" in text and "95% intervals" in text
    assert "mine" not in sweeps.plots("received") and not Path("imported").exists()
    assert "my own column" in show("received", trust=True)
    assert "mine" in sweeps.plots("received", trust=True)
    Path("mine.py").unlink()
    assert re.search("95% intervals.*in place of mine.py:sound", show("ours"), re.S)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sort": "-los"}, "did you mean 'loss'"),
        ({"metrics": "acuracy"}, "did you mean 'accuracy'"),
        ({"top": 0}, "at least 1"),
        ({"stat": "mediun"}, "did you mean 'median'"),
        ({"where": "x +"}, "over the columns"),
        ({"trials": True, "by": "x"}, "leave out --by"),
    ],
)
def test_bad_options(grid, options, message):
    with pytest.raises(sweeps.SpecError, match=message):
        sweeps.show(grid, **options)


def test_a_running_sweep_is_watched_to_its_end(running, project):
    trial = running.wait()
    details = sweeps.describe("out", trial[:8])
    assert (details.status, details.parameters["x"]) == ("running", 4)
    assert details.parameters["gate"] == str(running.gate) and "epoch 6 of 4" in details.printed
    assert details.progress["step"].tolist() == [1, 2, 3, 4, 5]
    drawn = [line.get_ydata() for line in sweeps.plots("out")["progress"].axes[0].lines]
    assert details.progress["loss"].tolist() in map(list, drawn)

    watcher = project.start("show", "out", "--watch", "--sort", "-loss")
    assert any(trial in line for line in watcher.stdout)
    running.gate.touch()
    rest = watcher.communicate(timeout=120)[0]
    assert watcher.returncode == 0 and "3 trials in out" in rest


def test_the_end_of_a_run_imports_little(grid, search):
    script = "import sys; from sweeps.results import Run; from sweeps.views import display\n"
    script += "for folder in sys.argv[1:]: display.conclude(Run(folder))\nprint(*sys.modules)"
    command = [sys.executable, "-c", script, grid, search]
    words = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert "pandas" in words and not {"matplotlib", "scipy", "optuna", "jinja2"} & set(words)


def test_best_trial_and_drop_from_the_command_line(grid, project):
    shutil.copytree(grid, "out")
    (best,) = json.loads(project.sweeps("best", "out", "--maximize", "accuracy"))
    assert (best["x"], best["width"]) == (1, 1)
    assert "epoch 9 of 1" in project.sweeps("trial", "out", best["trial"][:7])
    said = project.sweeps("drop", "out", "--where", "width == 9")
    assert "6 trials" in said and set(sweeps.load("out")["status"]) == {"ok"}
