"""Gathers what a report shows. A part that breaks is reported, and costs none of the others."""

import logging
import traceback
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from sweeps.errors import printable
from sweeps.results.loading import Run
from sweeps.results.selection import Selection
from sweeps.views import Item, Picture, Table, display, search
from sweeps.views.plots import choosing

logger = logging.getLogger(__name__)


class Problem(NamedTuple):
    """Stands in the place of a part that raised."""

    message: str
    traceback: str


@contextmanager
def surviving(what: str, shown: list[Any]) -> Iterator[None]:
    """An error becomes a `Problem` at the end of `shown`, and a line on standard error."""
    try:
        yield
    except (Exception, SystemExit) as error:
        message = printable(f"{what} failed: {type(error).__name__}: {error}")
        logger.warning(message)
        shown.append(Problem(message, traceback.format_exc()))


@contextmanager
def each_warning_once() -> Iterator[None]:
    """While a report is written again and again."""
    said: Counter[str] = Counter()

    def is_new(record: logging.LogRecord) -> bool:
        said[record.getMessage()] += 1
        return said[record.getMessage()] == 1

    logger.addFilter(is_new)
    try:
        yield
    finally:
        logger.removeFilter(is_new)


def gathered(what: str, items: Iterable[Item]) -> list[Item | Problem]:
    """The items, as far as they come."""
    shown: list[Item | Problem] = []
    with surviving(what, shown):
        for item in items:
            shown.append(item)
    return shown


def findings(chosen: Selection, trust: bool) -> list[Item | Problem]:
    """What each folder's own views yield, and a search's winner."""
    shown: list[Item | Problem] = []
    for name, run in chosen.runs.items():
        own = _findings(run, trust) if len(run.trials) else []
        shown += [_from(name, item) for item in own] if chosen.several else own
    return shown


def standard_plots(chosen: Selection) -> list[Item | Problem]:
    return gathered("The view plots", choosing.pictures(chosen))


def warn_of_damage(chosen: Selection) -> None:
    for line in chosen.damaged:
        logger.warning(printable(line))


def _findings(run: Run, trust: bool) -> list[Item | Problem]:
    shown: list[Item | Problem] = []
    views, remarks = display.usable_views(run, trust)
    if run.spec.get("search"):
        views = {"search": search.view, **views}
    for name, view in views.items():
        if name not in ("summary", "plots"):  # they have sections of their own
            shown += gathered(f"The view {name}", display.items_of(view, run))
    for remark in remarks:
        logger.warning(printable(remark))
    return [*_without_repeats(shown), *remarks]


def _without_repeats(shown: list[Item | Problem]) -> list[Item | Problem]:
    """An experiment's view of a search may begin with the standard one."""
    keys = [display.written([i], "table") if isinstance(i, Table | str) else id(i) for i in shown]
    return list(dict(zip(keys, shown, strict=True)).values())


def _from(folder: str, item: Item | Problem) -> Item | Problem:
    if isinstance(item, Table | Picture):
        return replace(item, title=f"{folder}: {item.title}")
    return f"{folder}: {item}" if isinstance(item, str) else item
