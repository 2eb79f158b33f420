"""The parameters of `identify`, and what is refused before any work. See docs/identify.md."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from sweeps.experiments.identify.data import Count, Dataset, Positive, Source, dataset
from sweeps.experiments.network import MAX_WEIGHTS, Delay, Lddn
from sweeps.experiments.reading import Dialect

MAX_SIGNALS = 30  # inputs and outputs together
MAX_CELLS = 10**8  # in a tape, or in the derivatives of its delay lines
MAX_SIMULATED = 10**6  # samples of a plant

Amount = Annotated[float, Field(ge=0, le=1e6)]
Feedback = Annotated[Delay, Field(ge=1)]


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """The parameters that describe the network."""

    hidden: Count = 5
    input_delays: Delay | Annotated[list[Delay], Field(min_length=1)] | None = None
    output_delays: Feedback | Annotated[list[Feedback], Field(min_length=1)] | None = None
    linear_path: bool = True
    net: Lddn | None = None
    init_scale: Amount = 0.5

    @property
    def delays(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Of the inputs and of the outputs; none where they are left open."""
        return _listed(self.input_delays, first=0), _listed(self.output_delays, first=1)

    @property
    def starts_linear(self) -> bool:
        """Whether the network has a linear path, which starts as a fitted linear model."""
        return self.linear_path and self.net is None

    @property
    def needs_linear_start(self) -> bool:
        """Whether the network takes that model's weights, or at least its delays."""
        return self.starts_linear or (self.net is None and not all(self.delays))


@dataclass(frozen=True, kw_only=True)
class Training:
    """The parameters that become the trainer's `Remedies`."""

    optimizer: Literal["lm", "bfgs"] = "lm"
    stages: Annotated[int, Field(ge=0, le=1000)] = 10
    stage_iterations: Count = 20
    final_iterations: Count = 100
    horizon: Literal["full", "short", "segments"] = "segments"
    horizons: list[Positive] | None = None
    penalty: Amount = 0.01
    penalty_decay: Annotated[float, Field(ge=0, le=1)] = 0.3
    stability: Literal["free", "start", "stages"] = "free"
    average: Positive | None = None
    switch: Literal["never", "gradient", "always"] = "never"
    perturb: Amount = 0.0
    gradient_limit: Amount = 1.0


@dataclass(frozen=True, kw_only=True)
class Parameters(Dialect, Training, Architecture, Source):
    """All the parameters of `identify`."""

    def check(self) -> None:
        if self.data and self.plant:
            raise ValueError("data and plant are both set; set one of them to null")
        if self.plant and (self.length or 1) * self.records > MAX_SIMULATED:
            raise ValueError(f"length times records is over {MAX_SIMULATED:,} samples")
        data = dataset(self, seed=0)
        if sum(data.widths) > MAX_SIGNALS:
            raise ValueError(f"{sum(data.widths)} inputs and outputs; the limit is {MAX_SIGNALS}")
        depth, width, weights = self._dimensions(data)
        samples = sum(len(record.inputs) for record in data.whole + data.test)
        if weights > MAX_WEIGHTS or max(samples, depth * weights) * width > MAX_CELLS:
            raise ValueError(
                f"{weights:,} weights on {samples:,} samples with delays to {depth} is too much: "
                f"the limits are {MAX_WEIGHTS:,} weights and {MAX_CELLS:,} stored signals"
            )
        what, needed = "the longest delay", depth
        if self.warmup and self.warmup >= depth:
            what, needed = "warmup", self.warmup
        if needed >= data.shortest:
            raise ValueError(
                f"{what} is {needed}, but a record has only {data.shortest} samples to use"
            )
        if self.switch != "never" and (self.average or len(data.train)) >= len(data.train):
            raise ValueError(
                f"switch needs sequences to switch to: set average below their number, "
                f"{len(data.train)}, or make more of them with length or records"
            )

    def _dimensions(self, data: Dataset) -> tuple[int, int, int]:
        """The longest delay, and the numbers of signals and weights; the least, if left open."""
        inputs, outputs = data.widths
        if self.net:
            wiring = self.net.build().wiring
            if (wiring.inputs, len(wiring.outputs)) != data.widths:
                raise ValueError(
                    f"net has {wiring.inputs} inputs and {len(wiring.outputs)} outputs, but the "
                    f"data has {inputs} and {outputs}; see input_sizes and layer_sizes"
                )
            return wiring.depth, wiring.width, len(wiring.source)
        fed, fed_back = self.delays[0] or (0, 1), self.delays[1] or (1, 2)
        regressors = 1 + inputs * len(fed) + outputs * len(fed_back)
        weights = (self.hidden + outputs) * regressors + self.hidden * outputs
        return max(fed + fed_back), 1 + inputs + self.hidden + outputs, weights


def _listed(delays: int | list[int] | None, first: int) -> tuple[int, ...]:
    """A number n stands for all the delays up to n."""
    if isinstance(delays, int):
        return tuple(range(first, delays + 1))
    return tuple(sorted(set(delays or ())))
