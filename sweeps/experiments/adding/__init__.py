"""The adding problem of Hochreiter and Schmidhuber 1997."""

from sweeps.experiments.adding.experiment import sets as sets
