"""Training, prediction and gradients for any network: the checks and copies around the kernels."""

import math
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from rnn_kernels.training.memory import aligned_zeros
from rnn_kernels.training.network import COPIES, Network, Plan, Sizes, Weights, check_choice
from rnn_kernels.training.sequences import Sequences
from rnn_kernels.training.settings import LOSSES, Numbers, Settings, check_integer

WORK_PER_CALL = 2**31  # multiply-adds, roughly; Python sees Ctrl-C only between calls
Status = Literal["running", "converged", "exhausted", "diverged"]


class Training(NamedTuple):
    """What training has come to."""

    weights: Weights
    status: Status
    curve: np.ndarray  # each epoch's mean of (output - target)², over the outputs seen in training

    @property
    def epochs(self) -> int:
        return len(self.curve)

    @property
    def mse(self) -> float:
        return float(self.curve[-1]) if len(self.curve) else math.nan


class _Memory:
    """The arrays that a kernel works in. Copy 0 of the parameters is the weights."""

    def __init__(self, plan: Plan, dtype: np.dtype, contents: list[Weights], copies: int = COPIES):
        self.plan = plan
        self.parameters = aligned_zeros(copies * plan.parameters, dtype)
        self.arrays = self.parameters, aligned_zeros(plan.workspace, dtype), np.array(plan.integers)
        for copy, weights in enumerate(contents):
            for name, views in self._views(copy).items():
                for n, view in enumerate(views):
                    view[...] = weights[name][n * len(view) : (n + 1) * len(view)]

    def _views(self, copy: int) -> dict[str, list[np.ndarray]]:
        block, pieces = self.parameters[copy * self.plan.parameters :], self.plan.pieces
        return {name: [piece.view(block) for piece in pieces[name]] for name in pieces}

    def read(self, copy: int) -> Weights:
        views = self._views(copy)
        return {name: np.ascontiguousarray(np.concatenate(views[name])) for name in views}


class Trainer:
    """Trains a copy of `weights`, all at once or a few epochs at a time.

    However it is interrupted, and pickled in between, it ends exactly as an unbroken run would.
    `seed` decides the order of the sequences, which is shuffled for every epoch.
    """

    def __init__(
        self, network: Network, weights: Mapping[str, Any], settings: Settings, seed: int = 0
    ):
        check_integer("seed", seed, 0)
        arrays = {name: np.array(array) for name, array in weights.items()}
        self.network, self.settings, self.sizes = network, settings, network.sizes(arrays)
        _check_loss(settings.loss, self.sizes)
        self._saved = [arrays]  # the weights and the optimiser's state, until there is `_memory`
        self._memory: _Memory | None = None
        self._order = np.array([int(seed) % 2**63])  # the shuffle's state, and then the order
        self._errors: list[float] = []

    def advance(self, sequences: Sequences, targets: Any, epochs: int | None = None) -> None:
        """Train to the end, or for at most `epochs` more. `targets` is [sequence][output].

        The sequences may differ from call to call, as with fresh noise, but not their number.
        """
        if epochs is not None:
            check_integer("epochs", epochs, 0)
        data = *_inputs(sequences, self.sizes), _targets(targets, len(sequences), self.sizes)
        if len(self._order) == 1:
            self._order = np.concatenate([self._order, np.arange(len(sequences))])
        if len(sequences) != len(self._order) - 1:
            raise ValueError(
                f"training began with {len(self._order) - 1} sequences, not {len(sequences)}"
            )
        batch_size = min(self.settings.batch_size, len(sequences))
        plan = self.network.plan(self.sizes, sequences, batch_size)
        if self._memory is None or self._memory.plan != plan:
            self._memory, self._saved = _Memory(plan, self.sizes.dtype, self._state()), []
        kernel = self.network.kernel(self.settings.optimizer, plan.variant)
        end = self.settings.max_epochs
        if epochs is not None:
            end = min(end, self.epochs + epochs)
        at_once = min(1 + WORK_PER_CALL // (len(sequences.values) * plan.cost), 1000)
        while self.epochs < end and not self._stopped():
            numbers = np.array(self.settings.numbers(len(sequences), self.epochs), float)
            curve = np.full(min(end - self.epochs, at_once), -1.0)
            kernel(*self._memory.arrays, *data, numbers, self._order, curve)
            self._errors += curve[curve != -1].tolist()

    def _stopped(self) -> bool:
        return bool(self._errors) and not self.settings.stop_mse <= self.mse < math.inf

    def _state(self) -> list[Weights]:
        """Free of padding, and so the same for every type of processor."""
        if self._memory is None:
            return self._saved
        copies = 3 if self.settings.optimizer == "adam" else 2
        return [self._memory.read(copy) for copy in range(copies)]

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_saved": self._state(), "_memory": None}

    @property
    def weights(self) -> Weights:
        """A copy of the weights as they are now."""
        if self._memory is None:
            return {name: array.copy() for name, array in self._saved[0].items()}
        return self._memory.read(0)

    @property
    def curve(self) -> np.ndarray:
        return np.array(self._errors)

    @property
    def epochs(self) -> int:
        return len(self._errors)

    @property
    def mse(self) -> float:
        """The last epoch's error."""
        return self._errors[-1] if self._errors else math.nan

    @property
    def status(self) -> Status:
        if not self._stopped() and self.epochs < self.settings.max_epochs:
            return "running"
        if self._errors and not math.isfinite(self.mse):
            return "diverged"
        if not all(np.isfinite(array).all() for array in self.weights.values()):
            return "diverged"
        return "converged" if self._stopped() else "exhausted"

    def result(self) -> Training:
        return Training(self.weights, self.status, self.curve)


def predict(
    network: Network, weights: Mapping[str, Any], sequences: Sequences, loss: str = "squared"
) -> np.ndarray:
    """The outputs, as [sequence][output]. `loss` is the one that the network was trained with."""
    arrays, sizes = _checked(network, weights, loss)
    inputs, plan = _inputs(sequences, sizes), network.plan(sizes, sequences, None)
    memory = _Memory(plan, sizes.dtype, [arrays], copies=1)
    outputs = np.empty((len(sequences), sizes.outputs), sizes.dtype)
    numbers, order = np.array(Numbers(LOSSES.index(loss)), float), np.arange(len(sequences))
    network.kernel("predict", plan.variant)(*memory.arrays, *inputs, outputs, numbers, order)
    return outputs


def gradient(
    network: Network,
    weights: Mapping[str, Any],
    sequences: Sequences,
    targets: Any,
    loss: str = "squared",
) -> Weights:
    """The gradient of the mean loss of these sequences."""
    (arrays, sizes), count = _checked(network, weights, loss), len(sequences)
    data = *_inputs(sequences, sizes), _targets(targets, count, sizes)
    plan = network.plan(sizes, sequences, count)
    memory = _Memory(plan, sizes.dtype, [arrays])
    # From rest, one step at a rate of -1 leaves the gradient as the velocity.
    numbers = np.array(Numbers(LOSSES.index(loss), count, learning_rate=-1, momentum=1), float)
    kernel = network.kernel("momentum", plan.variant)
    kernel(*memory.arrays, *data, numbers, np.arange(-1, count), np.empty(1))
    return memory.read(1)


def _checked(network: Network, weights: Mapping[str, Any], loss: str) -> tuple[Weights, Sizes]:
    arrays = {name: np.asarray(array) for name, array in weights.items()}
    sizes = network.sizes(arrays)
    _check_loss(loss, sizes)
    return arrays, sizes


def _check_loss(loss: str, sizes: Sizes) -> None:
    check_choice("loss", loss, LOSSES)
    if loss == "cross_entropy" and sizes.outputs < 2:
        raise ValueError("cross_entropy needs an output for each class, and there is only one")


def _inputs(sequences: Sequences, sizes: Sizes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    values, inputs = sequences.values, sizes.inputs
    if sequences.symbolic:
        if sequences.inputs > inputs:
            raise ValueError(f"symbol {sequences.inputs - 1} is out of range for {inputs} inputs")
    elif values.shape[1] != inputs:
        raise ValueError(f"frames have {values.shape[1]} features, for {inputs} inputs")
    elif len(values) != sequences.starts[-1]:
        raise ValueError(f"there are {len(values)} frames, for {sequences.starts[-1]} steps")
    else:
        values = np.require(values, sizes.dtype, ["C", "W"])
    return values, sequences.starts, sequences.first


def _targets(targets: Any, count: int, sizes: Sizes) -> np.ndarray:
    targets = np.array(targets, sizes.dtype, order="C")
    if targets.shape != (count, sizes.outputs):
        raise ValueError(
            f"targets have shape {targets.shape}, not [sequence][output] = {(count, sizes.outputs)}"
        )
    if not np.isfinite(targets).all():
        raise ValueError("targets must be finite, but these hold NaN or infinity")
    return targets
