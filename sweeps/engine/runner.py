"""Compares a plan with a folder, and runs what is missing."""

import gc
import os
import pickle
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from sweeps.code.importing import expanded
from sweeps.compute.backlog import Backlog
from sweeps.engine.changes import Changes, compare
from sweeps.engine.execution import Execution
from sweeps.engine.grid import GridScheduler
from sweeps.engine.progress import Progress
from sweeps.engine.recorder import Recorder
from sweeps.engine.scheduler import Scheduler
from sweeps.engine.survey import Survey, take_survey, tally
from sweeps.engine.watch import Watch, listed
from sweeps.engine.widening import add_columns
from sweeps.errors import SpecError
from sweeps.planning.plan import Plan
from sweeps.planning.spec import Origin, Spec
from sweeps.planning.steps import make_plan
from sweeps.protocol import StoredTrial
from sweeps.results.loading import Run
from sweeps.storage import trust
from sweeps.storage.disk import plain_errors
from sweeps.storage.folder import Folder, refuse_keys
from sweeps.storage.manifest import Manifest
from sweeps.storage.mirror import Mirror
from sweeps.storage.store import Store
from sweeps.trial import FAILURES
from sweeps.values import digest

LARGE_PLAN = 20_000  # trials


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


def plan_of(spec: Spec, origin: Origin) -> Plan:
    return make_plan(spec, origin, read_trial)


def read_trial(folder: Path, trial: str) -> StoredTrial:
    from sweeps.engine.stored import stored  # which imports pandas

    return stored(folder, trial)


def _continuing(plan: Plan, manifest: Manifest) -> Plan:
    """The plan as it goes on with a folder: at its revision of a built-in, and with its digests."""
    if manifest.experiment != plan.program.name:
        return plan
    attachments, known = plan.parameters.attachments, manifest.code.get("objects", {})
    earlier = plan.program.at_revision(manifest.revision)
    if earlier is not plan.program or (known and not attachments.marks.items() <= known.items()):
        origin = replace(plan.origin, read=attachments.read, marks=known)
        with suppress(SpecError):  # an earlier revision may lack what the spec asks for
            return make_plan(plan.spec, origin, read_trial, earlier, plan.snapshot)
    return plan


def forecast(plan: Plan, path: Path, retry: bool) -> str:
    folder = Folder(path, lenient=True)
    manifest = folder.manifest_or_empty
    plan = _continuing(plan, manifest)
    lines = [tally(plan, take_survey(plan, folder, manifest, retry), path)]
    watch = Watch(plan, manifest, path)
    if changed := compare(plan, watch, manifest).found:
        lines.append(f"Changed since the stored trials ran: {listed(changed)}.")
    lines += watch.notes
    return "\n".join(lines)


def carry_out(
    plan: Plan, path: Path, choices: Choices, accepted: Callable[[], None] | None = None
) -> None:
    """`accepted` is called once nothing more can be refused."""
    choices.check()
    if plan.program.command and not choices.address:
        search_path = (os.environ | expanded(plan.spec.variables, os.environ)).get("PATH", "")
        plan.program.command.refuse_missing_program(plan.origin.workdir, search_path)
    progress = Progress()
    _make_shared_folders(plan, progress)
    with Store.open(path, progress.say) as store:
        mirror = Mirror(choices.mirror, store, progress.say) if choices.mirror else None
        plan = plan if choices.fresh else _continuing(plan, store.manifest)
        watch = Watch(plan, store.manifest, path)
        changes = compare(plan, watch, store.manifest)
        if _must_start_over(store, changes, choices):
            if store.listed:
                progress.say(f"The old results are now in {(archive := store.archive())}")
                if mirror:
                    mirror.keep_archive(archive)
            watch = Watch(plan, Manifest(), path)
            changes = compare(plan, watch, Manifest())
        for note in plan.program.assignments.notes:
            progress.say(note)
        generation = store.manifest.code.get("generation", 0) + bool(changes.found)
        plan = replace(plan, revision=changes.revision, generation=generation)
        _declare(plan, store, watch, changes)
        trust.grant(path, store.manifest)
        survey = take_survey(plan, store.folder(), store.manifest, choices.retry)
        progress.say(tally(plan, survey, path))
        recorder = Recorder(plan, store, survey.retried | survey.stopped)
        backlog = Backlog(recorder.split)
        scheduler = _scheduler(plan, store, survey, backlog)
        execution = Execution(plan, scheduler, backlog, recorder, watch, progress, survey)
        execution.save()
        with mirror.following() if mirror else nullcontext():
            if accepted:
                accepted()
            if backlog:
                from sweeps.compute.connection import connect  # a finished sweep needs no Ray

                tasks = scheduler.most_tasks()
                execution.run(connect(plan, choices.address, choices.workers, tasks))


def _make_shared_folders(plan: Plan, progress: Progress) -> None:
    for folder in map(Path, () if plan.origin.sent_from else plan.snapshot.layout.shared):
        if not os.path.lexists(folder):
            with plain_errors(folder):
                folder.mkdir(parents=True)
            progress.say(f"Made the shared folder {folder}, which was not there.")


def _scheduler(plan: Plan, store: Store, survey: Survey, backlog: Backlog) -> Scheduler:
    if plan.spec.search is None:
        return GridScheduler(plan, survey.missing, backlog)
    from sweeps.engine.search.scheduler import SearchScheduler  # imports Optuna

    return SearchScheduler(plan, store, backlog, survey.retried)


def is_large(plan: Plan) -> bool:
    """Whether its memory is worth releasing, which takes as long as a small sweep."""
    return plan.ids.size > LARGE_PLAN or bool(plan.parameters.attachments.sent)


def release_memory() -> None:
    """Before results are loaded: a large plan is as big as they are, and is held by cycles."""
    gc.collect()
    pa.default_memory_pool().release_unused()


def exit_code(finished: Run) -> int:
    return int(finished.trials["status"].isin(FAILURES).any())


def _must_start_over(store: Store, changes: Changes, choices: Choices) -> bool:
    if choices.fresh or not changes.found:
        return choices.fresh
    if choices.keep and changes.comparable:
        return False
    if not _holds_work(store):
        return True  # fixing the code and running again just works
    keep = "--keep to accept the old trials beside new ones, " if changes.comparable else ""
    raise SpecError(
        f"changed since the trials in {store.path} ran: {listed(changes.found)}.\n"
        f"Add {keep}--fresh to archive them and start again, or choose another --out."
    )


def _holds_work(store: Store) -> bool:
    """Whether any trial that has not failed has a result or a checkpoint."""
    unfinished = set(store.manifest.checkpoints)
    if "trials" not in store.manifest.tables:
        return bool(unfinished)
    rows = store.folder().table("trials", ["trial", "status"])
    failed = rows.filter(pc.field("status").isin(FAILURES))["trial"].to_pylist()
    return len(failed) < len(rows) or bool(unfinished.difference(failed))


def _declare(plan: Plan, store: Store, watch: Watch, changes: Changes) -> None:
    """Make this spec the folder's latest."""
    ids = plan.ids.tobytes()
    with store.commit() as manifest:
        manifest.experiment, manifest.revision = plan.program.name, plan.revision
        manifest.name, manifest.spec = plan.origin.name, plan.record()
        manifest.spec_folder = str(plan.origin.home)
        manifest.code |= changes.record | {"python_path": plan.spec.python_path}  # for `replay`
        watch.save(store)
        add_columns(plan.parameters, store)
        manifest.plan, manifest.studies, manifest.winners = f"{digest(ids)}.ids", [], []
        manifest.code["generation"] = plan.generation
        store.add_input(manifest.plan, ids)
        for name, content in plan.parameters.attachments.kept.items():
            store.add_input(name, content)
        if typed := pickle.dumps(dict(plan.parameters.typed)) if plan.parameters.typed else None:
            store.add_input(f"{digest(typed)}.values", typed)
        manifest.defaults = manifest.defaults | plan.parameters.default_identities
        if isinstance(plan.program.reference, bytes):
            store.add_input(manifest.spec["pickle"], plan.program.reference)
        if assigned := plan.program.assignments.content:
            store.add_input(manifest.spec["assigned"], assigned)
