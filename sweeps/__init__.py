"""Parameter sweeps on Ray that never lose or repeat a trial."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sweeps.display import show as show
    from sweeps.errors import SpecError as SpecError
    from sweeps.errors import SweepError as SweepError
    from sweeps.experiments.predicting import predict as predict
    from sweeps.protocol import Data as Data
    from sweeps.protocol import Result as Result
    from sweeps.protocol import StoredTrial as StoredTrial
    from sweeps.protocol import experiment as experiment
    from sweeps.replaying import replay as replay
    from sweeps.replaying import stored as stored
    from sweeps.reporting import plots as plots
    from sweeps.reporting import report as report
    from sweeps.results import load as load
    from sweeps.runner import run as run
    from sweeps.summary import summarize as summarize
    from sweeps.views.search import best as best

# Imported on first use: a worker needs no pandas, and `sweeps --help` needs none of it.
_HOMES = {
    "Data": "protocol",
    "Result": "protocol",
    "SpecError": "errors",
    "StoredTrial": "protocol",
    "SweepError": "errors",
    "best": "views.search",
    "experiment": "protocol",
    "load": "results",
    "plots": "reporting",
    "predict": "experiments.predicting",
    "replay": "replaying",
    "report": "reporting",
    "run": "runner",
    "show": "display",
    "stored": "replaying",
    "summarize": "summary",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'sweeps' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"sweeps.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
