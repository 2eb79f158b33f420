"""The parameters of every experiment that trains a cell, and what they mean to the kernels."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field

from rnn_kernels import cells, smrnn, training
from sweeps import protocol
from sweeps.experiments.settings import takes
from sweeps.experiments.training.model import Model, Weights, cell_named
from sweeps.protocol import Data, F, FromFunction, experiment

Count = Annotated[int, Field(ge=1, le=10**7)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Seed = Annotated[int, Field(ge=0)]

WEIGHTS, DATA, ORDER, AUGMENTATION = range(4)  # the random streams that a trial draws from its seed

DEPARTURES = ("split_derivative", "previous_tail", "previous_input")
SMRNN_ONLY = ("algorithm", "segment_hidden", "self_excitation", *DEPARTURES)


def equations(function: Callable[..., Any]) -> bytes:
    """A user's cell as plain data, which workers and `predict` use in place of the function."""
    return cells.trace(function).to_json().encode()


Cell = Annotated[Literal["smrnn", "elman", "gru", "lstm"] | Data, FromFunction(equations)]


@dataclass(frozen=True, kw_only=True)
class Parameters(ABC):
    """A network and how to train it.

    The defaults are the SMRNN of Glüge et al., at the rates that they chose for eRTRL. Stored
    trials' ids rest on them, so they never change; `implied` gives other cells better ones.
    """

    cell: Cell = "smrnn"
    hidden: Count = 10  # units; the SMRNN has as many in each of its two levels
    readout: Literal["last", "mean"] = "last"  # the state that the outputs read
    stack: Count = 1  # consecutive frames that make one step
    init_scale: NonNegative | None = 1.0  # weights start uniform within this; None: 1/sqrt(hidden)
    chrono_init: bool = False  # forget gates start with memories up to the sequences' length
    dtype: Literal["float32", "float64"] = "float32"

    optimizer: Literal["momentum", "adam"] = "momentum"
    loss: Literal["squared", "cross_entropy"] = "squared"
    batch_size: Count = 1
    learning_rate: NonNegative = 0.1  # alpha of eq. 22
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.4  # eta of eq. 22
    schedule: Literal["constant", "cosine"] = "constant"
    clip: Positive | None = None  # the largest norm of a batch's gradient
    weight_decay: NonNegative = 0.0
    max_epochs: Count = 1000
    stop_mse: NonNegative = 0.01

    # The SMRNN's own.
    algorithm: Literal["ebptt", "ertrl", "ebptt-2012"] = "ebptt"
    segment: Count = 15  # d
    segment_hidden: Count | None = None  # units in the segment level, if not `hidden`
    self_excitation: NonNegative = 0.0  # see `_first_smrnn_weights`
    # The departures of ebptt-2012 from the gradient. Unset, each is as `algorithm` has it.
    split_derivative: bool | None = None  # eqs. 7-10 and 15-18
    previous_tail: bool | None = None  # eq. 13
    previous_input: bool | None = None  # eq. 20

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Self:
        """From a trial's arguments. Those that are missing are implied, or else the defaults."""
        return cls(**cls.implied(arguments), **cls._own(arguments))

    @classmethod
    def implied(cls, named: Mapping[str, Any]) -> dict[str, Any]:
        """The values that follow from the parameters that a spec names."""
        recipe = cls.recipe(cls._own(named))
        return {name: value for name, value in recipe.items() if name not in named}

    @classmethod
    def _own(cls, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return {name: arguments[name] for name in arguments if name in cls.__dataclass_fields__}

    @classmethod
    @abstractmethod
    def recipe(cls, named: Mapping[str, Any]) -> dict[str, Any]:
        """The values that suit the named parameters better than the defaults do."""

    @abstractmethod
    def check(self) -> None:
        """Raise ValueError if this setting cannot be trained."""

    @property
    def epoch_budget(self) -> int:
        """`max_epochs`, or a search's `max_steps` if that is less, so that the trial ends whole."""
        max_steps = protocol.running.end_at if protocol.running else None
        return min(self.max_epochs, max_steps or self.max_epochs)

    def check_network(self, model: Model, length: int, count: int) -> None:
        """Refuse what cannot be trained on `count` sequences, the longest of this length."""
        if self.stack > length:
            raise ValueError(f"stack = {self.stack} is more than the {length} frames of a sequence")
        inputs, outputs, dtype = model.input_size, model.output_size, self.dtype
        model.network(self._algorithm)
        if self.cell == "smrnn":
            if self.self_excitation and min(self._levels) < 2:
                raise ValueError("self_excitation needs at least 2 units in each level")
            smrnn.check_size(inputs, *self._levels, outputs, algorithm=self._algorithm, dtype=dtype)
            return
        if misplaced := [n for n in SMRNN_ONLY if getattr(self, n) != getattr(Parameters, n)]:
            raise ValueError(f"{misplaced[0]} belongs to the SMRNN; drop it, or set cell: smrnn")
        cell, steps, batch = (
            cell_named(model.cell),
            length // self.stack,
            min(self.batch_size, count),
        )
        cells.check_size(
            cell, inputs, self.hidden, outputs, length=steps, batch_size=batch, dtype=dtype
        )

    def untrained(self, classes: list[str], **encoding: Any) -> Model:
        """A model without weights. No classes means numeric targets."""
        return Model(
            weights={},
            segment=self.segment,
            classes=classes,
            cell=self.cell.content.decode() if isinstance(self.cell, Data) else self.cell,
            readout=self.readout,
            loss=self.loss if classes else "regression",
            stack=self.stack,
            **encoding,
        )

    def trainer(self, model: Model, seed: int, max_epochs: int) -> training.Trainer:
        """One that starts from the model's weights."""
        settings = training.Settings(
            optimizer=self.optimizer,
            loss=model.loss,
            batch_size=self.batch_size,
            learning_rate=self.learning_rate,
            momentum=self.momentum,
            schedule=self.schedule,
            clip=self.clip,
            weight_decay=self.weight_decay,
            max_epochs=max_epochs,
            stop_mse=self.stop_mse,
        )
        order = int(np.random.SeedSequence([seed, ORDER]).generate_state(1)[0])
        return training.Trainer(model.network(self._algorithm), model.weights, settings, order)

    def first_weights(self, model: Model, length: int, seed: int) -> Weights:
        """`length` is that of the longest sequence, before stacking."""
        rng = np.random.default_rng([seed, WEIGHTS])
        inputs, outputs = model.input_size, model.output_size
        scale = self.hidden**-0.5 if self.init_scale is None else self.init_scale
        if self.cell == "smrnn":
            return self._first_smrnn_weights(rng, inputs, outputs, scale)
        cell = cell_named(model.cell)
        span = max(length // self.stack, 2) if self.chrono_init and cell.forget_gate else None
        return cells.random_weights(
            rng, cell, inputs, self.hidden, outputs, scale=scale, dtype=self.dtype, time_span=span
        )

    def _first_smrnn_weights(
        self, rng: np.random.Generator, inputs: int, outputs: int, scale: float
    ) -> Weights:
        """Uniform, as in the paper; or with `self_excitation`, a segment level that remembers.

        Each of its units then excites itself and inhibits the others. Rows that sum to 0 hold the
        units near 1/2, where the logistic's slope is 1/4, so above 4 a difference does not fade.
        """
        weights = smrnn.random_weights(rng, inputs, *self._levels, outputs, scale, self.dtype)
        if self.self_excitation:
            weights["yy"][:] = 0.1 * weights["yy"] + self.self_excitation * np.eye(self._levels[1])
            weights["a_y"][:] = 0
            for name in ("yx", "yy", "zy"):
                weights[name] -= weights[name].mean(axis=1, keepdims=True)
        return weights

    @property
    def _levels(self) -> tuple[int, int]:
        return self.hidden, self.segment_hidden or self.hidden

    @property
    def _algorithm(self) -> str | smrnn.Departures:
        switches = [getattr(self, name) for name in DEPARTURES]
        if self.algorithm == "ertrl":
            if any(switches):
                raise ValueError(
                    "split_derivative, previous_tail and previous_input change backpropagation; "
                    "they do not apply to ertrl"
                )
            return self.algorithm
        unset = self.algorithm == "ebptt-2012"
        return smrnn.Departures(*(unset if switch is None else switch for switch in switches))


def minibatch_recipe(named: Mapping[str, Any]) -> dict[str, Any]:
    """The usual way to train a recurrent network today, which suits every cell."""
    recipe: dict[str, Any] = {"loss": "cross_entropy", "batch_size": 32, "clip": 1.0}
    if named.get("optimizer", "momentum" if "momentum" in named else "adam") == "adam":
        recipe |= {"optimizer": "adam", "learning_rate": 0.015, "schedule": "cosine"}
    if named.get("cell") != "smrnn":
        recipe |= {"init_scale": None, "chrono_init": True}
    return recipe


def as_in_the_paper(named: Mapping[str, Any]) -> bool:
    """Whether a setting asks for neither another cell than the SMRNN, nor Adam."""
    return named.get("cell", "smrnn") == "smrnn" and named.get("optimizer") != "adam"


def default_cell(named: Mapping[str, Any], otherwise: str) -> Any:
    """The cell that a spec names, or the SMRNN if it names one of that network's parameters."""
    asks_for_smrnn = not named.keys().isdisjoint([*SMRNN_ONLY, "segment", "momentum"])
    return named.get("cell", "smrnn" if asks_for_smrnn else otherwise)


def trains(parameters: type[Parameters], **options: Any) -> Callable[[F], F]:
    """Make an experiment of a function that takes these parameters. See `sweeps.experiment`."""
    mark = experiment(
        implied=parameters.implied,
        check=lambda arguments: parameters.of(arguments).check(),
        keeps=("weights", "curves"),
        preload=("numba",),
        reuse=True,
        **options,
    )
    return lambda function: mark(takes(parameters)(function))
