"""The error surface around the network of a stored trial."""

from functools import lru_cache
from pkgutil import resolve_name

import numpy as np

from rnn_kernels.surfaces import finder
from rnn_kernels.surfaces.finder import Floats
from rnn_kernels.surfaces.model import Surface
from sweeps import catalog
from sweeps.experiments.landscape import Landscape
from sweeps.protocol import StoredTrial


@lru_cache(maxsize=8)
def landscape_of(stored: StoredTrial) -> Landscape:
    return resolve_name(catalog.LANDSCAPES[stored.experiment])(stored)


def surface_of(land: Landscape, plane: Floats, span: float) -> Surface:
    """The landscape over a plane whose w1 covers `span`.

    Slopes are central differences: the gradient by every weight costs ten times as much.
    """
    step = 1e-6 * np.sqrt(span)

    def weights(w1: Floats, w2: Floats) -> Floats:
        return plane[0] + np.outer(w1, plane[1]) + np.outer(w2, plane[2])

    def sse(w1: Floats, w2: Floats) -> Floats:
        values, batch = np.empty(len(w1)), max(1, 2**22 // plane.shape[1])
        for at in range(0, len(w1), batch):
            values[at : at + batch] = land.sse(weights(w1[at : at + batch], w2[at : at + batch]))
        return values + np.finfo(float).tiny

    def cells(w1: Floats, w2: Floats) -> Floats:
        return np.log10(sse(np.tile(w1, len(w2)), w2.repeat(len(w1)))).reshape(len(w2), -1)

    def probe(w1: Floats, w2: Floats) -> Floats:
        below, above = np.log10(sse(w1 - step, w2)), np.log10(sse(w1 + step, w2))
        readings = np.zeros((finder.READINGS, len(w1)))
        readings[finder.LEVEL] = (below + above) / 2
        readings[finder.SLOPE] = (above - below) / (2 * step)
        return readings

    return Surface(cells, probe)
