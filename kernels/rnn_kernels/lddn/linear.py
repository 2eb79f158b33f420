"""The linearised network and its linear system theory (Phan and Hagan, section II).

Linearising drops the biases and replaces each transfer function by its slope at zero: the identity
for tanh, as in the paper, and a quarter for the logistic function.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rnn_kernels.codegen.jit import jit
from rnn_kernels.lddn.forward import chosen
from rnn_kernels.lddn.structure import LOGISTIC, Floats, Network, Wiring


class StateSpace(NamedTuple):
    """x(t+1) = A x(t) + B p(t), a(t) = C x(t) + D p(t): eq. 8, with D for undelayed inputs.

    The state is the contents of the delay lines, so it may have poles at zero that a smaller
    realisation would not.
    """

    A: Floats
    B: Floats
    C: Floats
    D: Floats
    state: Floats  # x(1), from the network's initial conditions

    def poles(self) -> NDArray[np.complex128]:
        """The roots of eq. 5, by falling magnitude."""
        return _eigenvalues(self.A)

    def stable(self) -> bool:
        return bool(np.all(np.abs(self.poles()) < 1))

    def transfer_function(self, input: int = 0) -> tuple[Floats, Floats]:
        """Eq. 2 and 14: numerators, [output][power], and the denominator; highest powers first."""
        from scipy.signal import ss2tf

        return ss2tf(self.A, self.B, self.C, self.D, input)

    def impulse_response(self, steps: int) -> Floats:
        """g(0..steps - 1), as [time][output][input]: g(0) = D and g(i) = C A^(i-1) B (eq. 9)."""
        return np.array([self.D, *(self.C @ x for x in self._powers(steps - 1))])[:steps]

    def equivalent_input(self) -> Floats:
        """p*(1..n), as [time][input]: added to p, it stands in for the initial conditions.

        This corrects eq. 11-13, which hold at t = n + 1 only. Solving
        [A^(n-1) B ... A B  B] p* = A^n x(1) makes the whole state agree from t = n + 1 on.
        """
        n = len(self.A)
        if n == 0:
            return np.zeros((0, self.D.shape[1]))
        reach = np.hstack(self._powers(n)[::-1])
        wanted = np.linalg.matrix_power(self.A, n) @ self.state
        extra = np.linalg.lstsq(reach, wanted)[0]
        if np.linalg.norm(reach @ extra - wanted) > 1e-8 * (1 + np.linalg.norm(wanted)):
            raise ValueError("no input has the effect of these initial conditions")
        return extra.reshape(n, -1)

    def _powers(self, count: int) -> list[Floats]:
        """B, A B, A^2 B, ..."""
        powers = [self.B]
        while len(powers) < count:
            powers.append(self.A @ powers[-1])
        return powers


@jit
def state_places(wiring: Wiring, lowest: int) -> NDArray[np.int64]:
    """The places on the tape that delay lines hold, for the columns from `lowest` on."""
    past = wiring.depth * wiring.width
    held = np.zeros(past, np.bool_)
    for place in wiring.source:
        if place % wiring.width >= lowest:
            for later in range(np.int64(place), past, wiring.width):
                held[later] = True
    places, count = np.empty(past, np.int64), 0
    for place in range(past):
        places[count] = place
        count += held[place]
    return places[:count]


@jit
def responses(wiring: Wiring, weights: Floats, places: NDArray[np.int64]) -> Floats:
    """One linearised step from a unit value at each of `places`: [place on the tape][unit]."""
    tape = np.zeros(((wiring.depth + 1) * wiring.width, len(places)))
    for unit, place in enumerate(places):
        tape[place, unit] = 1
    for neuron, activation in enumerate(wiring.activation):
        here = wiring.depth * wiring.width + 1 + wiring.inputs + neuron
        gain = 0.25 if activation == LOGISTIC else 1.0
        for k in range(wiring.first[neuron], wiring.first[neuron + 1]):
            for unit in range(len(places)):
                tape[here, unit] += gain * weights[k] * tape[wiring.source[k], unit]
    return tape


@jit
def transitions(wiring: Wiring, points: Floats, states: NDArray[np.int64]) -> Floats:
    """The matrix A among `states`, for each row of weights."""
    matrices = np.empty((len(points), len(states), len(states)))
    for point in range(len(points)):
        tape = responses(wiring, points[point], states)
        for i, place in enumerate(states):
            for j in range(len(states)):
                matrices[point, i, j] = tape[place + wiring.width, j]
    return matrices


def neuron_states(wiring: Wiring) -> NDArray[np.int64]:
    """The state without the inputs' delay lines, which add only poles at zero."""
    return state_places(wiring, 1 + wiring.inputs)


def linearise(network: Network, weights: ArrayLike | None = None) -> StateSpace:
    wiring = network.wiring
    places, now = state_places(wiring, 1), wiring.depth * wiring.width
    units = np.concatenate([places, now + 1 + np.arange(wiring.inputs)])
    tape, n = responses(wiring, chosen(network, weights), units), len(places)
    moved, shown = tape[places + wiring.width], tape[now + wiring.outputs]
    state = network.history.ravel()[places]
    return StateSpace(moved[:, :n], moved[:, n:], shown[:, :n], shown[:, n:], state)


def side_by_side(systems: Sequence[StateSpace], shares: Sequence[float]) -> StateSpace:
    """The system whose output is the weighted sum of theirs, on the same input."""
    from scipy.linalg import block_diag

    pairs = list(zip(systems, shares, strict=True))
    return StateSpace(
        block_diag(*(system.A for system in systems)),
        np.vstack([system.B for system in systems]),
        np.hstack([share * system.C for system, share in pairs]),
        np.sum([share * system.D for system, share in pairs], axis=0),
        np.concatenate([system.state for system in systems]),
    )


def poles(network: Network, weights: ArrayLike) -> NDArray[np.complex128]:
    """For weights[point][weight], the poles at each point, by falling magnitude."""
    wiring, points = network.wiring, np.array(weights, float, order="C")
    if points.shape[1:] != network.weights.shape:
        raise ValueError(f"weights have shape {points.shape}; give {len(network.weights)} a row")
    return _eigenvalues(transitions(wiring, points, neuron_states(wiring)))


def _eigenvalues(matrices: Floats) -> NDArray[np.complex128]:
    values = np.linalg.eigvals(matrices).astype(complex)
    return np.take_along_axis(values, np.argsort(-np.abs(values), kind="stable"), axis=-1)
