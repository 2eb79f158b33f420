"""`report` and `plots`: the page, or its pictures as files or as Matplotlib figures."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from sweeps.errors import SpecError, suggestion
from sweeps.results.selection import Places, Selection, listed
from sweeps.storage.disk import plain_errors, write_file
from sweeps.views import Picture, display, gathering, watching
from sweeps.views.html import page

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMATS = ("html", "png", "svg")


@gathering.each_warning_once()
def report(
    folder: Places,
    format: str = "html",
    *,
    all: bool = False,
    out: str | Path | None = None,
    watch: bool = False,
    trust: bool = False,
) -> list[Path]:
    """Write DIR/report.html, or with `png` or `svg` its pictures to DIR/figures. Returns the paths.

    folder: one, or several to draw together. DIR is the first, or for a URL the current folder.
    all: include the trials of earlier specs.
    out: another path for the page, or another folder for the pictures.
    watch: write again as results come in, until the sweep ends. An open page follows.
    trust: run the views that someone else's folder names.
    """
    if format not in FORMATS:
        raise SpecError(f"--format {format}: {suggestion(format, FORMATS)}")
    target = _target(listed(folder)[0], format, out)
    if watch:
        updates = watching.updates(folder, all)
    else:
        updates = iter([(Selection.open(folder, all, lenient=True), False)])
    if format == "html":
        _write_pages(target, updates, trust)
        return [target]
    paths: list[Path] = []
    for chosen, _ in updates:
        paths = _write_pictures(target, chosen, format, trust)
    return paths


def plots(folder: Places, *, all: bool = False, trust: bool = False) -> dict[str, "Figure"]:
    """The report's pictures, by the names that their files have. The options are `report`'s."""
    figures = {}
    for name, picture in _pictures(Selection.open(folder, all, lenient=True), trust).items():
        with gathering.surviving(f"The picture {name}", []):
            figures[name] = display.figure(picture)
    return figures


def _target(first: str | Path, format: str, out: str | Path | None) -> Path:
    home = Path() if "://" in str(first) else Path(first).expanduser()
    if out is None:
        return home / ("report.html" if format == "html" else "figures")
    path = Path(out).expanduser()
    return path / "report.html" if format == "html" and path.is_dir() else path


def _write_pages(path: Path, updates: Iterator[tuple[Selection, bool]], trust: bool) -> None:
    text, live = "", False
    try:
        for chosen, more in updates:
            text = page.render(chosen, trust)
            _write(path, page.encoded(text, live=more))
            if more and not live:
                watching.say(f"Keeping {path} current; open it in a browser. Ctrl-C ends this.")
            live = more
    finally:
        if live:  # or it would wait for news that never comes
            _write(path, page.encoded(text, live=False))


def _write_pictures(folder: Path, chosen: Selection, format: str, trust: bool) -> list[Path]:
    contents = {}
    for name, picture in _pictures(chosen, trust).items():
        with gathering.surviving(f"The picture {name}", []):
            contents[folder / f"{name}.{format}"] = display.image(picture, format)
    for path, content in contents.items():
        _write(path, content)
    return list(contents)


def _pictures(chosen: Selection, trust: bool) -> dict[str, Picture]:
    shown = [*gathering.findings(chosen, trust), *gathering.standard_plots(chosen)]
    gathering.warn_of_damage(chosen)
    return display.by_file_name(shown)


def _write(path: Path, content: bytes) -> None:
    with plain_errors(path):
        write_file(path, content)
