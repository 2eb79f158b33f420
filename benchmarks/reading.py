"""Reading a large clean CSV file, beside PyArrow's bare `read_csv` on the same bytes."""

import io
from collections.abc import Callable
from uuid import uuid4

import numpy as np
import pandas as pd
import pyarrow.csv

from common import Row, cpu_seconds, print_table
from sweeps import Data
from sweeps.experiments import reading
from sweeps.experiments.classify import sequences


def beside_arrow(work: str, text: str, read: Callable[[Data], object]) -> Row:
    content = text.encode()
    ours = cpu_seconds(lambda: read(Data(uuid4().hex, "table.csv", content)))  # nothing is cached
    theirs = cpu_seconds(lambda: pyarrow.csv.read_csv(io.BytesIO(content)))
    return Row(
        f"{work}, {len(content) / 1e6:.0f} MB",
        f"{1e3 * ours:.0f} ms",
        f"PyArrow {1e3 * theirs:.0f} ms",
        f"{ours / theirs:.1f} times its time",
        "3 times",
    )


def main() -> None:
    rng = np.random.default_rng(0)
    plant = pd.DataFrame(rng.normal(size=(600_000, 3)), columns=["u", "y", "z"])
    letters = np.frombuffer(b"ACGT", "S1")[rng.integers(0, 4, (200_000, 60))]
    strings = pd.DataFrame({"sequence": letters.view("S60").ravel().astype(str)})
    strings["label"] = rng.choice(["intron", "exon"], len(strings))
    wide = pd.DataFrame(rng.normal(size=(10_000, 200)).round(5)).add_prefix("t")
    wide["label"] = rng.choice(["up", "down"], len(wide))

    def numbers(data: Data) -> object:
        return reading.numbers(data, ["u", "y", "z"])

    rows = [
        beside_arrow("600,000 rows of 3 numbers", plant.to_csv(index=False), numbers),
        beside_arrow(
            "the same to 4 decimals, with CRLF and an index",
            plant.round(4).to_csv(lineterminator="\r\n"),
            numbers,
        ),
        beside_arrow(
            "200,000 labelled strings of 60",
            strings.to_csv(index=False),
            lambda data: reading.select(data, ["sequence", "label"]).texts(0),
        ),
        beside_arrow(
            "the same, with each letter coded for `classify`",
            strings.to_csv(index=False),
            lambda data: sequences.read(data, sequences.Layout()),
        ),
        beside_arrow(
            "10,000 labelled series of 200 columns",
            wide.to_csv(index=False),
            lambda data: sequences.read(data, sequences.Layout(sequence=None)),
        ),
    ]
    print_table("Reading tables (CPU time)", rows)


if __name__ == "__main__":
    main()
