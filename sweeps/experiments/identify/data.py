"""The records that `identify` trains and tests on: read from a table, or made by a plant."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from rnn_kernels import plants
from rnn_kernels.lddn.structure import Floats, Record
from sweeps.protocol import Data

Column = str | int
Columns = Column | list[Column]

PLANT_LENGTH = 400
SHORTEST = 10  # samples in a record


class Scaling(NamedTuple):
    mean: Floats
    spread: Floats

    @classmethod
    def fit(cls, parts: Sequence[Floats], wanted: bool) -> "Scaling":
        values = np.concatenate(parts)
        if not wanted:
            return cls(np.zeros(values.shape[1]), np.ones(values.shape[1]))
        return cls(values.mean(axis=0), np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), 1))

    def apply(self, values: Floats) -> Floats:
        return (values - self.mean) / self.spread

    def undo(self, values: Floats) -> Floats:
        return values * self.spread + self.mean


class Dataset(NamedTuple):
    """In the network's units. Each of `whole` is the same record of `train`, with its held tail."""

    train: list[Record]
    whole: list[Record]
    test: list[Record]
    inputs: Scaling
    outputs: Scaling

    @property
    def held_out(self) -> int:
        """How many samples the tails have."""
        return sum(len(r.inputs) for r in self.whole) - sum(len(r.inputs) for r in self.train)


def listed(columns: Columns) -> list[Column]:
    return columns if isinstance(columns, list) else [columns]


def dataset(settings: Mapping[str, Any]) -> Dataset:
    """Only the training parts decide the scaling."""
    whole, test = _generated(settings) if settings["plant"] else _measured(settings)
    train = [r.part(0, round(len(r.inputs) * (1 - settings["validation"]))) for r in whole]
    inputs = Scaling.fit([record.inputs for record in train], settings["scale"])
    outputs = Scaling.fit([record.outputs for record in train], settings["scale"])

    def scaled(records: list[Record]) -> list[Record]:
        return [Record(inputs.apply(r.inputs), outputs.apply(r.outputs)) for r in records]

    return Dataset(scaled(train), scaled(whole), scaled(test), inputs, outputs)


def _generated(settings: Mapping[str, Any]) -> tuple[list[Record], list[Record]]:
    made = _plant_records(
        settings["plant"], settings["length"] or PLANT_LENGTH, settings["records"], settings["seed"]
    )
    return made[1:], made[:1]


@lru_cache(maxsize=16)
def _plant_records(plant: str, length: int, count: int, seed: int) -> list[Record]:
    """The test record, then the others: asking for more of them leaves the first ones alone."""
    inputs = np.random.default_rng([seed, 1]).standard_normal((count + 1, length)).T
    outputs = getattr(plants, plant)(inputs)
    return [Record(inputs[:, [i]], outputs[:, [i]]) for i in range(count + 1)]


def _measured(settings: Mapping[str, Any]) -> tuple[list[Record], list[Record]]:
    inputs, outputs = listed(settings["input"]), listed(settings["output"])
    whole = _read(settings["data"], inputs, outputs, settings["record"])
    if length := settings["length"]:
        whole = [piece for record in whole for piece in _cut(record, length)]
    other_inputs, other_outputs = settings["test_input"], settings["test_output"]
    if settings["test_data"] is None and other_inputs is None and other_outputs is None:
        return whole, []
    if settings["test_data"] is None and None in (other_inputs, other_outputs):
        raise ValueError("without test_data, give both test_input and test_output, or neither")
    test_inputs = inputs if other_inputs is None else listed(other_inputs)
    test_outputs = outputs if other_outputs is None else listed(other_outputs)
    if (len(test_inputs), len(test_outputs)) != (len(inputs), len(outputs)):
        raise ValueError("test_input and test_output must name as many columns as input and output")
    source = settings["test_data"] or settings["data"]
    return whole, _read(source, test_inputs, test_outputs, settings["record"])


def _cut(record: Record, length: int) -> list[Record]:
    """The last piece takes the remainder."""
    edges = [*range(0, max(len(record.inputs) - length, 0) + 1, length), len(record.inputs)]
    return [record.part(start, stop) for start, stop in zip(edges, edges[1:], strict=False)]


def _read(
    data: Data, inputs: list[Column], outputs: list[Column], record: Column | None
) -> list[Record]:
    from sweeps.experiments import reading

    if not inputs or not outputs:
        raise ValueError("input and output each need at least one column")
    if shared := [column for column in inputs if column in outputs]:
        raise ValueError(f"column {shared[0]!r} is both an input and an output")
    parts = reading.records(data, [*inputs, *outputs], record)
    if (shortest := min(map(len, parts))) < SHORTEST:
        raise ValueError(f"{data.name} has a record of {shortest} rows; each needs {SHORTEST}")
    return [Record(part[:, : len(inputs)], part[:, len(inputs) :]) for part in parts]
