"""The usual summary of a sweep, then its best setting against the baseline, and its confusions."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from sweeps.experiments.classify.examples import GAP_RULE
from sweeps.experiments.training.choosing import best_networks
from sweeps.results import intervals
from sweeps.results.loading import Run
from sweeps.views import Item, Picture, Table, search, summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_PRINTED = 12  # classes in the printed matrix, and with counts in the picture
MOST_DRAWN = 60


def view(run: Run) -> Iterator[Item]:
    yield from (search if run.spec["search"] else summary).view(run)
    best = best_networks(run)
    if best.empty:
        return
    part = "test" if _has(best, "test_accuracy") or _has(best, "test_rmse") else "validation"
    subject = "the best setting" if len(best) < len(run.trials) else "the model"
    if "confusion" in run.manifest.tables:
        yield from _confusions(run, best, part, subject)
    if _has(best, "gaps_filled"):
        yield f"{best['gaps_filled'].max():,.0f} missing values (gaps) were filled {GAP_RULE}."
    if _has(best, "test_overlap"):
        yield (
            f"{best['test_overlap'].max():,.0f} test sequences are also in the training file, "
            "so the test score flatters."
        )
    if _has(best, "baseline_accuracy"):
        yield _verdict(best, part, "accuracy", subject)
    if _has(best, "baseline_rmse"):
        yield _verdict(best, part, "rmse", subject)


def _has(trials: pd.DataFrame, metric: str) -> bool:
    return metric in trials and bool(trials[metric].notna().any())


def _verdict(trials: pd.DataFrame, part: str, measure: str, subject: str) -> str:
    ours, theirs = (trials[f"{name}_{measure}"].astype(float) for name in (part, "baseline"))
    classes = measure == "accuracy"
    gain = (ours - theirs if classes else theirs - ours).dropna()
    baseline = "the majority-class baseline" if classes else "the baseline, the training mean,"
    figures = (
        f"The {part} {'accuracy' if classes else 'RMSE'} of {subject} is {ours.mean():.4g}, "
        f"and {baseline} has {theirs.mean():.4g}"
    )
    if not gain.mean() > 1e-12:
        return f"{figures}: the model does not beat the baseline."
    low, _ = intervals.student(gain.mean(), gain.std(), len(gain))
    return f"{figures}: too close to tell apart." if low <= 0 else f"{figures}."


def _confusions(run: Run, best: pd.DataFrame, part: str, subject: str) -> Iterator[Item]:
    chosen = [("trial", "in", best["trial"].tolist()), ("part", "==", part)]
    rows = run.load("confusion", filters=chosen)
    classes = sorted({*rows["label"], *rows["predicted"]})
    if not 0 < len(classes) <= MOST_DRAWN:
        return
    counts = rows.groupby(["label", "predicted"])["count"].sum().unstack(fill_value=0)
    counts = counts.reindex(index=classes, columns=classes, fill_value=0)
    title = f"Confusion matrix of {subject} on the {part} sequences"
    if (networks := rows["trial"].nunique()) > 1:
        title += f", summed over {networks} networks"
    if len(classes) <= MOST_PRINTED:
        frame = counts.rename_axis(index="true \\ predicted", columns=None)
        yield Table(title, frame.reset_index(allow_duplicates=True))
    yield Picture("confusion", title, partial(_draw, counts), (6.0, 5.0))


def _draw(counts: pd.DataFrame, figure: "Figure") -> None:
    axes, shares = figure.subplots(), counts.div(counts.sum(axis=1).clip(lower=1), axis=0)
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    names, few = [name[:20] for name in counts.index], len(counts) <= MOST_PRINTED
    text = {"parse_math": False, "fontsize": 10 if few else 5}
    upright = few and max(map(len, names)) <= 5
    axes.set_xticks(range(len(names)), names, rotation=0 if upright else 90, **text)
    axes.set_yticks(range(len(names)), names, **text)
    axes.set(xlabel="predicted class", ylabel="true class")
    for row, column in np.argwhere(counts.to_numpy()) if few else ():
        colour = "white" if shares.iat[row, column] > 0.5 else "black"
        axes.text(column, row, counts.iat[row, column], ha="center", va="center", color=colour)
    figure.colorbar(image, label="share of the true class")
