"""Views turn results into tables, remarks and pictures. They import no Numba and no Ray.

A view is a function that yields items. A parameter named `run` receives a `sweeps.results.Run`;
any other receives the table of that name as a DataFrame. In a spec, `views: [table1]` means the
view of that name in `sweeps.catalog`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Table:
    """Cells are shown as they are, floats to four significant digits; the index is not shown."""

    title: str
    frame: "pd.DataFrame"
    note: str = ""


@dataclass(frozen=True)
class Picture:
    """Saved as DIR/figures/<name>.png. `draw` fills an empty figure, and only when it is wanted."""

    name: str
    title: str
    draw: Callable[["Figure"], None]
    size: tuple[float, float] = (7.0, 4.5)


Item = Table | Picture | str
