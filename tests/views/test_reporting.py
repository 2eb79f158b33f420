import base64
import json
import re
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

import sweeps
from sweeps.storage.store import Store


class Page(HTMLParser):
    """The text of a report, its tags, the text of its pictures, and its trials."""

    def __init__(self, folder):
        super().__init__()
        self.text, self.tags, self.drawn = "", [], []
        (self.path,) = sweeps.report(folder)
        markup, script = self.path.read_text("utf-8").split("<script>")
        self.feed(markup)
        self.trials = json.loads(re.match(r"\nconst TRIALS = (.*);", script)[1])

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        for link in (value for key, value in attributes if key in ("src", "href")):
            assert link.startswith(("#", "data:image/svg+xml;base64,"))
            if tag == "img":
                svg = ElementTree.fromstring(base64.b64decode(link.partition(",")[2]))
                self.drawn += [text.text for text in svg.findall(".//{*}text")]

    def handle_data(self, data):
        self.text += re.sub(r"\s+", " ", data)


def test_a_grid_leads_with_its_first_metric_and_says_what_ran(grid):
    page, trials = Page(grid), sweeps.load(grid)
    means = trials.groupby(["x", "width"])["loss"].mean()
    assert f"mean loss{means.min():.4g} to {means.max():.4g}" in page.text
    losses = trials.query("x == 2 and width == 1")["loss"]
    low, high = stats.ttest_1samp(losses, 0).confidence_interval()
    assert f"{losses.mean():.4g} [{low:.4g}, {high:.4g}]" in page.text
    assert "x: [1, 2]" in page.text and f"numpy{np.__version__}" in page.text
    assert "unfinished" not in page.text and "Oliver Folkerd" in page.path.read_text()

    names = [column["name"] for column in page.trials["columns"]]
    assert names[:6] == ["trial", "status", "loss", "x", "width", "accuracy"]
    key, trial, *_ = next(row for row in page.trials["rows"] if row[2] == "failed")
    details, texts = page.trials["details"][key], page.trials["texts"]
    steps = sweeps.describe(grid, trial).progress
    assert details["curves"][0] == ["loss", "step", [1, 2], pytest.approx([*steps["loss"]], 1e-4)]
    assert "no room for 9" in texts[details["error"]] and "epoch 3" in texts[details["printed"]]


def test_a_search_leads_with_its_winner_and_rounds_parameters(search, caplog):
    text, (best,) = Page(search).text, sweeps.best(search).to_dict("records")
    assert f"best loss{best['loss_mean']:.4g}" in text and "unfinished" not in text
    assert f"{best['x']:.4g}" in text and repr(best["x"]) not in text and not caplog.text


def test_files_from_the_command_line(refined, project):
    assert "progress.png" in project.sweeps("report", refined, "--format", "png", "--out", "here")
    assert Path("here/loss-curves.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(sweeps.SpecError, match="did you mean 'svg'"):
        sweeps.report(refined, format="svgz")


def test_failures_are_grouped_and_users_text_stays_text(nasty, caplog):
    folder, words = nasty
    page = Page(folder)
    assert "4 failed ValueError: " in page.text and "Only with x = 3 or 4" in page.text
    assert f"{words[:-4]}\\x1b[2J cannot take" in page.text
    assert "2 failed ZeroDivisionError: division by zero Only with x = 0" in page.text
    assert "2 diverged" in page.text and any("$\\oops{$ _&" in str(text) for text in page.drawn)
    assert page.path.read_text().count("</script") == 1 and not caplog.text
    assert {path.parent for path in sweeps.report(folder, "svg")} == {folder / "figures"}


def test_a_view_that_raises_loses_nothing_else(sweep, own_views, caplog):
    sweep("bowl", "out", params={"x": 1}, views=["mine.py:broken", "mine.py:sound"])
    text = Page("out").text
    assert "said before the error" in text and "my own column" in text and "Summary" in text
    assert "The view mine.py:broken failed: KeyError: 'no such thing'" in text
    assert "The picture bad failed: ZeroDivisionError" in text and "no such thing" in caplog.text
    Path("mine.py").unlink()
    assert "there is no file" in Page("out").text


def test_an_empty_sweep(made):
    made(10)
    text = Page("out").text
    assert "unfinished" in text and "0 of 10" in text and sweeps.plots("out") == {}


def test_an_unfinished_sweep_in_which_all_failed(made, caplog):
    lost = {"status": ["failed", "timeout"], "error": ["died", "slow"]}
    made(3, a=[1, 2], b=[1, 1], seconds=pa.nulls(2, pa.float64()), **lost)
    text = Page("out").text
    assert "2 of 3" in text and "1 failed died" in text and "1 timed out slow" in text
    assert not caplog.text


def test_metrics_past_the_limits_are_counted(made):
    made(2, a=[1, 2], b=[1, 1], **{f"m{at:03}": [1.0, 1.0] for at in range(100)})
    assert "The first 40 of 100 metrics" in Page("out").text


def test_a_million_trials_make_a_small_page_that_keeps_the_extremes(made, caplog):
    a, b = np.divmod(np.arange(10**6), 1000)
    page = Page(made(10**6, a=a, b=b, loss=np.hypot(a - 617, b - 283)))
    assert page.path.stat().st_size < 1.2e6 and page.tags.count("img") == 1
    assert "300 of 1,000,000 settings" in page.text and not caplog.text
    assert "<tr><td>617</td><td>283</td><td>1</td><td>0</td>" in page.path.read_text()
    assert ["0", "617", "283"] in [row[3:6] for row in page.trials["rows"]]


@pytest.mark.parametrize("count", [2, 2000])
def test_a_million_steps_make_a_small_page(made, count, caplog):
    trial, step = np.divmod(np.arange(10**6), 10**6 // count)
    progress = {"trial": trial, "step": step + 1, "loss": np.random.default_rng(0).random(10**6)}
    page = Page(made(count, progress, a=np.arange(count), b=np.zeros(count)))
    assert page.path.stat().st_size < 2e6 and not caplog.text
    ends = {details["curves"][0][2][-1] for details in page.trials["details"].values()}
    assert ends == {10**6 // count} and len(page.trials["details"]) == count


def test_a_search_that_has_only_been_declared_is_unfinished(made):
    with Store.open(Path(made(1))) as store, store.commit() as manifest:
        manifest.spec["search"] = {"minimize": ["loss"], "maximize": [], "candidates": 5}
    assert "unfinished" in Page("out").text
