"""The sequence of inputs and targets on which a surface is measured."""

from functools import lru_cache
from typing import Any

import numpy as np

from rnn_kernels import plants
from rnn_kernels.lddn.structure import LINEAR, Floats, Record, Wiring
from sweeps.experiments import reading
from sweeps.experiments.reading import Dialect, listed
from sweeps.experiments.surface.parameters import MAX_LENGTH, Parameters

USUAL_LENGTH = 15
MAX_SIGNAL = 1e15
PEAK = 0.7  # of made-up targets, so that a tanh can reach them


def sequence(parameters: Parameters, wiring: Wiring, seed: int) -> Record:
    """As given, read from a file, or drawn from the seed."""
    given_inputs, targets = _given(parameters)
    length, outputs = parameters.length, len(wiring.outputs)
    if given_inputs is None:
        given_inputs = np.random.default_rng([seed, 0]).standard_normal(length or USUAL_LENGTH)
    inputs = _signals(given_inputs, "inputs", wiring.inputs)
    if parameters.average:
        targets = np.zeros((len(inputs), outputs))
    elif targets is None and parameters.plant == "noise":
        targets = np.random.default_rng([seed, 1]).uniform(-PEAK, PEAK, (len(inputs), outputs))
    elif targets is None:
        targets = _maglev(inputs[:, 0].tobytes())
        if wiring.activation[wiring.outputs[0] - 1 - wiring.inputs] != LINEAR:
            targets = targets * (PEAK / (np.abs(targets).max() or 1))
    targets = _signals(targets, "targets", outputs)
    if len(inputs) != len(targets):
        raise ValueError(f"there are {len(inputs)} inputs but {len(targets)} targets")
    if length and length > len(inputs):
        raise ValueError(f"length = {length}, but the data has {len(inputs)} time steps")
    if not 2 <= (length or len(inputs)) <= MAX_LENGTH:
        raise ValueError(
            f"the data has {len(inputs):,} time steps; it needs 2 to {MAX_LENGTH:,} (see length)"
        )
    return Record(inputs[:length], targets[:length])


def _given(parameters: Parameters) -> tuple[Any, Any]:
    """The inputs and the targets that the user supplies; None for those to be made up."""
    inputs, targets, plant = parameters.inputs, parameters.targets, parameters.plant
    if parameters.data:
        if inputs is not None or targets is not None or plant:
            raise ValueError("data replaces inputs, targets and plant; give one source only")
        ins, outs = listed(parameters.input), listed(parameters.output)
        values = reading.numbers(parameters.data, [*ins, *outs], Dialect.of(parameters))
        return values[:, : len(ins)], values[:, len(ins) :]
    if targets is not None and (inputs is None or plant):
        raise ValueError("targets need inputs, and no plant")
    if inputs is not None and targets is None and not plant and not parameters.average:
        raise ValueError("inputs need targets, or a plant to make them")
    return inputs, targets


@lru_cache(maxsize=2)
def _maglev(currents: bytes) -> Floats:
    """Every shard asks for the same run of the plant."""
    return plants.maglev(np.frombuffer(currents))


def _signals(values: Any, name: str, width: int) -> Floats:
    try:
        array = np.array(values, float)
    except ValueError:
        raise ValueError(f"{name} has rows of unequal length") from None
    array = array[:, None] if array.ndim == 1 else array
    if array.shape[1] != width:
        raise ValueError(f"{name} have {array.shape[1]} values a step; the network has {width}")
    if not (np.abs(array) <= MAX_SIGNAL).all():
        raise ValueError(f"{name} must be finite and within {MAX_SIGNAL:g} of zero")
    return array
