"""A plan beside what a folder already holds."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from sweeps.engine.progress import failures
from sweeps.planning.plan import Plan
from sweeps.planning.search import Search
from sweeps.storage import columns
from sweeps.storage.folder import Folder
from sweeps.storage.manifest import Manifest
from sweeps.trial import FAILURES


class Survey(NamedTuple):
    statuses: Counter[str]  # of the plan's stored trials
    missing: NDArray[np.bool_]  # shaped like the plan's ids
    others: int  # stored trials that are not the plan's
    retried: set[str]  # failed trials that count as missing
    stopped: set[str]  # trials that a search may take up again
    has_successes: bool


def take_survey(plan: Plan, folder: Folder, manifest: Manifest, retry: bool) -> Survey:
    if "trials" not in manifest.tables:
        return Survey(Counter(), np.ones(plan.ids.shape, bool), 0, set(), set(), False)
    stored = folder.table("trials", ["trial", "status"])
    planned = columns.trial_ids(plan.ids.tobytes())
    failed = pc.field("status").isin(FAILURES)
    retried = set(stored.filter(failed)["trial"].to_pylist()) if retry else set()
    stopped = set(stored.filter(pc.field("status") == "stopped")["trial"].to_pylist())
    stored = stored.filter(~failed) if retry else stored
    ours = stored.filter(pc.is_in(stored["trial"], planned))
    done = pc.is_in(planned, ours["trial"]).to_numpy(zero_copy_only=False)
    counts = Counter({c["values"]: c["counts"] for c in ours["status"].value_counts().to_pylist()})
    has_successes = len((stored if plan.spec.search else ours).filter(~failed)) > 0
    missing, others = ~done.reshape(plan.ids.shape), len(stored) - len(ours)
    return Survey(counts, missing, others, retried, stopped, has_successes)


def tally(plan: Plan, survey: Survey, path: Path) -> str:
    """The line that a run starts with."""
    spec, done = plan.spec, survey.statuses.total()
    if spec.search:
        studies = f"{plan.size:,} studies, each " if plan.size > 1 else ""
        size = f"{studies}{_budget(spec.search, spec.repeats)}"
        return f"{plan.origin.name}: {size}; {survey.others:,} trials already in {path}"
    size = f"{plan.ids.size:,} trials ({len(plan.distinct):,} settings x {spec.repeats:,} repeats)"
    failed = f" ({count:,} failed)" if (count := failures(survey.statuses)) else ""
    others = f", beside {survey.others:,} of other specs" if survey.others else ""
    left = plan.ids.size - done
    return f"{plan.origin.name}: {size}; {done:,} done{failed}, {left:,} to run, in {path}{others}"


def _budget(search: Search, repeats: int) -> str:
    candidates = f"{search.candidates:,} candidates" if search.candidates else "a search"
    if not search.max_steps:
        joint = "x" if search.candidates else "with"
        return f"{candidates} {joint} at most {repeats:,} repeats"
    total = f", {search.total_steps:,} in all" if search.total_steps else ""
    return f"{candidates} with {repeats:,} repeats of at most {search.max_steps:,} steps{total}"
