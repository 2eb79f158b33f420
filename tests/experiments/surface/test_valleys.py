import numpy as np
from matplotlib.collections import PathCollection

import sweeps
from sweeps.results.loading import Run
from sweeps.views import Picture, Table, display


def shown(folder, kind):
    return [item for item in display.items(Run(folder)) if isinstance(item, kind)]


def dots(picture):
    """How many points each labelled scatter has."""
    drawn = (each for axes in display.figure(picture).axes for each in axes.collections)
    return {c.get_label(): len(c.get_offsets()) for c in drawn if isinstance(c, PathCollection)}


def test_the_papers_figures(tmp_path):
    assert (sweeps.run("valleys", out=tmp_path).status == "ok").all()
    pictures = {picture.name: dots(picture) for picture in shown(tmp_path, Picture)}
    assert list(pictures) == [*(f"fig{n:02}" for n in (1, 3, *range(5, 14))), "lddn"]
    assert sum(pictures["fig01"].values()) > 20
    for name in "fig06", "fig12", "lddn":
        assert min(pictures[name]["root valley"], pictures[name]["predicted: root valley"]) > 100
    assert "root valley" not in pictures["fig08"]
    distances = shown(tmp_path, Table)[0].frame.set_index(["surface", "prediction"])["median"]
    assert distances["linear", "root"] < 0.01 and distances["linear", "sample"] < 0.05


def test_the_figures_that_one_surface_allows(tmp_path):
    sweeps.run("valleys", out=tmp_path, set={"grid.case": [{"net": "tanh"}]})
    assert [picture.name for picture in shown(tmp_path, Picture)] == ["fig12"]


def test_the_papers_claims(tmp_path):
    cases = [{"net": "linear", "length": [7, 25]}, {"net": "tanh", "length": 15}]
    sweeps.run("valley-claims", out=tmp_path, set={"repeats": 8, "grid.case": cases})
    every, roots, _ = (table.frame for table in shown(tmp_path, Table))
    short, long, tanh = every.itertuples()
    assert (short.valleys, long.valleys) == (5, 23) and tanh.valleys > 13
    assert long.width < short.width / 3 and long.shift < 1e-6 < short.shift
    assert np.diff(roots[roots.net == "linear"].depth) > 3
    assert len(display.figure(shown(tmp_path, Picture)[0]).axes) == 4


def test_a_large_surface_is_drawn_from_its_preview(tmp_path):
    params = {"w1": {"points": 2500}, "w2": {"points": 900}, "valleys": False}
    sweeps.run({"experiment": "surface", "params": params}, out=tmp_path)
    (picture,) = shown(tmp_path, Picture)
    drawn = display.figure(picture).axes[0].images[0].get_array()
    cells = sweeps.load(tmp_path, "cells", columns=["log10_sse"]).to_numpy().reshape(900, 2500)
    assert np.array_equal(drawn, cells[::2, ::4])


def test_many_trials_of_every_shape(tmp_path):
    axes = [{"value": {"points": points}} for points in (1, 12)]
    grid = {"w1": axes, "w2": axes, "valleys": [True, False]}
    sweeps.run({"experiment": "surface", "repeats": 4, "grid": grid}, out=tmp_path)
    assert shown(tmp_path, Table)[0].note == "The first 30 of 32."
    (picture,) = shown(tmp_path, Picture)
    assert picture.title == "9 of 32 surfaces" and display.image(picture, "png")
