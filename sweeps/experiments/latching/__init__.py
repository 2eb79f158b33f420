"""The information latching problem of Glüge et al. 2012."""

from sweeps.experiments.latching.experiment import sets as sets
