"""Parameter sweeps on Ray that never lose or repeat a trial."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sweeps.api import predict as predict
    from sweeps.api import run as run
    from sweeps.engine.dropping import drop as drop
    from sweeps.engine.replaying import replay as replay
    from sweeps.engine.search.gp_sampler import GPSampler as GPSampler
    from sweeps.engine.stored import stored as stored
    from sweeps.errors import SpecError as SpecError
    from sweeps.errors import SweepError as SweepError
    from sweeps.protocol import Data as Data
    from sweeps.protocol import Result as Result
    from sweeps.protocol import StoredTrial as StoredTrial
    from sweeps.protocol import experiment as experiment
    from sweeps.protocol import log as log
    from sweeps.protocol import restore as restore
    from sweeps.results.best import best as best
    from sweeps.results.loading import load as load
    from sweeps.results.summary import summarize as summarize
    from sweeps.views.describing import describe as describe
    from sweeps.views.reporting import plots as plots
    from sweeps.views.reporting import report as report
    from sweeps.views.showing import show as show

# Imported on first use: a worker needs no pandas, and `sweeps --help` needs none of it.
_HOMES = {
    "Data": "protocol",
    "GPSampler": "engine.search.gp_sampler",
    "Result": "protocol",
    "SpecError": "errors",
    "StoredTrial": "protocol",
    "SweepError": "errors",
    "best": "results.best",
    "describe": "views.describing",
    "drop": "engine.dropping",
    "experiment": "protocol",
    "load": "results.loading",
    "log": "protocol",
    "plots": "views.reporting",
    "predict": "api",
    "replay": "engine.replaying",
    "report": "views.reporting",
    "restore": "protocol",
    "run": "api",
    "show": "views.showing",
    "stored": "engine.stored",
    "summarize": "results.summary",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'sweeps' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"sweeps.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
