"""A Matplotlib figure as SVG."""

import io
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_SHAPES = 2000  # in an SVG picture, past which its data are stored as pixels
POINTS_PER_SHAPE = 5  # of a line, which take as much room as one dot


def bounded(drawn: "Figure") -> bytes:
    """An SVG file that stays small, however much was drawn."""
    import matplotlib

    dots = [each for axes in drawn.axes for each in axes.collections]
    lines = [each for axes in drawn.axes for each in axes.lines]
    shapes = sum(max(np.shape(each.get_offsets())[0], len(each.get_paths())) for each in dots)
    points = sum(np.size(line.get_xdata()) for line in lines)
    points += sum(len(path) for each in dots for path in each.get_paths())
    if shapes + points // POINTS_PER_SHAPE > MAX_SHAPES or any(a.name == "3d" for a in drawn.axes):
        for artist in [*dots, *lines, *(each for axes in drawn.axes for each in axes.images)]:
            artist.set_rasterized(True)
    # Text stays text, so the viewer's fonts supply any letters that Matplotlib's lack.
    style: Any = {"svg.fonttype": "none", "svg.hashsalt": "sweeps"}
    buffer = io.BytesIO()
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        drawn.savefig(buffer, format="svg", dpi=130, metadata={"Date": None})
    return buffer.getvalue()
