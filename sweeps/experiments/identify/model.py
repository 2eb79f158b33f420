"""A trained model: what `weights.npz` holds, and how it simulates new inputs."""

import io
import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import numpy as np
from numpy.typing import ArrayLike

from rnn_kernels.lddn.structure import Floats, Record
from sweeps.experiments.identify.data import Columns, Scaling, listed
from sweeps.experiments.network import Lddn
from sweeps.protocol import Data

if TYPE_CHECKING:
    from rnn_kernels.lddn.linear import StateSpace


@dataclass(frozen=True)
class Model:
    net: Lddn
    weights: Floats  # in the order of `net.names`, and in scaled units
    warmup: int
    input: Columns
    output: Columns
    input_scaling: Scaling
    output_scaling: Scaling

    def simulate(self, inputs: Any, outputs: ArrayLike | None = None) -> Floats:
        """The free-run outputs in the data's units: [time], or [time][output] for a list of them.

        inputs: a file or DataFrame with the input columns, or an array, [time] or [time][input].
        outputs: measured outputs from the same moment, to set the starting state. At most the
            first `warmup` are read. By default a table's own, if it names those columns; without
            any, the run starts from the training data's means.
        """
        from rnn_kernels.lddn.batches import free_outputs
        from sweeps.experiments import reading

        if isinstance(inputs, str | Path) or hasattr(inputs, "columns"):
            table, names = _table(inputs), listed(self.output)
            inputs = reading.numbers(table, listed(self.input))
            if outputs is None and all(isinstance(n, str) and reading.has(table, n) for n in names):
                outputs = reading.numbers(table, names)
        driven = _scaled("inputs", inputs, self.input_scaling)
        known = np.zeros((len(driven), len(self.output_scaling.mean)))
        warmup = 0 if outputs is None else min(self.warmup, len(driven), len(np.asarray(outputs)))
        if warmup:
            known[:warmup] = _scaled("outputs", np.asarray(outputs)[:warmup], self.output_scaling)
        result = free_outputs(self.net.build(), self.weights, Record(driven, known), warmup)
        result = self.output_scaling.undo(result)
        return result if isinstance(self.output, list) else result[:, 0]

    def linearised(self) -> "StateSpace":
        """In scaled units, with tanh replaced by the identity."""
        from rnn_kernels.lddn.linear import linearise

        return linearise(self.net.build(), self.weights)

    def to_bytes(self) -> bytes:
        about = {"warmup": self.warmup, "input": self.input, "output": self.output}
        np.savez(
            file := io.BytesIO(),
            weights=self.weights,
            names=self.net.names,
            net=self.net.model_dump_json(exclude_defaults=True),
            about=json.dumps(about),
            input_scaling=self.input_scaling,
            output_scaling=self.output_scaling,
        )
        return file.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Model":
        from rnn_kernels.lddn.forward import chosen

        with np.load(io.BytesIO(content), allow_pickle=False) as saved:
            net = Lddn.model_validate_json(str(saved["net"]))
            return cls(
                net,
                chosen(net.build(), saved["weights"]),
                input_scaling=Scaling(*saved["input_scaling"]),
                output_scaling=Scaling(*saved["output_scaling"]),
                **json.loads(str(saved["about"])),
            )


def _table(source: Any) -> Data:
    is_file = isinstance(source, str | Path)
    name, content = (str(source), Path(source).read_bytes()) if is_file else ("inputs", source)
    return Data(uuid4().hex, name, content)


def _scaled(name: str, given: ArrayLike, scaling: Scaling) -> Floats:
    values = np.asarray(given, float)
    values = values[:, None] if values.ndim == 1 else values
    if values.shape[1:] != scaling.mean.shape:
        raise ValueError(f"{name} have shape {values.shape}; give [time][{len(scaling.mean)}]")
    if not (finite := np.isfinite(values).all(axis=1)).all():
        raise ValueError(f"{name}, row {np.argmin(finite)} (counting from 0): not a finite number")
    return scaling.apply(values)
