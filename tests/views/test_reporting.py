import base64
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

import sweeps
from sweeps.storage.store import Store

NASTY = "</td><script>document.title='hacked'</script>$\\oops{$ _&"
TRIALS = """
    import math
    import sweeps

    def bowl(x, kind="a", depth=None, idle=0.0, seed=0):
        loss = (math.log10(x) + 1) ** 2 + (depth or 0) + 1 + seed % 7 / 100
        return {"loss": loss, "gain": x}

    def learns(x, seed=0):
        curves = {"epoch": [1, 2, 3], "loss": [x + seed % 7 / 100 + 1 / e for e in (1, 2, 3)]}
        return sweeps.Result({"loss": curves["loss"][-1]}, tables={"curves": curves})

    def breaks(x, kind):
        if x > 2:
            raise ValueError(f"{kind} cannot take {x}")
        return {"../" + kind: 1 / x if x < 2 else math.nan, "word": kind}
"""
VIEWS = """
    from sweeps.views import Picture

    def broken(trials):
        yield "said before the error"
        yield Picture("bad", "bad", lambda figure: 1 / 0)
        raise KeyError("no such thing")

    def sound(trials):
        return trials[["x"]].rename(columns={"x": "my own column"})
"""


class Page(HTMLParser):
    """The text of a report, its tags, and the text of its pictures."""

    def __init__(self, folder):
        super().__init__()
        self.text, self.tags, self.drawn = "", [], []
        (self.path,) = sweeps.report(folder)
        self.feed(self.path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        for link in (value for key, value in attributes if key in ("src", "href")):
            assert link.startswith(("#", "data:image/svg+xml;base64,"))
            if tag == "img":
                svg = ElementTree.fromstring(base64.b64decode(link.partition(",")[2]))
                self.drawn += [text.text for text in svg.findall(".//{*}text")]

    def handle_data(self, data):
        self.text += re.sub(r"\s+", " ", data)


@pytest.fixture
def sweep(project, shared_ray):
    def run(function, **spec):
        project.write("trials.py", TRIALS)
        project.write("mine.py", VIEWS)
        return sweeps.run({"experiment": f"trials.py:{function}", **spec}, out="out")

    return run


def write_folder(planned, **columns):
    """A sweep over `a` and `b`, of which some rows are there, without running it."""
    ids = np.char.zfill(np.arange(planned).astype("S16"), 16)
    with Store.open(Path("out")) as store, store.commit() as manifest:
        manifest.name, manifest.plan, manifest.parameters = "made", "plan", ["a", "b"]
        manifest.spec = {"experiment": "f", "repeats": 1, "views": [], "search": None}
        store.add_input("plan", ids.tobytes())
        if count := len(columns.get("a", ())):
            facts = {"repeat": 0, "seed": 1, "phase": "grid", "status": "ok", "error": ""}
            facts |= {"seconds": 1.0, "revision": "1", "host": "h"}
            rows = {name: pa.repeat(value, count) for name, value in facts.items()} | columns
            store.add("trials", pa.table({"trial": pa.array(ids[:count]).cast("string"), **rows}))


def test_curves_and_maps_show_the_means_of_a_grid_with_a_conditional_axis(sweep):
    cases = [{"kind": "flat"}, {"kind": "deep", "depth": [1, 2]}]
    trials = sweep("bowl", repeats=4, grid={"x": [0.001, 0.01, 0.1, 1], "case": cases})
    figures = sweeps.plots("out")
    assert list(figures) == ["gain-curves", "gain-map", "loss-curves", "loss-map"]
    means = trials.groupby(["depth", "x"], dropna=False)["loss"].mean().to_numpy().reshape(3, 4)
    (axes,) = figures["loss-curves"].axes
    lines = [line.get_ydata() for line in axes.lines if len(line.get_ydata())]
    assert np.allclose(lines, means) and axes.get_xscale() == "log"
    assert np.allclose(figures["loss-map"].axes[0].images[0].get_array(), means)
    names = [text.get_text() for text in figures["loss-curves"].legends[0].texts]
    assert names == ["depth = 1", "depth = 2", "depth = unset (flat)"]
    first = trials.query("depth == 1 and x == 0.001")["loss"]
    band = axes.collections[0].get_paths()[0].vertices
    interval = stats.ttest_1samp(first, 0).confidence_interval()
    assert np.unique(band[band[:, 0] == 0.001, 1]) == pytest.approx(interval)


def test_learning_curves_and_what_ran_and_files_from_the_command_line(sweep, project):
    trials = sweep("learns", repeats=3, grid={"x": [1, 2]})
    medians = sweeps.load("out", "curves").merge(trials[["trial", "x"]]).groupby(["x", "epoch"])
    bold = [
        line for line in sweeps.plots("out")["curves"].axes[0].lines if line.get_alpha() is None
    ]
    assert np.ravel([line.get_ydata() for line in bold]) == pytest.approx(medians["loss"].median())
    page, losses = Page("out"), trials.query("x == 2")["loss"]
    low, high = stats.ttest_1samp(losses, 0).confidence_interval()
    assert f"{losses.mean():.4g} [{low:.4g}, {high:.4g}]" in page.text
    assert "x: [1, 2]" in page.text and f"numpy{np.__version__}" in page.text
    assert "unfinished" not in page.text
    assert "curves.png" in project.sweeps("report", "out", "--format", "png")
    assert Path("out/figures/loss-curves.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(sweeps.SpecError, match="did you mean 'svg'"):
        sweeps.report("out", format="svgz")


def test_failures_are_grouped_and_users_text_stays_text(sweep, tmp_path):
    sweep("breaks", params={"kind": NASTY}, grid={"x": [0, 0.5, 1, 2, 3, 4]})
    page = Page("out")
    assert f"2 failed ValueError: {NASTY} cannot take 3 Only with x = 3 or 4" in page.text
    assert "1 failed ZeroDivisionError: division by zero Only with x = 0" in page.text
    assert "1 diverged" in page.text and "Metrics that are not numbers" in page.text
    assert page.tags.count("script") == 1 and any("$\\oops{$ _&" in str(t) for t in page.drawn)
    assert {path.parent for path in sweeps.report("out", "svg")} == {Path("out/figures")}
    if not (browser := shutil.which("chromium")):
        pytest.skip("the rest needs chromium on the PATH")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking "
    flags += "disable-component-update disable-sync dump-dom" + " no-sandbox" * (os.geteuid() == 0)
    command = [browser, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path}/b"]
    command += ["--host-resolver-rules=MAP * ~NOTFOUND", page.path.absolute().as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    assert "<title>breaks: sweep report</title>" in shown


def test_a_view_that_raises_loses_nothing_else(sweep, caplog):
    sweep("bowl", params={"x": 1}, views=["mine.py:broken", "mine.py:sound"])
    text = Page("out").text
    assert "said before the error" in text and "my own column" in text and "Summary" in text
    assert "The view mine.py:broken failed: KeyError: 'no such thing'" in text
    assert "The picture bad failed: ZeroDivisionError" in text and "no such thing" in caplog.text
    Path("mine.py").unlink()
    assert "there is no file" in Page("out").text


def test_a_search_shows_its_best_so_far_and_what_matters(sweep):
    space = {"x": {"low": 0.001, "high": 1, "log": True}, "idle": {"low": 0, "high": 1}}
    search = {"space": space, "minimize": "loss", "candidates": 60, "sampler": "random"}
    trials = sweep("bowl", search=search).query("phase == 'search'").sort_values("candidate")
    figures = sweeps.plots("out")
    best = figures["history"].axes[0].lines[-1].get_ydata()
    assert np.array_equal(best, np.minimum.accumulate(trials["loss"]))
    (axes,) = figures["importances"].axes
    names = [tick.get_text() for tick in axes.get_yticklabels()]
    assert dict(zip(names, axes.containers[0].datavalues, strict=True))["x"] > 0.7


def test_each_study_has_its_own_pareto_front(sweep):
    search = {"space": {"x": {"low": 0.001, "high": 1, "log": True}}, "candidates": 12}
    search |= {"minimize": "loss", "maximize": "gain"}
    trials = sweep("bowl", search=search, grid={"depth": [1, 2]}).query("phase == 'search'")
    figure = sweeps.plots("out")["pareto"]
    assert [text.get_text() for text in figure.legends[0].texts] == ["depth = 1", "depth = 2"]
    for line, (_, rows) in zip(figure.axes[0].lines, trials.groupby("depth"), strict=True):
        points = list(zip(rows["gain"], rows["loss"], strict=True))
        front = {(g, e) for g, e in points if not any(h > g and f < e for h, f in points)}
        assert set(map(tuple, line.get_xydata())) == front and len(front) < len(points)


def test_an_empty_sweep(project):
    write_folder(10)
    text = Page("out").text
    assert "unfinished" in text and "0 of 10" in text and sweeps.plots("out") == {}


def test_an_unfinished_sweep_in_which_all_failed(project, caplog):
    lost = {"status": ["failed", "timeout"], "error": ["died", "slow"]}
    write_folder(3, a=[1, 2], b=[1, 1], seconds=pa.nulls(2, pa.float64()), **lost)
    text = Page("out").text
    assert "2 of 3" in text and "1 failed died" in text and "1 timed out slow" in text
    assert not caplog.text


def test_metrics_past_the_limits_are_counted(project):
    write_folder(2, a=[1, 2], b=[1, 1], **{f"m{at:03}": [1.0, 1.0] for at in range(100)})
    assert "The first 40 of 100 metrics" in Page("out").text


def test_a_million_trials_make_a_small_page_that_keeps_the_extremes(project, caplog):
    a, b = np.divmod(np.arange(10**6), 1000)
    write_folder(10**6, a=a, b=b, loss=np.hypot(a - 617, b - 283))
    page = Page("out")
    assert page.path.stat().st_size < 10**6 and page.tags.count("img") == 1
    assert "300 of 1,000,000 settings" in page.text and not caplog.text
    assert "<tr><td>617</td><td>283</td><td>1</td><td>0</td>" in page.path.read_text()
