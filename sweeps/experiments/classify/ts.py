"""The `.ts` files of the UCR and UEA archives.

After the tags and `@data` comes a line for each sequence: channels between colons, then the label.
"""

import numpy as np
import pandas as pd

from sweeps.experiments.classify.examples import Examples
from sweeps.experiments.classify.lists import from_lists
from sweeps.experiments.reading import Table


def from_ts(source: str, text: str, labelled: bool) -> Examples:
    lines = enumerate(map(str.strip, text.split("\n")), 1)
    tags: dict[str, list[str]] = {}
    for _, line in lines:
        name, *words = line.lower().split() or [""]
        tags[name] = words
        if name == "@data":
            break
    if "@attribute" in tags:
        raise ValueError(f"{source} is an ARFF file; use the .ts form of the set")
    true = {name for name, words in tags.items() if words[:1] == ["true"]}
    if "@timestamps" in true:
        raise ValueError(f"{source}: time stamps are not read; resample at even steps")
    declares_labels = not true.isdisjoint(["@classlabel", "@targetlabel"])
    if labelled and not declares_labels:
        raise ValueError(f"{source} has no class labels (`@classLabel true ...`)")
    rows = {row: line.split(":") for row, line in lines if line and not line.startswith("#")}
    if not rows:
        raise ValueError(f"{source} has no rows of data")

    # A file to label may keep the training file's tags, and lack only the labels.
    stripped = all(len(parts) == 1 or "," in parts[-1] for parts in rows.values())
    has_labels = declares_labels and (labelled or not stripped)
    labels = [parts.pop().strip() if has_labels else "" for parts in rows.values()]
    table = Table(source, pd.DataFrame({"label": labels}, list(rows)), True)
    if labelled and (classes := tags.get("@classlabel", [])[1:]):
        unknown = ~table.texts(0).str.lower().isin(classes)
        table.refuse(table.texts(0), unknown, "{} is not listed after @classLabel")
    cells = [_frames(table, row, channels) for row, channels in rows.items()]
    examples = from_lists(table, cells, padded="@equallength" not in true)
    return examples._replace(numeric_labels="@targetlabel" in true)


def _frames(table: Table, row: int, channels: list[str]) -> np.ndarray:
    if not channels:
        raise table.fault(row, None, "the label is missing")
    if len({channel.count(",") for channel in channels}) != 1:
        raise table.fault(row, None, "the channels differ in length")
    try:
        values = np.array(",".join(channels).replace("?", "nan").split(","), float)
    except ValueError as error:
        raise table.fault(row, None, str(error)) from None
    return values.reshape(len(channels), -1).T
