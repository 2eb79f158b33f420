"""A trained model: what `weights.npz` holds, and how it simulates new inputs."""

import io
import json
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import TypeAdapter, ValidationError

from rnn_kernels.lddn.structure import Floats, Record
from sweeps.errors import suggestion
from sweeps.experiments import reading
from sweeps.experiments.identify.members import Member, averaged
from sweeps.experiments.network import Lddn
from sweeps.experiments.reading import Column, Columns, Dialect, listed
from sweeps.experiments.scaling import Scaling
from sweeps.protocol import Data

if TYPE_CHECKING:
    from rnn_kernels.lddn.linear import StateSpace


@dataclass(frozen=True, kw_only=True)
class Layout(Dialect):
    """Where a table keeps things."""

    input: Columns
    output: Columns
    record: Column | None = None

    def changed(self, options: dict[str, Any]) -> "Layout":
        known = [field.name for field in fields(self)]
        if unknown := sorted(options.keys() - known):
            hint = suggestion(unknown[0], known)
            raise ValueError(f"a model of identify has no option {unknown[0]!r}; {hint}")
        try:
            layout = TypeAdapter(Layout).validate_python(vars(self) | options)
        except ValidationError as error:
            name = str(error.errors()[0]["loc"][0])
            raise ValueError(f"{name} cannot be {options[name]!r}") from None
        for name in ("input", "output"):
            given, needed = (len(listed(getattr(each, name))) for each in (layout, self))
            if given != needed:
                raise ValueError(f"{name} names {given} columns, and the model has {needed}")
        return layout


@dataclass(frozen=True)
class Model:
    """The average of one or more networks, with the scalings that lead to and from them."""

    members: Sequence[Member]
    warmup: int  # the most measured outputs that are read
    layout: Layout  # of the training table
    input_scaling: Scaling
    output_scaling: Scaling

    @classmethod
    def average(cls, models: Sequence[Self]) -> Self:
        """Of models that were trained on the same records. Equal members are merged."""
        members: dict[bytes, Member] = {}
        for model in models:
            for member in model.members:
                key, share = member.weights.tobytes(), member.share / len(models)
                earlier = members[key].share if key in members else 0
                members[key] = member._replace(share=earlier + share)
        warmup = max(model.warmup for model in models)
        return replace(models[0], members=list(members.values()), warmup=warmup)

    def simulate(self, inputs: Any, outputs: ArrayLike | None = None, **options: Any) -> Floats:
        """The free-run outputs in the data's units: [time], or [time][output] for a list of them.

        inputs: a file or DataFrame with the input columns, or an array, [time] or [time][input].
        outputs: measured outputs from the same moment, to set the starting state. At most the
            first `warmup` are read. By default a table's own, if it has those columns; without
            any, the run starts from the training data's means.
        options: `input`, `output`, `record`, `separator`, `decimal`, `header`, `encoding` and
            `sheet`, where a table differs from the training table.
        """
        layout = self.layout.changed(options)
        if isinstance(inputs, str | Path) or hasattr(inputs, "columns") or options:
            result = self._on_table(reading.as_data(inputs, "the table"), outputs, layout, options)
        else:
            result = self._on_record(inputs, outputs)
        return result if isinstance(self.layout.output, list) else result[:, 0]

    def _on_table(
        self, data: Data, outputs: ArrayLike | None, layout: Layout, options: dict[str, Any]
    ) -> Floats:
        dialect = Dialect.of(layout)
        inputs = reading.numbers(data, listed(layout.input), dialect)
        if outputs is not None:
            measured = _by_time(outputs)
        elif "output" in options or self._has_outputs(data, layout):
            table = reading.select(data, listed(layout.output), dialect)
            columns = range(table.cells.shape[1])
            measured = np.column_stack([table.numbers(at, gaps=True) for at in columns])
        else:
            measured = np.zeros((0, len(self.output_scaling.mean)))
        records = [np.arange(len(inputs))]
        if layout.record is not None and ("record" in options or _has(data, layout.record, layout)):
            records = reading.groups(reading.select(data, [layout.record], dialect).texts(0))
        result = np.empty((len(inputs), len(self.output_scaling.mean)))
        for rows in records:
            known = measured[rows[rows < len(measured)]]
            before_a_gap = np.logical_and.accumulate(~np.isnan(known).any(axis=1))
            result[rows] = self._on_record(inputs[rows], known[before_a_gap])
        return result

    def _has_outputs(self, data: Data, layout: Layout) -> bool:
        """Whether the table has the training table's outputs, and they go with these inputs."""
        trained = self.layout
        if layout.input != trained.input and _has(data, trained.input, layout):
            return False
        return _has(data, trained.output, layout)

    def _on_record(self, inputs: ArrayLike, outputs: ArrayLike | None) -> Floats:
        driven = _scaled("inputs", _by_time(inputs), self.input_scaling)
        record, known = Record(driven, np.zeros((len(driven), len(self.output_scaling.mean)))), 0
        if outputs is not None:
            measured = _by_time(outputs)[: min(self.warmup, len(driven))]
            known = len(measured)
            record.outputs[:known] = _scaled("outputs", measured, self.output_scaling)
        members = [member._replace(warmup=min(member.warmup, known)) for member in self.members]
        return self.output_scaling.undo(averaged(members, lambda member: member.outputs(record)))

    def linearised(self) -> "StateSpace":
        """In scaled units, with tanh replaced by the identity. Members run side by side."""
        from rnn_kernels.lddn.linear import linearise, side_by_side

        systems = [linearise(member.network, member.weights) for member in self.members]
        return side_by_side(systems, [member.share for member in self.members])

    def to_bytes(self) -> bytes:
        members = [{"warmup": member.warmup, "share": member.share} for member in self.members]
        arrays: dict[str, Any] = {
            "about": json.dumps({"warmup": self.warmup, "members": members} | vars(self.layout)),
            "input_scaling": self.input_scaling,
            "output_scaling": self.output_scaling,
        }
        for number, member in enumerate(self.members):
            arrays[_key("weights", number)] = member.weights
            arrays[_key("names", number)] = member.network.names
            arrays[_key("net", number)] = member.net.model_dump_json(exclude_defaults=True)
        np.savez(file := io.BytesIO(), **arrays)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        from rnn_kernels.lddn.forward import chosen

        with np.load(io.BytesIO(content), allow_pickle=False) as saved:
            about = json.loads(str(saved["about"]))
            warmup, members = about.pop("warmup"), []
            for number, own in enumerate(about.pop("members", [{"warmup": warmup}])):
                net = Lddn.model_validate_json(str(saved[_key("net", number)]))
                network = net.build()
                weights = chosen(network, saved[_key("weights", number)])
                members.append(Member(net, network, weights, **own))
            scalings = Scaling(*saved["input_scaling"]), Scaling(*saved["output_scaling"])
        return cls(members, warmup, Layout(**about), *scalings)


def _key(name: str, member: int) -> str:
    return f"{name}_{member}" if member else name


def _has(data: Data, columns: Columns, layout: Layout) -> bool:
    return all(reading.has(data, column, Dialect.of(layout)) for column in listed(columns))


def _by_time(given: ArrayLike) -> Floats:
    values = np.asarray(given, float)
    return values[:, None] if values.ndim == 1 else values


def _scaled(name: str, values: Floats, scaling: Scaling) -> Floats:
    if values.shape[1:] != scaling.mean.shape:
        raise ValueError(f"{name} have shape {values.shape}; give [time][{len(scaling.mean)}]")
    if not (finite := np.isfinite(values).all(axis=1)).all():
        raise ValueError(f"{name}, row {np.argmin(finite)} (counting from 0): not a finite number")
    return scaling.apply(values)
