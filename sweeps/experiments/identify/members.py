"""One network of a model, and its free-run errors. A model is the average of its members.

Errors are [sample][output], in the network's units.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from rnn_kernels.lddn.structure import Floats, Network, Record
from sweeps.experiments.identify.data import Dataset
from sweeps.experiments.network import Lddn

SETTLING = 20  # samples of the default warm-up, after those that fill the delay lines
RUNAWAY = 1e50  # caps an error: an infinite one on the test record would sway a search
ROUNDING = 1e-20  # squared errors below this are all alike


class Member(NamedTuple):
    """A network with its weights."""

    net: Lddn
    network: Network  # `net`, built
    weights: Floats  # in the order of `net.names`, and in scaled units
    warmup: int  # how many measured outputs set its starting state
    share: float = 1.0  # in the average

    @classmethod
    def untrained(cls, net: Lddn, warmup: int | None, data: Dataset) -> Self:
        network = net.build()
        if warmup is None:
            settling = min(SETTLING, data.shortest // 10)
            warmup = min(network.wiring.depth + settling, data.shortest // 2)
        return cls(net, network, network.weights, warmup)

    def outputs(self, record: Record) -> Floats:
        """The free run. Of the record's outputs, only the first `warmup` are read."""
        from rnn_kernels.lddn.batches import free_outputs  # planning a sweep needs no Numba

        return free_outputs(self.network, self.weights, record, self.warmup)

    def errors(self, records: Sequence[Record], skipped: int | None = None) -> Floats:
        """On each record after its first `skipped` samples, by default the warm-up."""
        start = self.warmup if skipped is None else skipped
        misses = np.concatenate([(self.outputs(r) - r.outputs)[start:] for r in records])
        return np.fmax(np.fmin(misses, RUNAWAY), -RUNAWAY)

    def held_out(self, data: Dataset) -> Floats:
        """The errors on each tail, run twice: on from the record's start, and afresh.

        The first shows a slow drift, the second a model that leans on one starting state.
        """
        errors = []
        for train, whole in zip(data.train, data.whole, strict=True):
            split, end = len(train.inputs), len(whole.inputs)
            errors.append(self.errors([whole], split))
            if self.warmup:
                errors.append(self.errors([whole.part(split - self.warmup, end)]))
        return np.concatenate(errors)


def averaged(members: Sequence[Member], values: Callable[[Member], Floats]) -> Floats:
    """The outputs or errors of the members' average, from those of each."""
    return np.sum([member.share * values(member) for member in members], axis=0)


def log_error(errors: Floats) -> float:
    """The mean log of each output's squared error, in which a noisy one drowns no clean one."""
    return float(np.mean(np.log(np.mean(errors**2, axis=0) + ROUNDING)))
