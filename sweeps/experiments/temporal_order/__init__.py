"""The temporal-order problem of Hochreiter and Schmidhuber 1997."""

from sweeps.experiments.temporal_order.experiment import sets as sets
