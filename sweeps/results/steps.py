"""What trials left step by step: their learning curves, and what they printed."""

from collections.abc import Collection, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sweeps.results.frames import to_frame
from sweeps.results.loading import Run
from sweeps.results.metrics import as_numbers
from sweeps.storage.columns import is_json, metric_column

STEP_NAMES = ("epoch", "step", "iteration")
MAX_LABELS = 6  # that get a curve each


class CurveTable(NamedTuple):
    """A table that holds learning curves."""

    name: str
    step: str
    values: list[str]  # the columns of numbers, in the order of the trials' metrics
    labels: list[str]  # the columns of text, such as a split

    def series(self, rows: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
        """From `steps_of`: each curve's name, and the `trial`, `step` and `value` of its points.

        A long table, such as (epoch, split, loss), has a curve for each label.
        """
        is_long = self.labels and rows.duplicated(["trial", self.step]).any()
        groups = rows.groupby(self.labels, dropna=False) if is_long else [((), rows)]
        parts = list(islice(groups, MAX_LABELS))
        for name in (name for name in self.values if name in rows):
            for labels, part in parts:
                points = {"trial": part["trial"], "step": part[self.step], "value": part[name]}
                if part[name].notna().any():
                    curve = pd.DataFrame(points).dropna()
                    curve = _spread(curve) if self.name == "progress" else curve
                    yield " ".join(map(str, [*labels, name])), curve


def curve_tables(run: Run, leading: Collection[str] = ()) -> Iterator[CurveTable]:
    """`progress` first; then `curves`, `history`, and any other that has an `epoch`."""
    for name in sorted(run.tables, key=lambda name: name != "progress"):
        if name in ("trials", "candidates", "suggestions"):
            continue
        schema = run.stored.schema(name)
        numbers = [
            f.name
            for f in schema
            if pa.types.is_integer(f.type) or pa.types.is_floating(f.type) or is_json(f)
        ]
        named = name in ("progress", "curves", "history") or "epoch" in numbers
        if not named or len(numbers) < 2:
            continue
        steps = ("step", *STEP_NAMES) if name == "progress" else STEP_NAMES
        step = next((each for each in steps if each in numbers), numbers[0])
        counters = (step, *STEP_NAMES, metric_column("step", ["step"]))
        values = dict.fromkeys(n for n in numbers if n not in counters)
        ordered = dict.fromkeys([*(n for n in leading if n in values), *values])
        labels = [f.name for f in schema if pa.types.is_string(f.type) and f.name not in numbers]
        if ordered:
            yield CurveTable(name, step, list(ordered), [n for n in labels if n != "trial"])


def thinned(rows: pd.DataFrame, by: str, most: int) -> pd.DataFrame:
    """At most `most` rows of each group, evenly spread, with its first and its last."""
    groups = rows.groupby(by, sort=False)[by]
    place, last = groups.cumcount().to_numpy(), groups.transform("size").to_numpy() - 1
    stride = np.maximum(last, 1)
    return rows[place * (most - 1) // stride != (place - 1) * (most - 1) // stride]


def steps_of(run: Run, table: CurveTable, trials: Collection[str], most: int) -> pd.DataFrame:
    """These trials' rows, with the first `most` values as floats: NaN unless they are finite."""
    values = table.values[:most]
    names = ["trial", table.step, *table.labels, *values]
    rows = to_frame(run.stored.table(table.name, names, _among(trials)))
    for name in (table.step, *values):
        numbers = as_numbers(rows[name])
        rows[name] = np.nan if numbers is None else numbers
    return rows.dropna(subset=table.step).sort_values(table.step, kind="stable")


def printed_by(run: Run, trials: Collection[str], last: int | None = None) -> dict[str, str]:
    """What each of these ended trials printed, if anything; or the `last` characters of it."""
    if "printed" not in run.tables or not len(trials):
        return {}
    schema = run.stored.schema("printed")  # a user's own table may have the name
    if "text" not in schema.names or not pa.types.is_string(schema.field("text").type):
        return {}
    rows = run.stored.table("printed", ["trial", "text"], _among(trials))
    texts = pc.utf8_slice_codeunits(rows["text"], -last) if last else rows["text"]
    return dict(zip(rows["trial"].to_pylist(), texts.fill_null("").to_pylist(), strict=True))


def _spread(curve: pd.DataFrame) -> pd.DataFrame:
    """Several values within one step, such as batches' losses, lead evenly up to that step."""
    if not curve.duplicated(["trial", "step"]).any():
        return curve
    steps = curve.groupby(["trial", "step"])["step"]
    return curve.assign(step=curve["step"] - 1 + (steps.cumcount() + 1) / steps.transform("size"))


def _among(trials: Collection[str]) -> pc.Expression:
    return pc.field("trial").isin(pa.array(list(trials), pa.string()))
