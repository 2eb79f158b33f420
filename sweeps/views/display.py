"""Runs a folder's views, and prints or saves what they yield."""

import inspect
import io
import pkgutil
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from sweeps import catalog
from sweeps.errors import SpecError, printable, suggestion
from sweeps.results.loading import Run
from sweeps.storage.disk import plain_errors, write_file
from sweeps.storage.trust import trusted
from sweeps.trial import FAILURES
from sweeps.views import Item, Picture, Table, formats, latex, summary, svg

if TYPE_CHECKING:
    from matplotlib.figure import Figure

View = Callable[..., Any]

# How each format writes a table and a remark.
WRITERS: dict[str, tuple[Callable[[Table], str], Callable[[str], str]]] = {
    "table": (formats.aligned, str),
    "markdown": (formats.markdown, formats.markdown_text),
    "latex": (latex.tabular, latex.comment),
}


def conclude(run: Run) -> None:
    """What a run prints and draws when it ends."""
    shown = list(items(run, trust=True))
    print(written([*shown, census(run)], "table"))
    for name, picture in by_file_name(shown).items():
        path = Path(run.folder, "figures", f"{name}.png")
        with plain_errors(path):
            write_file(path, image(picture, "png"))
        print(printable(f"Wrote {path}"))


def written(shown: Iterable[Item], format: str) -> str:
    """Tables and remarks as one text that is safe on a terminal."""
    table, remark = WRITERS[format]
    texts = [
        table(i) if isinstance(i, Table) else remark(i) for i in shown if not isinstance(i, Picture)
    ]
    return printable("\n\n".join(texts))


def census(run: Run) -> str:
    """How many trials there are and how they ended, and whatever else qualifies the results."""
    counts = run.trials["status"].value_counts()
    parts = ", ".join(f"{count:,} {status}" for status, count in counts.items())
    whole = run.all or run.spec.get("search") or len(run.ids) <= len(run.trials)
    planned = "" if whole else f" of {len(run.ids):,}"
    lines = [f"{len(run.trials):,}{planned} trials in {run.folder}{': ' if parts else ''}{parts}."]
    lines += qualifications(run)
    if any(status in counts for status in FAILURES):
        lines.append("The `error` column has the tracebacks; --retry runs those trials again.")
    return printable("\n".join([*lines, *sorted(run.damaged)]))


def qualifications(run: Run) -> list[str]:
    lines = []
    if not run.all and run.others:
        lines.append(f"{run.others:,} other trials are stored there too; --all includes them.")
    if (revisions := run.trials["revision"].nunique()) > 1:
        lines.append(f"They come from {revisions} revisions of the code, accepted with --keep.")
    if unsteady := run.manifest.unsteady:
        lines.append(f"Changed while they ran, and taken for their output: {', '.join(unsteady)}.")
    return lines


def standard_view(run: Run) -> str:
    return "search" if run.spec.get("search") else "summary"


def usable_views(run: Run, trust: bool = False) -> tuple[dict[str, View], list[str]]:
    """The spec's views by name, and a remark for each that the standard one had to replace.

    A view outside the catalog is code that the folder names, so it needs the user's trust.
    """
    views, remarks = {}, []
    for name in run.spec.get("views") or [standard_view(run)]:
        try:
            if name not in catalog.VIEWS and ":" in name and not (trust or trusted(run.folder)):
                raise SpecError(
                    "it is code, and you did not run, submit or fetch this folder; --trust runs it"
                )
            (views[name],) = resolve_views([name], Path(run.manifest.spec_folder))
        except SpecError as error:
            remarks.append(f"The standard view is shown in place of {name}: {error}")
            (views[standard_view(run)],) = resolve_views([standard_view(run)], Path())
    return views, remarks


def items(run: Run, trust: bool = False) -> Iterator[Item]:
    """All that the spec's views yield."""
    if run.trials.empty:
        return
    views, remarks = usable_views(run, trust)
    for name, view in views.items():
        try:
            yield from items_of(view, run)
        except Exception as error:
            if not run.damaged:  # then the fault is the view's, and its traceback helps
                raise
            remarks.append(f"The summary is shown in place of {name}, which raised {error!r}.")
            yield from summary.view(run)
    yield from remarks


def items_of(view: View, run: Run) -> Iterator[Item]:
    wanted = inspect.signature(view).parameters
    given = view(**{name: run if name == "run" else run.load(name) for name in wanted})
    many = isinstance(given, Iterator | list | tuple)
    for number, item in enumerate(given if many else [given]):
        yield _item(item, f"{view.__name__}-{number + 1}" if many else view.__name__)


def resolve_views(names: Sequence[str], folder: Path) -> list[View]:
    functions = []
    for name in names:
        if ":" in name:
            from sweeps.code import program

            functions.append(program.find(name, folder, "views").load())
        elif name in catalog.VIEWS:
            functions.append(pkgutil.resolve_name(catalog.VIEWS[name]))
        else:
            raise SpecError(
                f"views = {name!r}: write file.py:function; or {suggestion(name, catalog.VIEWS)}"
            )
    return functions


def by_file_name(shown: Iterable[object]) -> dict[str, Picture]:
    """The pictures, under names that are safe for files and distinct where case is ignored."""
    named: dict[str, Picture] = {}
    for item in shown:
        if isinstance(item, Picture):
            name = stem = re.sub(r"[^\w-]+", "-", item.name)[-60:].strip("-") or "figure"
            number = 1
            while name.lower() in map(str.lower, named):
                number += 1
                name = f"{stem}-{number}"
            named[name] = item
    return named


def figure(picture: Picture) -> "Figure":
    from matplotlib.figure import Figure

    empty = Figure(picture.size, layout="constrained")
    drawn: Any = picture.draw(empty)  # type: ignore[func-returns-value]
    return drawn if isinstance(drawn, Figure) else empty


def image(picture: Picture, format: str) -> bytes:
    if format == "svg":
        return svg.bounded(figure(picture))
    buffer = io.BytesIO()
    figure(picture).savefig(buffer, format=format, dpi=110)
    return buffer.getvalue()


def _item(item: Any, name: str) -> Item:
    """A user's view may simply return a DataFrame or a Matplotlib figure."""
    if isinstance(item, pd.Series | pd.DataFrame):
        return Table(name, pd.DataFrame(item).reset_index(drop=item.index.names == [None]))
    if hasattr(item, "savefig"):
        return Picture(name, name, lambda _: item)
    return item if isinstance(item, Table | Picture) else str(item)
