"""Parameter sweeps on Ray that never lose or repeat a trial."""

from sweeps.errors import SpecError, SweepError
from sweeps.protocol import Data, Result, StoredTrial, experiment

__all__ = ["Data", "Result", "SpecError", "StoredTrial", "SweepError", "experiment"]
