"""The SMRNN trainer that `latching` and `classify` share: its parameters, metrics and outputs."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from rnn_kernels import smrnn
from sweeps.experiments.landscape import Floats, Landscape
from sweeps.protocol import F, Result

Count = Annotated[int, Field(ge=1, le=10**7)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Seed = Annotated[int, Field(ge=0)]
Weights = dict[str, NDArray[Any]]

WEIGHTS, DATA, ORDER = range(3)  # the random streams that a trial draws from its seed


class Part(NamedTuple):
    """Sequences, with a class from 0 for each."""

    sequences: smrnn.Sequences
    labels: NDArray[np.intp]


@dataclass(frozen=True, kw_only=True)
class Trainer:
    """The defaults are the network of Glüge et al., trained at the rates they chose for eRTRL."""

    algorithm: Literal["ebptt", "ertrl", "ebptt-2012"] = "ebptt"
    learning_rate: NonNegative = 0.1  # alpha of eq. 22
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.4  # eta of eq. 22
    hidden: Count = 10  # units in each level
    segment_hidden: Count | None = None  # units in the segment level, if not `hidden`
    segment: Count = 15  # d
    init_scale: NonNegative = 1.0  # weights start uniform within this of 0
    max_epochs: Count = 1000
    stop_mse: NonNegative = 0.01
    dtype: Literal["float32", "float64"] = "float32"
    # Not in the paper; both help on long sequences.
    clip: Positive | None = None  # the largest norm of one sequence's gradient
    self_excitation: NonNegative = 0.0  # see `first_weights`
    # The departures of ebptt-2012 from the gradient. Unset, each is as `algorithm` has it.
    split_derivative: bool | None = None  # eqs. 7-10 and 15-18
    previous_tail: bool | None = None  # eq. 13
    previous_input: bool | None = None  # eq. 20

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Self:
        return cls(**{field.name: arguments[field.name] for field in fields(cls)})

    def rule(self) -> str | smrnn.Departures:
        switches = self.split_derivative, self.previous_tail, self.previous_input
        if self.algorithm == "ertrl":
            if any(switches):
                raise ValueError(
                    "split_derivative, previous_tail and previous_input change backpropagation; "
                    "they do not apply to ertrl"
                )
            return self.algorithm
        unset = self.algorithm == "ebptt-2012"
        return smrnn.Departures(*(unset if switch is None else switch for switch in switches))

    def sizes(self, inputs: int, classes: int) -> tuple[int, int, int, int]:
        return inputs, self.hidden, self.segment_hidden or self.hidden, outputs_for(classes)

    def check_network(self, inputs: int, classes: int) -> None:
        sizes = self.sizes(inputs, classes)
        if self.self_excitation and min(sizes[1:3]) < 2:
            raise ValueError("self_excitation needs at least 2 units in each level")
        smrnn.check_size(*sizes, algorithm=self.rule(), dtype=self.dtype)

    def first_weights(self, inputs: int, classes: int, seed: int) -> Weights:
        """Uniform, as in the paper; or with `self_excitation`, a segment level that remembers.

        Each of its units then excites itself and inhibits the others. Rows that sum to 0 hold the
        units near 1/2, where the logistic's slope is 1/4, so above 4 a difference does not fade.
        """
        rng = np.random.default_rng([seed, WEIGHTS])
        sizes = self.sizes(inputs, classes)
        weights = smrnn.random_weights(rng, *sizes, self.init_scale, self.dtype)
        if self.self_excitation:
            weights["yy"][:] = 0.1 * weights["yy"] + self.self_excitation * np.eye(sizes[2])
            weights["a_y"][:] = 0
            for name in ("yx", "yy", "zy"):
                weights[name] -= weights[name].mean(axis=1, keepdims=True)
        return weights

    def train(self, weights: Weights, part: Part, seed: int, **changes: Any) -> smrnn.Training:
        options: dict[str, Any] = {
            "algorithm": self.rule(),
            "learning_rate": self.learning_rate,
            "momentum": self.momentum,
            "max_epochs": self.max_epochs,
            "stop_mse": self.stop_mse,
            "clip": self.clip,
            "seed": int(np.random.SeedSequence([seed, ORDER]).generate_state(1)[0]),
        }
        return smrnn.train(weights, part.sequences, targets(weights, part), **options | changes)

    def result(
        self,
        training: smrnn.Training,
        held_out: Part | None,
        is_test: NDArray[np.bool_],
        keep: frozenset[str],
        files: Callable[[], dict[str, bytes]],
    ) -> Result:
        """A network that fails counts `max_epochs`, so that failing early is never best."""
        success, diverged = training.status == "converged", training.status == "diverged"
        metrics: dict[str, Any] = {
            "success": success,
            "epochs": training.epochs if success else self.max_epochs,
            "train_mse": float("nan") if diverged else training.mse,
            "validation_accuracy": None,
            "test_accuracy": None,
        }
        if held_out is not None and not diverged:
            right = decide(smrnn.predict(training.weights, held_out.sequences)) == held_out.labels
            for name, part in (("validation", right[~is_test]), ("test", right[is_test])):
                if len(part):
                    metrics[f"{name}_accuracy"] = int(np.count_nonzero(part)) / len(part)
        tables = {}
        if "curves" in keep:
            epochs = np.arange(1, len(training.curve) + 1)
            tables["curves"] = {"epoch": epochs, "train_mse": np.asarray(training.curve, float)}
        return Result(metrics, tables, files() if "weights" in keep else {})


def takes(parameters: type[Trainer]) -> Callable[[F], F]:
    """Show a function's `**parameters` as the fields of a class, to the engine and to `help`."""

    def declare(function: F) -> F:
        signature = inspect.signature(function)
        *own, _ = signature.parameters.values()
        declared = [*inspect.signature(parameters).parameters.values(), *own]
        function.__signature__ = signature.replace(parameters=declared)  # type: ignore[attr-defined]
        return function

    return declare


def outputs_for(classes: int) -> int:
    """Two classes share one output, as in the paper."""
    return 1 if classes == 2 else classes


def targets(weights: Weights, part: Part) -> NDArray[np.bool_]:
    outputs = len(weights["zy"])
    return part.labels[:, None] == (np.arange(outputs) if outputs > 1 else 1)


def decide(outputs: NDArray[Any]) -> NDArray[np.intp]:
    return outputs.argmax(axis=1) if outputs.shape[1] > 1 else (outputs[:, 0] > 0.5).astype(np.intp)


def landscape_of(weights: Weights, inputs: list[Any], labels: Any, segment: int) -> Landscape:
    """The summed squared error of these sequences, in float64."""
    part = Part(smrnn.Sequences.pack(inputs, segment=segment), labels)
    wanted = targets(weights, part).astype(float)
    ends = np.cumsum([array.size for array in weights.values()])[:-1]

    def flat(arrays: Weights) -> Floats:
        return np.concatenate([arrays[name].ravel() for name in weights], dtype=float)

    def shaped(point: Floats) -> Weights:
        pieces = zip(weights, np.split(np.asarray(point, float), ends), strict=True)
        return {name: piece.reshape(weights[name].shape) for name, piece in pieces}

    def sse(points: Floats) -> Floats:
        errors = (smrnn.predict(shaped(point), part.sequences) - wanted for point in points)
        return np.array([np.sum(error**2) for error in errors])

    def gradient(point: Floats) -> Floats:
        at = shaped(point)
        halves = (
            flat(smrnn.gradient(at, sequence, target, segment=segment, algorithm="ebptt"))
            for sequence, target in zip(inputs, wanted, strict=True)
        )
        return 2 * sum(halves, np.zeros(len(point)))

    names = [
        f"{name}[{','.join(map(str, index))}]"
        for name, array in weights.items()
        for index in np.ndindex(array.shape)
    ]
    return Landscape(flat(weights), names, sse, gradient)
