"""The counterparts of the figures of Phan and Hagan (2013), from the `valleys` spec."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from rnn_kernels.surfaces import theory
from sweeps.experiments.surface.views.surface import Map, distances, finished, legend
from sweeps.views import Item, Picture, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from sweeps.results.loading import Run

SINGLE, DOUBLE = (6.4, 5.4), (11.0, 5.0)
FAINT = 0.35  # found valleys, under predicted curves


def view(run: "Run") -> Iterator[Item]:
    maps, lengths = {}, {}
    trials = finished(run)
    roles = np.array([_role(run, trial) for _, trial in trials.iterrows()], str)
    for role, group in trials.assign(length=trials.length.fillna(0)).groupby(roles):
        # Of two lengths, the longer is the paper's 15 and the shorter its 7.
        group = group.sort_values(["length", "repeat"], ascending=[False, True])
        longest, shortest = group.iloc[0], group.drop_duplicates("length").iloc[-1]
        for name, trial in (role, longest), (f"short {role}", shortest):
            maps[name], lengths[name] = Map(run, trial.trial), trial.length
    names = [name for name in ("linear", "average", "tanh", "LDDN") if name in maps]
    if not names and "profile" not in maps:
        yield "No surface has finished yet."
        return

    parts = [maps[name].predictions.assign(surface=name, Q=lengths[name] or "") for name in names]
    if parts and len(predictions := pd.concat(parts)):
        yield Table(
            "Distance along w1 from the paper's predictions to the nearest valley found",
            distances(predictions, ["surface", "Q"]),
            "root: eq. 25, 43-50 or 53; sample: eq. 39; intrinsic: g(Q-1) = 0; ridge: eq. 40. The "
            "last three are of the linearised network.",
        )
    if "linear" in maps and len(roots := maps["linear"].load("roots")):
        yield Table("Frozen roots of the input (eq. 15-17)", roots[["root", "frozen_at"]])

    if "linear" in maps and len(found := maps["linear"].valleys):
        share = 1 - theory.stable(found.w1.to_numpy(), found.w2.to_numpy()).mean()
        yield f"{share:.0%} of the linear net's valley points lie outside the stable triangle."

    def figure(name: str, title: str, draw: Callable[..., None], *roles: str) -> Iterator[Picture]:
        def fill(figure: "Figure") -> None:
            draw(figure, *(maps[role] for role in roles))
            figure.suptitle(title, fontsize=11)
            legend(figure)

        if all(role in maps for role in roles):
            yield Picture(name, title, fill, DOUBLE if draw in WIDE else SINGLE)

    def over(*kinds: str) -> Callable[..., None]:
        return partial(_valleys, kinds)

    yield from figure("fig01", "Fig. 1: error along the search direction", _profile, "profile")
    yield from figure("fig03", "Fig. 3: the linear net's stable region", _stability, "linear")
    yield from figure("fig05", "Fig. 5: the linear net's error surface", _relief, "linear")
    yield from figure("fig06", "Fig. 6: its valleys, with eq. 25", over("root"), "linear")
    yield from figure("fig07", "Fig. 7: the average surface (eq. 33)", _map, "average")
    yield from figure("fig08", "Fig. 8: intrinsic valleys", over("intrinsic"), "average")
    if length := lengths.get("short average"):
        title = "Fig. 9: impulse responses in the intrinsic valleys"
        yield from figure("fig09", title, partial(_impulses, length), "short average")
    yield from figure("fig10", "Fig. 10: sample valleys, with eq. 39", over("sample"), "linear")
    title = "Fig. 11: sample valleys beside intrinsic ones"
    yield from figure("fig11", title, over("intrinsic"), "linear")
    yield from figure("fig12", "Fig. 12: the tanh net, with eq. 43-50", _nonlinear, "tanh")
    title = "Fig. 13: from linear to tanh on a short sequence"
    yield from figure("fig13", title, _movement, "short linear", "short tanh")
    yield from figure("lddn", "A linear LDDN, with eq. 53-54", _general, "LDDN")


def _role(run: "Run", trial: pd.Series) -> str:
    if Map(run, trial.trial).axes.points.min() == 1:
        return "profile"
    if trial.net not in ("linear", "tanh", '"linear"', '"tanh"'):
        return "LDDN"
    return "average" if trial.average else trial.net.strip('"')


def _profile(figure: "Figure", surface: Map) -> None:
    surface.profile(figure.subplots())


def _map(figure: "Figure", surface: Map) -> None:
    surface.draw(figure.subplots())


def _valleys(kinds: tuple[str, ...], figure: "Figure", surface: Map) -> None:
    axes = figure.subplots()
    _regions(axes)
    _compare(axes, surface, *kinds)


def _compare(axes: "Axes", surface: Map, *kinds: str) -> None:
    surface.found(axes, alpha=FAINT)
    surface.predicted(axes, kinds)
    surface.frame(axes)


def _regions(axes: "Axes") -> None:
    axes.fill([-2, 2, 0], [-1, -1, 1], color="#e69f00", alpha=0.2, lw=0, label="stable")
    w1 = np.linspace(-12, 12, 481)
    axes.plot(w1, -(w1**2) / 4, "--", color="0.4", lw=0.8, label="complex poles below (eq. 22)")


def _stability(figure: "Figure", surface: Map) -> None:
    axes = figure.subplots()
    _regions(axes)
    w1, w2 = np.meshgrid(np.linspace(-3, 3, 241), np.linspace(-2, 2, 161))
    largest = np.abs(theory.poles(w1, w2)[..., 0])
    contours = axes.contour(w1, w2, largest, [0.5, 1, 1.5, 2], colors="0.3", linewidths=0.6)
    axes.clabel(contours, inline=False, fontsize=8)
    _compare(axes, surface)
    axes.set(xlim=(-3, 3), ylim=(-2, 2))
    axes.set_title("contours: magnitude of the larger pole", fontsize=9)


def _relief(figure: "Figure", surface: Map) -> None:
    w1, w2, levels = surface.grid
    axes = figure.add_subplot(1, 2, 1, projection="3d")
    axes.plot_surface(*np.meshgrid(w1, w2), levels, rcount=80, ccount=200, cmap="viridis")
    axes.set(xlabel="w1", ylabel="w2", title="log10 SSE")
    axes.view_init(40, -70)
    axes.set_box_aspect(None, zoom=0.85)
    surface.shade(flat := figure.add_subplot(1, 2, 2))
    surface.frame(flat)


def _impulses(length: float, figure: "Figure", surface: Map) -> None:
    axes, valleys, w2 = figure.subplots(), surface.valleys, surface.valleys.w2.min()

    def response(w1: float) -> tuple[range, list[float]]:
        g = [0.0, 1.0]
        while len(g) < length:
            g.append(w1 * g[-1] + w2 * g[-2])  # eq. 4
        return range(1, len(g)), g[1:]

    for w1 in valleys.w1[valleys.w2 == w2]:
        axes.plot(*response(w1), "o-", label=f"found at w1 = {w1:z.2f}")
    for w1 in theory.intrinsic_valleys(int(length), np.array([w2]))[1]:
        axes.plot(*response(w1), ":", color="k", lw=1, label="predicted: g(Q-1) = 0")
    axes.set_title(f"Q = {length:g}, w2 = {w2:g}", fontsize=9)
    axes.axhline(0, color="0.6", lw=0.6)
    axes.set(xlabel="i", ylabel="g(i)")


def _nonlinear(figure: "Figure", surface: Map) -> None:
    left, right = figure.subplots(1, 2)
    surface.shade(left)
    surface.frame(left)
    _compare(right, surface, "root")


def _general(figure: "Figure", surface: Map) -> None:
    left, right = figure.subplots(1, 2)
    surface.shade(left)
    surface.frame(left)
    _compare(right, surface, "root", "sample")


def _movement(figure: "Figure", linear: Map, tanh: Map) -> None:
    left, right = figure.subplots(1, 2)
    _compare(left, linear, "sample")
    _compare(right, tanh, "sample")
    left.set_title("linear", fontsize=10)
    right.set_title("tanh, under the linear net's predictions", fontsize=10)


WIDE = (_relief, _nonlinear, _general, _movement)
