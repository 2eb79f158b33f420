"""Fits a dynamic network to a plant's measured inputs and outputs."""

from sweeps.experiments.identify.predicting import load as load
