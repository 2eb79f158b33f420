"""`show`: results as text, from one folder or several, once or as they come in."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from sweeps.errors import SpecError, printable, suggestion
from sweeps.results.best import objectives
from sweeps.results.loading import Run
from sweeps.results.metrics import named_metrics
from sweeps.results.selection import Places, Selection
from sweeps.results.status import is_running, status_of
from sweeps.results.summary import Choice, Names, Summary, summary_of
from sweeps.results.where import matching
from sweeps.views import Item, Table, display, formats, listing, search, watching
from sweeps.views import summary as summaries
from sweeps.views.failures import failures

DATA_WRITERS = {"csv": formats.csv, "json": formats.json_records}
MAX_FAILURES = 3
PRINTED_LINES = 5


@dataclass(frozen=True)
class Query:
    """What `show` was asked for in place of a folder's views."""

    where: str | None
    by: list[str]
    compare: tuple[Choice, Choice] | None
    sort: list[str]
    top: int | None
    metrics: list[str]
    stat: str | None
    trials: bool

    def __post_init__(self) -> None:
        if self.stat and self.stat not in summaries.TITLES:
            raise SpecError(f"--stat {self.stat}: {suggestion(self.stat, summaries.TITLES)}")
        if self.top is not None and self.top < 1:
            raise SpecError(f"--top {self.top}: must be at least 1")
        if self.trials and (self.by or self.compare or self.stat):
            raise SpecError("--trials lists single trials; leave out --by, --compare and --stat")


def show(
    folder: Places,
    *,
    all: bool = False,
    where: str | None = None,
    by: Names | None = None,
    compare: tuple[Choice, Choice] | None = None,
    sort: Names | None = None,
    top: int | None = None,
    metrics: Names | None = None,
    stat: str | None = None,
    trials: bool = False,
    format: str = "table",
    watch: bool = False,
    trust: bool = False,
) -> None:
    """Print a folder's views. Given several folders or a choice of rows or columns, or as csv or
    json, print the summary instead.

    all: include the trials of earlier specs.
    where, by, compare, metrics: as for `summarize`.
    sort: columns, lowest first, or highest for `-name`. A metric stands for its mean.
    top: how many rows; without `sort`, a search's best.
    stat: `interval` (the default), `std` (the default in LaTeX) or `median`.
    trials: a row for each trial, in place of one for each setting.
    format: table, markdown, latex, csv or json.
    watch: print again as results come in, until the sweep ends.
    trust: run the views that someone else's folder names.
    """
    if format not in (known := [*display.WRITERS, *DATA_WRITERS]):
        raise SpecError(f"--format {format}: {suggestion(format, known)}")
    query = Query(where, _names(by), compare, _names(sort), top, _names(metrics), stat, trials)

    def text(chosen: Selection) -> str:
        if format in DATA_WRITERS:
            return _data(chosen, query, format)
        return display.written(_items(chosen, query, format, trust), format)

    if watch:
        watching.keep_printing(folder, all, text)
    else:
        print(text(Selection.open(folder, all, lenient=True)))


def _names(given: Names | None) -> list[str]:
    return [given] if isinstance(given, str) else list(given or ())


def _data(chosen: Selection, query: Query, format: str) -> str:
    """Only the data go to standard output."""
    notes = []
    if query.trials:
        frame = _trials(chosen, query)
        wanted = named_metrics(frame, chosen.metrics, query.metrics) if len(frame) else []
        others = frame.columns.difference(chosen.metrics, sort=False)
        frame = frame[list(dict.fromkeys([*others, *wanted]))]
    else:
        summary, _ = _summary(chosen, query)
        frame, notes = summary.frame(), summaries.text_caveats(summary)
    for note in [*notes, *chosen.damaged]:
        print(printable(note), file=sys.stderr)
    data = DATA_WRITERS[format](frame)
    return printable(data) if sys.stdout.isatty() else data


def _items(chosen: Selection, query: Query, format: str, trust: bool) -> Iterator[Item]:
    asked = chosen.several or chosen.first.all or any(vars(query).values())
    own_views = set(chosen.first.spec.get("views") or ()) - {"summary", "search", "plots"}
    for_paper = format == "latex" and not own_views
    if chosen.trials.empty:
        pass
    elif query.trials:
        trials = _trials(chosen, query)
        metrics = named_metrics(trials, chosen.metrics, query.metrics)
        yield listing.trial_table(chosen, trials, metrics)
    elif for_paper and not asked and objectives(chosen.first):
        yield from search.outcome(chosen.first, "std")
    elif for_paper or asked:
        yield _summary_table(chosen, query, format)
    else:
        yield from display.items(chosen.first, trust)
    for run in chosen.runs.values():
        if chosen.several and objectives(run) and len(run.trials) and not any(vars(query).values()):
            yield f"{run.folder}:"
            yield from search.view(run)
        if format == "table":
            yield from _news(run, with_failures=not asked)
    yield "\n".join(display.census(run) for run in chosen.runs.values())


def _news(run: Run, with_failures: bool) -> Iterator[Item]:
    """The commonest failures with their last printed lines, and what is running."""
    for group in failures(run, MAX_FAILURES)[0] if with_failures else ():
        if group.traceback:
            printed = [f"  | {line}" for line in group.printed[-PRINTED_LINES:]]
            lines = [f"{group.heading}: {group.message}", *printed, f"  {group.command('trial')}"]
            yield "\n".join(lines)
    if running := listing.running_table(run):
        yield running
    if is_running(run.manifest) and run.spec.get("search"):
        status = status_of(run)
        planned = f" of {status.planned:,}" if status.planned else ""
        yield f"Searching: {status.done:,}{planned} {status.unit}."


def _trials(chosen: Selection, query: Query) -> pd.DataFrame:
    trials = chosen.trials
    if query.where and len(trials):
        trials = trials[matching(trials, query.where)]
    if (sort := _sort(chosen, query)) and len(trials):
        trials = trials.iloc[summaries.order(dict(trials.items()), sort)]
    return trials.iloc[: query.top]


def _summary(chosen: Selection, query: Query) -> tuple[Summary, int]:
    """The rows that were asked for, and how many there were before `top`."""
    if chosen.trials.empty:  # then no column is known yet
        query = Query(None, [], None, [], None, [], None, False)
    metrics = named_metrics(chosen.trials, chosen.metrics, query.metrics)
    sort = _sort(chosen, query)
    sorting = [name.removeprefix("-") for name in sort]
    metrics = metrics + [n for n in [*chosen.metrics, "seconds"] if n in sorting]
    summary = summary_of(
        chosen.trials,
        chosen.varying,
        list(dict.fromkeys(metrics)),
        query.by or None,
        query.where,
        query.compare,
        chosen.repeats,
    )
    if sort:
        summary = summaries.sorted_by(summary, sort)
    return summary.take(slice(query.top)), len(summary)


def _sort(chosen: Selection, query: Query) -> list[str]:
    if query.sort or not query.top:
        return query.sort
    goals = [goal for run in chosen.runs.values() for goal in objectives(run).items()]
    return [
        f"-{name}" if direction == "maximize" else name
        for name, direction in goals[:1]
        if name in chosen.trials
    ]


def _summary_table(chosen: Selection, query: Query, format: str) -> Table:
    summary, total = _summary(chosen, query)
    notes = [f"{len(summary):,} of {total:,} rows."] if len(summary) < total else []
    if query.where:
        notes.append(f"Only the trials where {query.where}.")
    for_paper = format == "latex" and not query.compare
    table = summaries.readable(summary, query.stat or ("std" if for_paper else "interval"), notes)
    if query.compare:
        first, second = (", ".join(f"{k}={v}" for k, v in side.items()) for side in query.compare)
        title = f"({first}) minus ({second}), paired by seed: {table.title.lower()}"
        return replace(table, title=title)
    if for_paper and _counts_are_alike(summary, table):
        title = f"{table.title} of {summary.counts['count'].iloc[0]:,} trials"
        return Table(title, table.frame.drop(columns="count"), table.note)
    return table


def _counts_are_alike(summary: Summary, table: Table) -> bool:
    """Whether a caption can say what the `count` column does."""
    counts = summary.counts
    own = "count" not in [*summary.settings, *summary.metrics] and table.frame.shape[1] > 1
    return own and len(np.unique(counts["count"])) == 1 and bool(counts["complete"].all())
