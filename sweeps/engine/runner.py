"""`run`: compare a spec with a folder, and run what is missing."""

import gc
import pickle
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sweeps.compute import local
from sweeps.compute.job import job_of
from sweeps.engine.changes import Watch, changed_defaults, differences
from sweeps.engine.execution import Execution, Survey
from sweeps.engine.progress import Progress, failures
from sweeps.errors import SpecError
from sweeps.planning import spec as specs
from sweeps.planning.plan import Plan
from sweeps.planning.steps import make_plan
from sweeps.protocol import StoredTrial
from sweeps.results.loading import Run
from sweeps.storage import columns
from sweeps.storage.copying import Mirror
from sweeps.storage.folder import INPUTS, Folder, Manifest, refuse_keys
from sweeps.storage.store import Store
from sweeps.trial import FAILURES
from sweeps.values import digest
from sweeps.views import display

if TYPE_CHECKING:
    import pandas as pd

    from sweeps.compute.pool import Venue


class Choices(NamedTuple):
    """How to run, as opposed to what; see `run`."""

    workers: int | None = None
    address: str | None = None
    retry: bool = False
    keep: bool = False
    fresh: bool = False
    mirror: str | None = None

    def check(self) -> None:
        if self.keep and self.fresh:
            raise SpecError("--keep and --fresh: choose one")
        if self.workers is not None and self.workers < 1:
            raise SpecError(f"--workers {self.workers}: must be at least 1")
        refuse_keys(self.mirror or "")


def run(
    spec: str | Path | Mapping[str, Any],
    out: str | Path | None = None,
    *,
    set: Mapping[str, Any] | None = None,
    dry_run: bool = False,
    **choices: Any,
) -> "pd.DataFrame":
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
    import pandas as pd

    plan, path = prepare(spec, out, set)
    if dry_run:
        print(forecast(plan, path, Choices(**choices).retry))
        return pd.DataFrame()
    carry_out(plan, path, Choices(**choices))
    del plan
    release_memory()
    return Run(path).trials


def prepare(source: Any, out: Any, overrides: Mapping[str, Any] | None) -> tuple[Plan, Path]:
    if "://" in str(out):
        raise SpecError("--out is a folder on this machine; give a URL to --mirror")
    plan = make_plan(*specs.read(source, overrides), _read_trial)
    display.resolve_views(plan.record()["views"], plan.origin.folder)
    return plan, Path(out or Path("results", plan.origin.name)).expanduser()


def _read_trial(folder: Path, trial: str) -> StoredTrial:
    from sweeps.engine.stored import stored  # which imports pandas

    return stored(folder, trial)


def forecast(plan: Plan, path: Path, retry: bool) -> str:
    folder = Folder(path)
    manifest = folder.manifest if folder.exists() else Manifest()
    lines = [_tally(plan, _survey(plan, folder, manifest, retry), path)]
    if changed := differences(plan, Watch(plan, manifest), manifest):
        lines.append(f"Changed since the stored trials ran: {'; '.join(changed)}.")
    return "\n".join(lines)


def carry_out(
    plan: Plan, path: Path, choices: Choices, accepted: Callable[[], None] | None = None
) -> None:
    """`accepted` is called once nothing more can be refused."""
    choices.check()
    progress = Progress()
    with Store.open(path) as store:
        mirror = Mirror(choices.mirror, store, progress.say) if choices.mirror else None
        watch = Watch(plan, store.manifest)
        changed = differences(plan, watch, store.manifest)
        if _must_start_over(plan, store, changed, choices):
            if store.listed:
                progress.say(f"The old results are now in {(archive := store.archive())}")
                if mirror:
                    mirror.keep_archive(archive)
            watch = Watch(plan, Manifest())
        for note in watch.notes:
            progress.say(note)
        _declare(plan, store, watch, bool(changed))
        survey = _survey(plan, store.folder(), store.manifest, choices.retry)
        progress.say(_tally(plan, survey, path))
        execution = Execution(plan, store, watch, progress, survey)
        execution.save()
        with mirror.following() if mirror else nullcontext():
            if accepted:
                accepted()
            if len(execution.backlog):
                execution.run(_connection(plan, choices, execution.most_workers))


def release_memory() -> None:
    """Before results are loaded: a large plan is as big as they are, and is held by cycles."""
    gc.collect()
    pa.default_memory_pool().release_unused()


def exit_code(finished: Run) -> int:
    return int(finished.trials["status"].isin(FAILURES).any())


def _survey(plan: Plan, folder: Folder, manifest: Manifest, retry: bool) -> Survey:
    if "trials" not in manifest.tables:
        return Survey(Counter(), np.ones(plan.ids.shape, bool), 0, set())
    stored = folder.table("trials", ["trial", "status"])
    planned = columns.trial_ids(plan.ids.tobytes())
    failed = pc.field("status").isin(FAILURES)
    again = set(stored.filter(failed)["trial"].to_pylist()) if retry else set()
    stored = stored.filter(~failed) if retry else stored
    ours = stored.filter(pc.is_in(stored["trial"], planned))
    done = pc.is_in(planned, ours["trial"]).to_numpy(zero_copy_only=False)
    counts = Counter({c["values"]: c["counts"] for c in ours["status"].value_counts().to_pylist()})
    return Survey(counts, ~done.reshape(plan.ids.shape), len(stored) - len(ours), again)


def _tally(plan: Plan, survey: Survey, path: Path) -> str:
    spec, done = plan.spec, survey.statuses.total()
    if spec.search:
        studies = f"{plan.size:,} studies of " if plan.size > 1 else ""
        size = f"{studies}{spec.search.candidates:,} candidates x at most {spec.repeats:,} repeats"
        return f"{plan.origin.name}: {size}; {survey.others:,} trials already in {path}"
    size = f"{plan.ids.size:,} trials ({len(plan.distinct):,} settings x {spec.repeats:,} repeats)"
    failed = f" ({count:,} failed)" if (count := failures(survey.statuses)) else ""
    others = f", beside {survey.others:,} of other specs" if survey.others else ""
    left = plan.ids.size - done
    return f"{plan.origin.name}: {size}; {done:,} done{failed}, {left:,} to run, in {path}{others}"


def _must_start_over(plan: Plan, store: Store, changed: list[str], choices: Choices) -> bool:
    if choices.fresh or not changed:
        return choices.fresh
    # A trial's id leaves out defaults, so under new ones the old ids would name other settings.
    comparable = store.manifest.experiment == plan.program.name and not changed_defaults(
        plan, store.manifest
    )
    if choices.keep and comparable:
        return False
    worked = ~pc.field("status").isin(FAILURES)
    if "trials" not in store.manifest.tables or not store.folder().table(
        "trials", ["trial"], worked
    ):
        return True  # nothing but failures: fixing the code and running again just works
    keep = "--keep to accept the old trials beside new ones, " if comparable else ""
    raise SpecError(
        f"changed since the trials in {store.path} ran: {'; '.join(changed)}.\n"
        f"Add {keep}--fresh to archive them and start again, or choose another --out."
    )


def _declare(plan: Plan, store: Store, watch: Watch, changed: bool) -> None:
    """Make this spec the folder's latest."""
    previous, ids = store.manifest.plan, plan.ids.tobytes()
    with store.commit() as manifest:
        manifest.experiment, manifest.revision = plan.program.name, plan.revision
        manifest.name, manifest.spec = plan.origin.name, plan.record()
        manifest.spec_folder = str(plan.origin.home)
        watch.save(manifest)
        names, defaults = plan.parameters.names, plan.parameters.default_cells
        new = {name: defaults.get(name) for name in names if name not in manifest.parameters}
        manifest.parameters = list(dict.fromkeys(names + manifest.parameters))
        if new:
            store.transform(
                "trials", lambda t: columns.with_parameters(t, new, manifest.parameters)
            )
        manifest.plan, manifest.studies, manifest.winners = f"{digest(ids)}.ids", [], []
        if changed:
            manifest.staged = {}  # one trial never mixes shards of two revisions
        store.add_input(manifest.plan, ids)
        for name, content in plan.parameters.attachments.kept.items():
            store.add_input(name, content)
        if typed := pickle.dumps(dict(plan.parameters.typed)) if plan.parameters.typed else None:
            store.add_input(f"{digest(typed)}.values", typed)
        manifest.defaults = manifest.defaults | plan.parameters.default_identities
        if isinstance(plan.program.reference, bytes):
            store.add_input(manifest.spec["pickle"], plan.program.reference)
    if previous and previous != manifest.plan:
        (store.path / INPUTS / previous).unlink(missing_ok=True)


@contextmanager
def _connection(plan: Plan, choices: Choices, tasks: int) -> Iterator["Venue"]:
    import ray

    from sweeps.compute.pool import Venue

    resources = plan.spec.resources
    options = local.actor_options(resources)
    if ray.is_initialized():  # the caller's own
        if choices.address:
            raise SpecError("address: this process is connected to a Ray already; leave it out")
        from sweeps.compute.share import Share

        options["runtime_env"] = {"env_vars": local.thread_limits(resources)}
        with Share(resources, choices.workers) as share:
            yield Venue(job_of(plan), options, share)
    elif choices.address:
        from sweeps.compute.attach import attached

        with attached(plan, choices.address, choices.workers) as venue:
            yield venue
    else:
        with local.local_ray(resources, choices.workers, tasks) as size:
            yield Venue(job_of(plan), options, lambda _: size)
