"""The records that `identify` trains and tests on: read from a table, or made by a plant."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field

from rnn_kernels import plants
from rnn_kernels.lddn.structure import Floats, Record
from sweeps.experiments import reading
from sweeps.experiments.reading import Column, Columns, Dialect, listed
from sweeps.experiments.scaling import Scaling
from sweeps.protocol import Data

PLANT_LENGTH = 400
SHORTEST = 10  # samples in a record

Count = Annotated[int, Field(ge=0, le=100_000)]
Positive = Annotated[int, Field(ge=1, le=100_000)]


@dataclass(frozen=True, kw_only=True)
class Source:
    """The parameters that say where the records come from, and how they are used."""

    data: Data | None = None
    input: Columns = "input"
    output: Columns = "output"
    record: Column | None = None
    test_data: Data | None = None
    test_input: Columns | None = None
    test_output: Columns | None = None
    plant: Literal["linear", "tanh", "narx", "maglev"] | None = None
    records: Positive = 1
    length: Annotated[int, Field(ge=SHORTEST)] | None = None
    validation: Annotated[float, Field(ge=0, le=0.5)] = 0.25
    refit: bool = True
    scale: bool = True
    warmup: Count | None = None


class Dataset(NamedTuple):
    """Records in the network's units, and the scalings that lead there."""

    train: list[Record]
    whole: list[Record]  # the same records, with their held-out tails
    test: list[Record]
    input_scaling: Scaling
    output_scaling: Scaling

    @property
    def held_out(self) -> int:
        """How many samples the tails have."""
        return sum(len(r.inputs) for r in self.whole) - sum(len(r.inputs) for r in self.train)

    @property
    def widths(self) -> tuple[int, int]:
        """How many inputs and outputs there are."""
        return len(self.input_scaling.mean), len(self.output_scaling.mean)

    @property
    def shortest(self) -> int:
        return min(len(record.inputs) for record in self.train + self.test)

    def rmse(self, errors: Floats) -> float:
        """In the data's units, of errors[sample][output] in the network's."""
        return float(np.sqrt(np.mean((errors * self.output_scaling.deviation) ** 2)))


def dataset(source: Source, seed: int) -> Dataset:
    """The records, split and scaled. Only the training parts decide the scaling."""
    if source.plant:
        length = source.length or PLANT_LENGTH
        first, *whole = _plant_records(source.plant, length, source.records, seed)
        test = [first]
    else:
        whole, test = _measured(source)
    train = [r.part(0, round(len(r.inputs) * (1 - source.validation))) for r in whole]
    inputs, outputs = (
        Scaling.fit(values) if source.scale else Scaling.identity(values.shape[1])
        for values in map(np.concatenate, zip(*train, strict=True))
    )

    def scaled(records: list[Record]) -> list[Record]:
        return [Record(inputs.apply(r.inputs), outputs.apply(r.outputs)) for r in records]

    return Dataset(scaled(train), scaled(whole), scaled(test), inputs, outputs)


@lru_cache(maxsize=16)
def _plant_records(plant: str, length: int, count: int, seed: int) -> list[Record]:
    """The test record, then the others: asking for more of them leaves the first ones alone."""
    inputs = np.random.default_rng([seed, 1]).standard_normal((count + 1, length)).T
    outputs = getattr(plants, plant)(inputs)
    return [Record(inputs[:, [i]], outputs[:, [i]]) for i in range(count + 1)]


def _measured(source: Source) -> tuple[list[Record], list[Record]]:
    """The records to train on, and those to test on."""
    if source.data is None:
        raise ValueError("there is nothing to train on; give a file with --set params.data=FILE")
    inputs, outputs = listed(source.input), listed(source.output)
    whole = _read(source, source.data, inputs, outputs)
    if source.length:
        whole = [piece for record in whole for piece in _cut(record, source.length)]
    others = source.test_input, source.test_output
    if source.test_data is None and others == (None, None):
        return whole, []
    if source.test_data is None and None in others:
        raise ValueError("without test_data, give both test_input and test_output, or neither")
    test_inputs = inputs if source.test_input is None else listed(source.test_input)
    test_outputs = outputs if source.test_output is None else listed(source.test_output)
    if (len(test_inputs), len(test_outputs)) != (len(inputs), len(outputs)):
        raise ValueError("test_input and test_output must name as many columns as input and output")
    return whole, _read(source, source.test_data or source.data, test_inputs, test_outputs)


def _cut(record: Record, length: int) -> list[Record]:
    """Pieces of this length. The last takes the remainder too."""
    edges = [*range(0, max(len(record.inputs) - length, 0) + 1, length), len(record.inputs)]
    return [record.part(start, stop) for start, stop in pairwise(edges)]


def _read(source: Source, data: Data, inputs: list[Column], outputs: list[Column]) -> list[Record]:
    if not inputs or not outputs:
        raise ValueError("input and output each need at least one column")
    if shared := [column for column in inputs if column in outputs]:
        raise ValueError(f"column {shared[0]!r} is both an input and an output")
    parts = reading.records(data, [*inputs, *outputs], source.record, Dialect.of(source))
    if (shortest := min(map(len, parts))) < SHORTEST:
        raise ValueError(f"{data.name} has a record of {shortest} rows; each needs {SHORTEST}")
    return [Record(part[:, : len(inputs)], part[:, len(inputs) :]) for part in parts]
