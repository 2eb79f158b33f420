"""The summary that any results have."""

from collections.abc import Iterator

import pandas as pd

from sweeps.results.loading import Run
from sweeps.results.summary import summarize
from sweeps.views import Item, Table
from sweeps.views.formats import exact, text

MAX_ROWS = 60


def view(run: Run) -> Iterator[Item]:
    if run.trials.empty:
        return
    summary = summarize(run.trials, repeats=run.spec["repeats"])
    table = readable(summary.head(MAX_ROWS))
    if len(summary) > MAX_ROWS:
        more = f"The first {MAX_ROWS} of {len(summary):,} settings; --format csv has all."
        table = Table(table.title, table.frame, f"{table.note} {more}".strip())
    yield table


def readable(summary: pd.DataFrame, title: str = "Means, with 95% intervals") -> Table:
    """A frame from `summarize`, with each mean and its interval in one cell."""
    metrics = [
        name[:-5] for name in summary if name.endswith("_high") and f"{name[:-5]}_mean" in summary
    ]
    ends = {f"{name}_{end}" for name in metrics for end in ("mean", "low", "high")}
    frame = pd.DataFrame({name: summary[name].map(exact) for name in summary if name not in ends})
    for name in metrics:
        triples = summary[[f"{name}_mean", f"{name}_low", f"{name}_high"]].itertuples(index=False)
        frame[name] = [with_interval(*triple) for triple in triples]
    note = ""
    if "complete" in frame and not summary["complete"].all():
        count = "count_trials" if "count_trials" in frame else "count"
        frame[count] += summary["complete"].map({True: "", False: "*"})
        note = "* incomplete: some repeats have not run."
    empty = [name for name in ("failed", "diverged") if name in frame and not summary[name].any()]
    return Table(title, frame.drop(columns=["complete", *empty], errors="ignore"), note)


def with_interval(mean: float, low: float, high: float) -> str:
    return (
        text(mean) if pd.isna(low) or low == high else f"{text(mean)} [{text(low)}, {text(high)}]"
    )
