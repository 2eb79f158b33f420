"""What a study learns from the results folder that its `start` names."""

import json
import math
from collections import defaultdict
from typing import Any

import pyarrow.compute as pc

from sweeps.engine.search.candidate import column_means
from sweeps.engine.search.judge import Judge
from sweeps.engine.search.model import Observation
from sweeps.errors import SpecError, suggestion
from sweeps.planning.domain import key
from sweeps.planning.parameters import Setting
from sweeps.planning.plan import Plan
from sweeps.storage import columns
from sweeps.storage.folder import Folder
from sweeps.storage.manifest import INPUTS
from sweeps.storage.store import Store

MOST_LEARNT = 1000  # settings: the best half of them, and an even sample of the rest


def learnt(plan: Plan, store: Store, study: str, base: Setting, judge: Judge) -> list[Observation]:
    """It is read once and kept with the study, which so stays the same if that folder changes."""
    kept = f"{study}.start"
    if not store.folder().exists(f"{INPUTS}/{kept}"):
        with store.commit():
            store.add_input(kept, json.dumps(_observations(plan, base, judge)).encode())
    return [Observation(*each) for each in json.loads(store.folder().read(f"{INPUTS}/{kept}"))]


def _observations(plan: Plan, base: Setting, judge: Judge) -> list[Observation]:
    search, space = plan.spec.search, plan.space
    assert search and space
    place = search.start if "://" in search.start else plan.origin.path(search.start)
    try:
        settings = _settings(Folder(place), plan, base)
    except SpecError as error:
        raise SpecError(f"search.start: {error}") from None
    groups, proposals = defaultdict(list), {}
    for setting, values in settings:
        proposal = space.locate(setting) if len(space.domain) else setting
        if proposal and len(proposal) * 2 >= len(space.root.searched):
            proposals[key(proposal)] = proposal
            groups[key(proposal)].append(values)
    if not groups:
        raise SpecError(f"search.start: no trial in {place} lies within search.space")
    observations: list[Observation] = []
    for name, rows in sorted(groups.items()):
        means = column_means(rows)
        losses = judge.losses(means)
        if not all(map(math.isfinite, losses)):
            losses = [math.nan] * len(losses)
        observations.append(
            Observation(proposals[name], -1 - len(observations), 1.0, losses, judge.excesses(means))
        )
    observations.sort(key=lambda seen: math.inf if math.isnan(seen.losses[0]) else seen.losses[0])
    half = MOST_LEARNT // 2
    return (
        observations[:half] + observations[half :: math.ceil(len(observations) / MOST_LEARNT * 2)]
    )


def _settings(
    folder: Folder, plan: Plan, base: Setting
) -> list[tuple[dict[str, Any], list[float]]]:
    """The parameters and the search's metrics of each trial that ran to its end."""
    search, parameters = plan.spec.search, folder.manifest.parameters
    assert search
    names = folder.schema("trials").names
    metrics = [columns.metric_column(name, parameters) for name in search.metrics]
    for name, column in zip(search.objectives, metrics, strict=False):
        if column not in names:
            known = names[names.index("host") + 1 :]
            raise SpecError(f"{folder.place} has no metric {name!r}; {suggestion(name, known)}")
    wanted = [name for name in names if name in parameters or name in metrics]
    ended = pc.field("status").isin(["ok", "diverged"])
    rows = columns.to_rows(folder.table("trials", wanted, ended))
    for name in base.keys() - plan.spec.params.keys():  # its own grid point, if that is there
        rows = [row for row in rows if row.get(name) == base[name].cell] or rows
    assert plan.space
    others = {*base, *plan.space.averaged, *metrics, *plan.parameters.names} - plan.space.names
    return [
        (
            {k: v for k, v in row.items() if k not in others and v is not None},
            [
                v if isinstance(v := row.get(column), int | float) else math.nan
                for column in metrics
            ],
        )
        for row in rows
    ]
