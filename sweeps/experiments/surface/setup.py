"""From the parameters of `surface` to a network, its data and a plane through its weights.

Whatever is wrong with them raises ValueError here, and the driver runs this before any work.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rnn_kernels.surfaces.finder import Floats
from rnn_kernels.surfaces.model import Model, Surface, two_weight_network
from sweeps import catalog
from sweeps.experiments.surface.around import landscape_of, surface_of
from sweeps.experiments.surface.parameters import Axis, Parameters
from sweeps.experiments.surface.plane import Line, Weights, plane_of
from sweeps.experiments.surface.signals import sequence
from sweeps.protocol import StoredTrial

MAX_CELLS = 2_000_000_000


class Setup(NamedTuple):
    """What a trial maps."""

    w1: Line
    w2: Line
    model: Model | None  # None around a stored trial
    surface: Callable[[], Surface]


def check(parameters: Parameters) -> None:
    if (cells := parameters.rows * parameters.columns) > MAX_CELLS:
        raise ValueError(f"w1 and w2 make {cells:,} cells; the limit is {MAX_CELLS:,}")
    if stored := parameters.around:
        if stored.experiment not in catalog.LANDSCAPES:
            raise ValueError(
                f"around: trial {stored.trial} is one of {stored.experiment!r}; "
                f"it must be of {', '.join(catalog.LANDSCAPES)}"
            )
        for name in ("inputs", "targets", "data", "plant", "length", "origin", "average", "net"):
            if getattr(parameters, name) != getattr(Parameters, name):
                raise ValueError(f"around brings its own network and data; leave out {name}")
        axes = parameters.w1, parameters.w2
        if not any(axis.weight or isinstance(axis.direction, list) for axis in axes):
            return  # nothing to hold against the weights, which may need a replay
    resolve(parameters, seed=0, dry_run=True)


def resolve(parameters: Parameters, seed: int, dry_run: bool = False) -> Setup:
    """The setup of a trial. A dry run computes no gradient, and so compiles nothing."""
    if parameters.around:
        return _around(parameters, parameters.around, seed, dry_run)
    net = parameters.net
    network = two_weight_network(net) if isinstance(net, str) else net.build()
    inputs, targets = sequence(parameters, network.wiring, seed)
    if isinstance(net, str):  # the paper's networks, whose other weights are fixed
        varied, names = np.flatnonzero(network.free), ["w1", "w2"]
    else:
        varied, names = np.arange(len(network.weights)), network.names
    plane = np.zeros((3, len(network.weights)))
    plane[0] = network.weights

    def gradient(_: Floats) -> Floats:
        from rnn_kernels.lddn import derivatives, forward

        batch = forward.sequence(network, inputs, targets)
        return derivatives.gradient(network, batch, plane[0])[varied]

    weights = Weights(plane[0, varied], names, None if dry_run else gradient)
    if parameters.origin is not None:
        plane[0, varied] = weights.values[:] = weights.one_each(parameters.origin, "origin")
    recurrent_first = np.argsort(~network.wiring.feedback[varied], kind="stable")
    first, second = recurrent_first[[0, min(1, len(varied) - 1)]]
    usual = Axis(weight=names[first]), Axis(weight=names[second])
    w1, w2, plane[:, varied] = plane_of(parameters, weights, usual, seed)

    paper = net if isinstance(net, str) and (w1.label, w2.label) == ("w1", "w2") else None
    model = Model(network, plane, inputs, targets, paper)
    if parameters.average:
        _check_average(parameters, model)
        model = model.averaged()
    return Setup(w1, w2, model, lambda: model.surface(pooled))


def _around(parameters: Parameters, stored: StoredTrial, seed: int, dry_run: bool) -> Setup:
    land = landscape_of(stored)
    weights = Weights(land.weights, land.names, None if dry_run else land.gradient)
    usual = Axis(direction="descent"), Axis(direction="random")
    w1, w2, plane = plane_of(parameters, weights, usual, seed)
    return Setup(w1, w2, None, lambda: surface_of(land, plane, np.ptp(w1.values)))


def _check_average(parameters: Parameters, model: Model) -> None:
    wiring = model.network.wiring
    if not model.linear or (wiring.columns == 0).any() or wiring.inputs > 1:
        raise ValueError("average (eq. 33) needs a linear net with one input and no biases")
    descends = "descent" in (parameters.w1.direction, parameters.w2.direction)
    if model.network.history[:, 1:].any() or descends:
        raise ValueError("average (eq. 33) takes no initial conditions or descent direction")


def pooled(shape: tuple[int, ...]) -> Floats:
    """An empty array from Arrow's pool, which keeps its pages from one shard to the next."""
    return np.frombuffer(pa.allocate_buffer(8 * math.prod(shape))).reshape(shape)
