"""Fits a dynamic network to a plant's measured inputs and outputs."""

from sweeps.experiments.identify.experiment import load as load
