"""What is mapped: a network, its data, and a plane through its weights. Imports no Numba."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from rnn_kernels.lddn.structure import LINEAR, LOGISTIC, Link, Network, build
from rnn_kernels.surfaces.finder import Floats, Probe


@cache
def two_weight_network(name: str) -> Network:
    """Eq. 20 or eq. 41-42 as an LDDN, with w1 = w2 = 0."""
    if name == "linear":
        links = [Link("LW", 1, 1, 1), Link("LW", 1, 1, 2), Link("IW", 1, 1, 1, 1.0, fixed=True)]
        return build([1], ["linear"], links)
    links = [Link("LW", 1, 1, 1), Link("LW", 1, 2, 1), Link("IW", 1, 1, 0, 1.0, fixed=True)]
    return build([1, 1], ["tanh", "tanh"], [*links, Link("LW", 2, 1, 1, 1.0, fixed=True)])


class Surface(NamedTuple):
    """The SSE F over a plane, as functions for a grid and for single points."""

    cells: Callable[[Floats, Floats], Floats]  # w1[columns], w2[rows] -> log10 F as [row][column]
    probe: Probe


class Model(NamedTuple):
    """A network, a sequence, and the plane through its weights over which the SSE is mapped."""

    network: Network
    plane: Floats  # [3][weight]: the origin, and the directions of w1 and w2
    inputs: Floats  # [time][input]
    targets: Floats  # [time][output]
    paper: str | None = None  # "linear" or "tanh", if this is that net over its own w1 and w2
    average: bool = False

    @classmethod
    def of_paper(cls, name: str, p: Floats, d: Floats) -> "Model":
        network = two_weight_network(name)
        plane = np.vstack([network.weights, np.eye(len(network.weights))[network.free]])
        return cls(network, plane, np.reshape(p, (-1, 1)), np.reshape(d, (-1, 1)), name)

    @property
    def linear(self) -> bool:
        return bool((self.network.wiring.activation == LINEAR).all())

    def weights(self, w1: Floats, w2: Floats) -> Floats:
        return self.plane[0] + np.outer(w1, self.plane[1]) + np.outer(w2, self.plane[2])

    def linearised(self) -> "Model":
        """Section V-A: transfer functions become their slopes at zero, and biases are dropped."""
        wiring = self.network.wiring
        gain = np.where(wiring.activation[wiring.neurons] == LOGISTIC, 0.25, 1)
        wiring = wiring._replace(activation=np.full_like(wiring.activation, LINEAR))
        network = self.network._replace(wiring=wiring)
        return self._replace(
            network=network, plane=self.plane * gain * (wiring.columns > 0), paper=None
        )

    def averaged(self) -> "Model":
        """Eq. 33: the outputs are the impulse response g(0..Q-1), and g(i)^2 counts Q - i times."""
        impulse = np.zeros_like(self.inputs)
        impulse[0] = 1
        at_rest = self.network._replace(history=np.zeros_like(self.network.history))
        targets = np.zeros_like(self.targets)
        return self._replace(network=at_rest, inputs=impulse, targets=targets, average=True)

    def surface(self, empty: Callable = np.empty) -> Surface:
        """Its surface. `empty` allocates the two-weight nets' cells, where memory is the cost."""
        from rnn_kernels.surfaces import slices, two_weights

        @cache
        def general() -> slices.Slice:
            emphasis = np.arange(len(self.inputs), 0.0, -1) if self.average else None
            return slices.Slice(self.network, self.plane, self.inputs, self.targets, emphasis)

        def cells(w1: Floats, w2: Floats) -> Floats:
            if self.paper and not self.average:
                fast = two_weights.linear_cells if self.linear else two_weights.tanh_cells
                return fast(self.inputs.flatten(), self.targets.flatten(), w1, w2, empty)
            return general().levels(np.tile(w1, len(w2)), w2.repeat(len(w1))).reshape(len(w2), -1)

        return Surface(cells, lambda w1, w2: general().probe(w1, w2))
