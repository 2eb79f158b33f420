"""Callbacks that make a training framework log, checkpoint and stop in a sweep.

`lightning` and `transformers` each have a `SweepsCallback`, and import their framework.

A framework acts on an evaluation after it has announced it: it steps a scheduler, counts towards
early stopping and saves its best model. So both callbacks hold an evaluation's metrics back until
training is about to go on, and call `sweeps.log` then. They give it a checkpoint only if going on
from there is exact; otherwise a paused trial goes back to an earlier one, or starts again.
"""
