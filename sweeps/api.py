"""The public functions that join several layers: `run` and `predict`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import pandas as pd

from sweeps import catalog
from sweeps.engine import runner
from sweeps.errors import SpecError
from sweeps.planning import spec as specs
from sweeps.planning.plan import Plan
from sweeps.results.loading import Run
from sweeps.storage.folder import Folder
from sweeps.views import display


def run(
    spec: str | Path | Mapping[str, Any],
    out: str | Path | None = None,
    *,
    set: Mapping[str, Any] | None = None,
    dry_run: bool = False,
    workers: int | None = None,
    address: str | None = None,
    mirror: str | None = None,
    retry: bool = False,
    keep: bool = False,
    fresh: bool = False,
) -> pd.DataFrame:
    """Run the trials of a spec that `out` lacks, and return all of that spec's trials.

    spec: a packaged name, a file, or a dict, whose `experiment` may be a function.
    out: the results folder; results/<spec name> by default.
    set: changes to the spec, by dotted key.
    dry_run: only say what would run. Returns no rows.
    workers: how many; by default, as many as fit.
    address: of a Ray cluster to attach to.
    mirror: a URL, such as s3://bucket/name, to copy results to and to resume from.
    retry: run failed and timed-out trials again.
    keep, fresh: when code or data have changed, accept the old trials, or archive them.
    """
    plan, path = prepare(spec, out, set, to_cluster=bool(address))
    if dry_run:
        print(runner.forecast(plan, path, retry))
        return pd.DataFrame()
    runner.carry_out(plan, path, runner.Choices(workers, address, retry, keep, fresh, mirror))
    if runner.is_large(plan):
        del plan
        runner.release_memory()
    return Run(path).trials


def prepare(
    source: Any, out: Any, overrides: Mapping[str, Any] | None, to_cluster: bool = False
) -> tuple[Plan, Path]:
    """The plan of a spec, and its results folder."""
    if "://" in str(out):
        raise SpecError("--out is a folder on this machine; give a URL to --mirror")
    spec, origin = specs.read(source, overrides)
    plan = runner.plan_of(spec, replace(origin, to_cluster=to_cluster))
    display.resolve_views(plan.record()["views"], plan.origin.folder)
    return plan, Path(out or Path("results", plan.origin.name)).expanduser()


def predict(
    folder: str | Path, data: Any, trial: str | None = None, **options: Any
) -> pd.DataFrame:
    """Labels from a `classify` or `latching` network, or the free run of an `identify` model.

    data: a file or a DataFrame laid out like the training data, or arrays.
    trial: by default the best, judged without the test set.
    options: how to read `data`, where it differs from the training data; see the experiment's page.
    """
    experiment = Folder(folder).manifest.experiment
    if experiment not in catalog.PREDICTORS:
        raise SpecError(f"{folder} holds trials of {experiment}, which trains no network")
    try:
        return resolve_name(catalog.PREDICTORS[experiment])(folder, data, trial, **options)
    except (OSError, ValueError) as error:
        raise SpecError(str(error)) from None
