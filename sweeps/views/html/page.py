"""`report`: one page that needs nothing else, or its pictures as files or Matplotlib figures."""

import base64
import io
import logging
import re
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np

from sweeps.errors import SpecError, suggestion
from sweeps.results.loading import Place, Run
from sweeps.storage.disk import plain_errors, write_file
from sweeps.views import Item, Picture, Table, display, formats
from sweeps.views.html import overview

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMATS = ("html", "png", "svg")
MAX_CELLS = 20_000  # of a table
MAX_CELL = 200  # characters
MAX_SHAPES = 2000  # in an SVG picture, past which its data are stored as pixels
NUMBER = r"-?[\d.]+(?:e[-+]\d+)?"

Block = dict[str, Any]  # for the template: a table, a picture, a remark or a problem


def report(folder: Place, format: str = "html") -> list[Path]:
    """Write DIR/report.html, or with `png` or `svg` its pictures to DIR/figures. Returns the paths.

    For a URL they go into the current folder.
    """
    if format not in FORMATS:
        raise SpecError(f"--format {format}: {suggestion(format, FORMATS)}")
    run = Run(folder)
    home = Path() if "://" in str(folder) else Path(folder).expanduser()
    if format == "html":
        contents = {home / "report.html": _page(run).encode(errors="backslashreplace")}
    else:
        contents = {}
        for name, picture in _pictures(run).items():
            with _surviving(f"The picture {name}", []):
                contents[home / "figures" / f"{name}.{format}"] = (
                    _svg(display.figure(picture))
                    if format == "svg"
                    else display.image(picture, format)
                )
    for path, content in contents.items():
        with plain_errors(path):
            write_file(path, content)
    return list(contents)


def plots(folder: Place) -> dict[str, "Figure"]:
    """The report's pictures, by the names that their files have."""
    figures = {}
    for name, picture in _pictures(Run(folder)).items():
        with _surviving(f"The picture {name}", []):
            figures[name] = display.figure(picture)
    return figures


def _own_views(run: Run) -> list[str]:
    """The summary and the plots have sections of their own, and a search always has a winner."""
    names = [*run.spec["views"], *["search"] * bool(run.spec["search"])]
    return [name for name in dict.fromkeys(names) if name not in ("summary", "plots")]


def _items(run: Run, views: list[str]) -> list[Item | Block]:
    items: list[Item | Block] = []
    for name in views:
        with _surviving(f"The view {name}", items):
            for item in display.items(run, [name]):
                items.append(item)
    return items


def _pictures(run: Run) -> dict[str, Picture]:
    """Under names that are safe for files, and distinct even where case is ignored."""
    named: dict[str, Picture] = {}
    for item in _items(run, [*_own_views(run), "plots"]):
        if isinstance(item, Picture):
            name = stem = re.sub(r"[^\w-]+", "-", item.name)[-60:].strip("-") or "figure"
            while name.lower() in map(str.lower, named):
                name = f"{stem}-{len(named) + len(name) - len(stem)}"
            named[name] = item
    return named


@contextmanager
def _surviving(what: str, blocks: list[Any]) -> Iterator[None]:
    """One broken part is reported, there and on standard error, and costs none of the others."""
    try:
        yield
    except (Exception, SystemExit) as error:
        problem = f"{what} failed: {type(error).__name__}: {error}"
        logging.getLogger(__name__).warning(problem)
        blocks.append({"problem": problem, "traceback": traceback.format_exc()})


def _page(run: Run) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    summary: list[Item | Block] = []
    with _surviving("The summary", summary):
        summary += overview.summary(run)
    return environment.get_template("report.html.jinja").render(
        manifest=run.manifest,
        tally=overview.tally(run),
        failures=overview.failures(run),
        findings=_blocks(_items(run, _own_views(run))),
        plots=_blocks(_items(run, ["plots"])),
        summary=_blocks(summary),
        spec=overview.spec_text(run),
        record=_blocks(list(overview.record(run))),
    )


def _blocks(items: list[Item | Block]) -> list[Block]:
    blocks: list[Block] = []
    for item in items:
        if isinstance(item, Table):
            with _surviving(f"The table {item.title}", blocks):
                blocks.append(_table(item))
        elif isinstance(item, Picture):
            with _surviving(f"The picture {item.name}", blocks):
                if (figure := display.figure(item)).get_suptitle() == item.title:
                    figure.suptitle("")  # the page says it
                blocks.append({"picture": item, "svg": base64.b64encode(_svg(figure)).decode()})
        else:
            blocks.append({"remark": item} if isinstance(item, str) else item)
    return blocks


def _table(table: Table) -> Block:
    """Each cell as its value and its interval, which is set in grey."""
    frame = table.frame.iloc[:, :200]
    frame = frame.head(min(MAX_CELLS // max(frame.shape[1], 1), 1000))
    head, *rows = formats.cells(frame)
    note = table.note
    if frame.shape != table.frame.shape:
        note += " The first {:,} rows and {:,} columns of {:,} and {:,}.".format(
            *frame.shape, *table.frame.shape
        )
    return {
        "title": table.title,
        "head": head,
        "rows": [[_cell(cell) for cell in row] for row in rows],
        "note": note.strip(),
    }


def _cell(cell: str) -> tuple[str, str]:
    if parts := re.fullmatch(rf"(\S+) (\[{NUMBER}, {NUMBER}\])", cell[:MAX_CELL]):
        return parts[1], parts[2]
    return overview.clipped(cell, MAX_CELL), ""


def _svg(figure: "Figure") -> bytes:
    import matplotlib

    dots = [each for axes in figure.axes for each in axes.collections]
    lines = [each for axes in figure.axes for each in axes.lines]
    shapes = sum(max(np.shape(each.get_offsets())[0], len(each.get_paths())) for each in dots)
    shapes += sum(np.size(line.get_xdata()) for line in lines) // 5
    if shapes > MAX_SHAPES or any(axes.name == "3d" for axes in figure.axes):
        for artist in [*dots, *lines, *(image for axes in figure.axes for image in axes.images)]:
            artist.set_rasterized(True)
    # Text stays text, so the viewer's fonts supply any letters that Matplotlib's lack.
    style: Any = {"svg.fonttype": "none", "svg.hashsalt": "sweeps"}
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(buffer := io.BytesIO(), format="svg", dpi=130, metadata={"Date": None})
    return buffer.getvalue()
