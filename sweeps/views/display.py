"""`show`: runs a folder's views, and prints or saves what they yield."""

import inspect
import io
import pkgutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from sweeps import catalog
from sweeps.code import program
from sweeps.errors import SpecError, suggestion
from sweeps.results.loading import Place, Run
from sweeps.results.summary import Choice, summarize
from sweeps.storage.disk import plain_errors, write_file
from sweeps.trial import FAILURES
from sweeps.views import Item, Picture, Table, formats
from sweeps.views.summary import readable

# How each format writes a table and a remark.
WRITERS: dict[str, tuple[Callable[[Table], str], Callable[[str], str]]] = {
    "table": (formats.aligned, str),
    "markdown": (formats.markdown, formats.markdown_text),
    "latex": (formats.latex, formats.latex_comment),
}
DATA_WRITERS = {"csv": formats.csv, "json": formats.json_records}


def show(
    folder: Place,
    *,
    where: str | None = None,
    by: Sequence[str] | None = None,
    compare: tuple[Choice, Choice] | None = None,
    format: str = "table",
) -> None:
    """Print the latest spec's views. With `where`, `by` or `compare`, or as csv or json, print
    the summary instead; see `summarize`. `where` is an expression for `DataFrame.query`."""
    if format not in (known := [*WRITERS, *DATA_WRITERS]):
        raise SpecError(f"--format {format}: {suggestion(format, known)}")
    run = Run(folder)
    if not (where or by or compare or format in DATA_WRITERS):
        print_items([*items(run), census(run)], format)
        return
    trials = _matching(run.trials, where) if where else run.trials
    summary = summarize(trials, by or None, compare=compare, repeats=run.spec.get("repeats"))
    if format in DATA_WRITERS:
        print(DATA_WRITERS[format](summary))
    elif compare:
        first, second = (", ".join(f"{k}={v}" for k, v in side.items()) for side in compare)
        title = f"({first}) minus ({second}), paired by seed, with 95% intervals"
        print_items([readable(summary, title), census(run)], format)
    else:
        print_items([readable(summary), census(run)], format)


def conclude(run: Run) -> None:
    """What a run prints and draws when it ends."""
    shown = list(items(run))
    print_items([*shown, census(run)], "table")
    for picture in (item for item in shown if isinstance(item, Picture)):
        path = Path(run.folder, "figures", f"{picture.name}.png")
        with plain_errors(path):
            write_file(path, image(picture, "png"))
        print(f"Wrote {path}")


def print_items(shown: Sequence[Item], format: str) -> None:
    table, remark = WRITERS[format]
    texts = [
        table(i) if isinstance(i, Table) else remark(i) for i in shown if not isinstance(i, Picture)
    ]
    print("\n\n".join(texts))


def census(run: Run) -> str:
    counts = run.trials["status"].value_counts()
    parts = ", ".join(f"{count:,} {status}" for status, count in counts.items())
    planned = (
        "" if run.spec.get("search") or len(run.ids) == len(run.trials) else f" of {len(run.ids):,}"
    )
    lines = [f"{len(run.trials):,}{planned} trials in {run.folder}{': ' if parts else ''}{parts}."]
    if run.others:
        lines.append(f"{run.others:,} other trials are stored there too; sweeps.load returns all.")
    if (revisions := run.trials["revision"].nunique()) > 1:
        lines.append(f"They come from {revisions} revisions of the code, accepted with --keep.")
    if unsteady := run.manifest.unsteady:
        lines.append(f"Changed while they ran, and taken for their output: {', '.join(unsteady)}.")
    if any(status in counts for status in FAILURES):
        lines.append("The `error` column has the tracebacks; --retry runs those trials again.")
    return "\n".join(lines)


def view_names(run: Run) -> list[str]:
    return run.spec["views"] or ["search" if run.spec["search"] else "summary"]


def items(run: Run, names: Sequence[str] | None = None) -> Iterator[Item]:
    if run.trials.empty:
        return
    for view in resolve_views(names or view_names(run), Path(run.manifest.spec_folder)):
        wanted = inspect.signature(view).parameters
        given = view(**{name: run if name == "run" else run.load(name) for name in wanted})
        many = isinstance(given, Iterator | list | tuple)
        for number, item in enumerate(given if many else [given]):
            yield _item(item, f"{view.__name__}-{number + 1}" if many else view.__name__)


def resolve_views(names: Sequence[str], folder: Path) -> list[Callable[..., Any]]:
    functions = []
    for name in names:
        if ":" in name:
            functions.append(program.find(name, folder, "views").load())
        elif name in catalog.VIEWS:
            functions.append(pkgutil.resolve_name(catalog.VIEWS[name]))
        else:
            raise SpecError(
                f"views = {name!r}: write file.py:function; or {suggestion(name, catalog.VIEWS)}"
            )
    return functions


def figure(picture: Picture) -> Any:
    from matplotlib.figure import Figure

    empty = Figure(picture.size, layout="constrained")
    drawn: Any = picture.draw(empty)  # type: ignore[func-returns-value]
    return drawn if isinstance(drawn, Figure) else empty


def image(picture: Picture, format: str) -> bytes:
    figure(picture).savefig(buffer := io.BytesIO(), format=format, dpi=110)
    return buffer.getvalue()


def _item(item: Any, name: str) -> Item:
    """A user's view may simply return a DataFrame or a Matplotlib figure."""
    if isinstance(item, pd.Series | pd.DataFrame):
        return Table(name, pd.DataFrame(item).reset_index(drop=item.index.names == [None]))
    if hasattr(item, "savefig"):
        return Picture(name, name, lambda _: item)
    return item if isinstance(item, Table | Picture) else str(item)


def _matching(trials: pd.DataFrame, where: str) -> pd.DataFrame:
    try:
        chosen = trials.eval(where, local_dict={}, global_dict={})
        if not pd.api.types.is_bool_dtype(chosen):
            raise ValueError("it is not a condition")
    except Exception as error:
        raise SpecError(
            f"--where {where!r}: {error}. Write it like \"x > 1 and name == 'a'\", "
            f"over the columns {', '.join(trials.columns)}"
        ) from None
    return trials[chosen]
