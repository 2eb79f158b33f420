"""How a spec describes a layered digital dynamic network (LDDN; Phan and Hagan, eq. 51-52).

Layers and inputs count from 1. docs/identify.md has the format.
"""

from functools import lru_cache
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, PositiveInt, model_validator

from rnn_kernels.lddn.structure import Link, Network, build

MAX_WEIGHTS = 5_000
MAX_DELAY = 1_000

Delay = Annotated[int, Field(ge=0, le=MAX_DELAY)]
Size = Annotated[int, Field(ge=1, le=MAX_WEIGHTS)]
Vector = list[FiniteFloat]


class Part(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, validate_by_name=True, serialize_by_alias=True
    )


class Connection(Part):
    """Weights from an input (IW) or a layer (LW). `weight[i][j]` joins element j to neuron i."""

    kind: Literal["IW", "LW"]
    to: PositiveInt
    source: PositiveInt = Field(1, alias="from")
    delay: Delay = 0
    weight: list[Vector] | FiniteFloat | None = None  # unset: zeros
    fixed: bool = False  # training leaves it alone


class Initial(Part):
    """Past values: by input or layer number, a row for each of t = 0, -1, ... The rest are zero."""

    inputs: dict[PositiveInt, list[Vector]] = {}
    layers: dict[PositiveInt, list[Vector]] = {}


class Lddn(Part):
    """A network: layers, and delayed connections into them from inputs and from layers."""

    layer_sizes: list[Size] = Field(min_length=1)
    connections: list[Connection] = Field(min_length=1)
    activations: list[Literal["linear", "tanh", "logistic"]] | None = None  # tanh, the last linear
    biases: list[Vector | None] | bool = False  # one entry a layer; true: zeros in every layer
    input_sizes: list[Size] = Field([1], min_length=1)
    initial: Initial = Initial()
    output_layer: PositiveInt | None = None  # unset: the last

    @model_validator(mode="after")
    def _buildable(self) -> Self:
        if (count := self._weight_count()) > MAX_WEIGHTS:
            raise ValueError(f"the network has {count:,} weights; the limit is {MAX_WEIGHTS:,}")
        self.build()
        return self

    def _weight_count(self) -> int:
        """Found without building, so that a huge network is refused at once."""
        layers, inputs = dict(enumerate(self.layer_sizes, 1)), dict(enumerate(self.input_sizes, 1))
        return sum(
            layers.get(link.to, 0) * (layers if link.kind == "LW" else inputs).get(link.source, 0)
            for link in self.connections
        ) + (sum(self.layer_sizes) if self.biases else 0)

    @property
    def names(self) -> list[str]:
        """Of the weights, such as "LW1,2(3)[0,1]" and "b1[0]"."""
        return self.build().names

    def build(self) -> Network:
        layers = len(self.layer_sizes)
        if isinstance(self.biases, bool):
            biases = [[0.0] * size if self.biases else None for size in self.layer_sizes]
        elif len(biases := self.biases) != layers:
            raise ValueError(f"biases has {len(biases)} entries for {layers} layers; null is none")
        return build(
            self.layer_sizes,
            self.activations or ["tanh"] * (layers - 1) + ["linear"],
            [Link(**dict(connection)) for connection in self.connections],
            input_sizes=self.input_sizes,
            biases={m: bias for m, bias in enumerate(biases, 1) if bias is not None},
            initial={("input", number): past for number, past in self.initial.inputs.items()}
            | {("layer", number): past for number, past in self.initial.layers.items()},
            output_layer=self.output_layer,
        )


@lru_cache(maxsize=256)
def narx(
    hidden: int,
    input_delays: tuple[tuple[int, ...], ...],
    output_delays: tuple[int, ...],
    outputs: int,
    linear_path: bool,
) -> Lddn:
    """Delayed inputs and fed-back outputs, through `hidden` tanh neurons, to linear outputs.

    Each input has its own delays. With `linear_path`, the same signals also reach the outputs
    directly; with no hidden neurons that is all there is.
    """
    sizes = [hidden, outputs] if hidden else [outputs]
    last = len(sizes)
    links: list[dict] = [{"kind": "LW", "to": 2, "from": 1}] if hidden else []
    for to in range(1, last + 1) if linear_path else [1]:
        links += [{"kind": "LW", "to": to, "from": last, "delay": d} for d in output_delays]
        for number, delays in enumerate(input_delays, 1):
            links += [{"kind": "IW", "to": to, "from": number, "delay": d} for d in delays]
    inputs = [1] * len(input_delays)
    return Lddn.model_validate(
        {"layer_sizes": sizes, "connections": links, "biases": True, "input_sizes": inputs}
    )
