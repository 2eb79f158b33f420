"""The usual summary of a sweep, then its best setting against the baseline, and its confusions."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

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
CLEARLY_LESS = 0.95  # of the baseline's RMSE


def view(run: Run) -> Iterator[Item]:
    yield from (search if run.spec["search"] else summary).view(run)
    best = best_networks(run)
    if best.empty:
        return
    part = "test" if _has(best, "test_accuracy") or _has(best, "test_rmse") else "validation"
    subject = "the best setting" if len(best) < len(run.trials) else "the model"
    confusion = _confusion(run, best, part)
    if len(confusion):
        yield from _matrix(confusion, f"Confusion matrix of {subject} on the {part} sequences")
    if _has(best, "read_steps"):
        yield (
            f"Each sequence was read as up to {best['read_steps'].max():,.0f} steps of "
            f"{best['read_channels'].max():,.0f} channels. If those are swapped, set `channels`."
        )
    if _has(best, "gaps_filled"):
        yield f"{best['gaps_filled'].max():,.0f} missing values (gaps) were filled {GAP_RULE}."
    if _has(best, "test_overlap"):
        yield (
            f"{best['test_overlap'].max():,.0f} test sequences are also in the training file, "
            "so the test score flatters."
        )
    if _has(best, "baseline_accuracy") and len(confusion):
        ours, baseline = best[f"{part}_accuracy"].mean(), best["baseline_accuracy"].mean()
        size = confusion.groupby("trial")["count"].sum().mean()
        yield (
            f"The {part} accuracy of {subject} is {ours:.4g}, and that of the majority-class "
            f"baseline {baseline:.4g}"
            + _verdict(ours > baseline + 1e-12, intervals.wilson(ours * size, size)[0] > baseline)
        )
    if _has(best, "baseline_rmse"):
        ours, baseline = best[f"{part}_rmse"].mean(), best["baseline_rmse"].mean()
        yield (
            f"The {part} RMSE of {subject} is {ours:.4g}, and that of the baseline, the training "
            f"mean, {baseline:.4g}" + _verdict(ours < baseline, ours < CLEARLY_LESS * baseline)
        )


def _has(trials: pd.DataFrame, metric: str) -> bool:
    return metric in trials and bool(trials[metric].notna().any())


def _verdict(better: bool, clearly: bool) -> str:
    if not better:
        return ": the model does not beat the baseline."
    return "." if clearly else ": the model does not beat the baseline by more than luck might."


def _confusion(run: Run, trials: pd.DataFrame, part: str) -> pd.DataFrame:
    if "confusion" not in run.manifest.tables:
        return pd.DataFrame()
    chosen = [("trial", "in", trials["trial"].tolist()), ("part", "==", part)]
    return run.load("confusion", filters=chosen)


def _matrix(rows: pd.DataFrame, title: str) -> Iterator[Item]:
    classes = sorted({*rows["label"], *rows["predicted"]}, key=_natural)
    if len(classes) > MOST_DRAWN:
        return
    counts = rows.groupby(["label", "predicted"])["count"].sum().unstack(fill_value=0)
    counts = counts.reindex(index=classes, columns=classes, fill_value=0)
    if (networks := rows["trial"].nunique()) > 1:
        title += f", summed over {networks} networks"
    if len(classes) <= MOST_PRINTED:
        frame = counts.rename_axis(index="true \\ predicted", columns=None)
        yield Table(title, frame.reset_index(allow_duplicates=True))
    yield Picture("confusion", title, partial(_draw, counts), (6.0, 5.0))


def _natural(name: str) -> tuple[int, str]:
    """Puts class 2 before class 10."""
    return len(name) if name.isdigit() else 0, name


def _draw(counts: pd.DataFrame, figure: "Figure") -> None:
    axes, shares = figure.subplots(), counts.div(counts.sum(axis=1).clip(lower=1), axis=0)
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    names, few = [name[:20] for name in counts.index], len(counts) <= MOST_PRINTED
    text: dict[str, Any] = {"parse_math": False, "fontsize": 10 if few else 5}
    upright = few and max(map(len, names)) <= 5
    axes.set_xticks(range(len(names)), names, rotation=0 if upright else 90, **text)
    axes.set_yticks(range(len(names)), names, **text)
    axes.set(xlabel="predicted class", ylabel="true class")
    for row, column in np.argwhere(counts.to_numpy()) if few else ():
        colour = "white" if shares.iat[row, column] > 0.5 else "black"
        axes.text(column, row, counts.iat[row, column], ha="center", va="center", color=colour)
    figure.colorbar(image, label="share of the true class")
