"""`submit`, `status`, `logs`, `cancel` and `fetch`. Each returns what to print."""

import os
import re
import secrets
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import chdir, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from ray.job_submission import JobDetails, JobStatus

from sweeps import api
from sweeps.cluster import head
from sweeps.cluster.client import Cluster
from sweeps.cluster.head_folder import HeadFolder
from sweeps.cluster.submission import Submission
from sweeps.code.build import build
from sweeps.compute.attach import libraries
from sweeps.engine import progress, runner
from sweeps.errors import SpecError, SweepError, suggestion
from sweeps.planning.plan import Plan
from sweeps.storage import trust
from sweeps.storage.copying import Copier, follows
from sweeps.storage.disk import plain_errors
from sweeps.storage.folder import Folder
from sweeps.storage.manifest import Manifest
from sweeps.storage.store import Store
from sweeps.views import Table, formats

QUIET_SECONDS = 15  # then `submit` says what it is waiting for
STOP_SECONDS = 60  # for a cancelled job to save and to update its mirror
S3_VARIABLES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
    "AWS_ENDPOINT_URL",
    "AWS_ENDPOINT_URL_S3",
    "AWS_EC2_METADATA_DISABLED",
)
MIRROR_ADVICE = (
    "The head opens --mirror with its own credentials, unless it is an s3:// URL and "
    "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY are set here. A profile is not sent."
)


def submit(
    source: str,
    address: str,
    name: str | None,
    overrides: Mapping[str, Any],
    choices: runner.Choices,
) -> str:
    plan, _ = api.prepare(source, None, overrides, to_cluster=True)
    name = name or plan.origin.name
    if not re.fullmatch(r"\w[\w.-]{0,99}", name, re.ASCII):
        raise SpecError(f"--name {name!r}: use letters, digits, '.', '-' and '_'")
    choices.check()
    cluster = Cluster(address)
    cluster.require_same_ray()

    job = _start_job(cluster, plan, name, choices)
    if complaint := _refusal(cluster, job):
        about_mirror = choices.mirror and choices.mirror.rstrip("/") in complaint
        raise SpecError(f"{complaint}\n{MIRROR_ADVICE}" if about_mirror else complaint)
    if choices.mirror:
        expected = Manifest(spec=plan.record(), spec_folder=str(plan.origin.home))
        with suppress(SpecError):  # only the head may be able to open it
            trust.grant(choices.mirror, expected)
    return f"Submitted {job}. Follow it with: sweeps status {name} --address {cluster.address}"


def _start_job(cluster: Cluster, plan: Plan, name: str, choices: runner.Choices) -> str:
    data = plan.parameters.attachments.read
    origin = replace(plan.origin, name=name, sent_from=plan.origin.home, read=data)
    forwarded = S3_VARIABLES if (choices.mirror or "").startswith("s3://") else ()
    keys = {variable: os.environ[variable] for variable in forwarded if variable in os.environ}
    content = Submission(plan.spec, origin, plan.program, plan.snapshot, choices, keys).encode()
    with chdir(plan.origin.home):  # for `runtime_env`
        environment = libraries(plan.spec) | {
            "env_vars": {"RAY_JOB_STOP_WAIT_TIME_S": str(STOP_SECONDS), "RAY_COLOR_PREFIX": "0"},
        }
        try:
            return cluster.submit_job(
                entrypoint=f"exec python -P -m {head.__name__} {build()} {cluster.upload(content)}",
                submission_id=f"{name}-{secrets.token_hex(3)}",
                runtime_env=environment,
                metadata={"sweep": name},
            )
        except (OSError, RuntimeError, TypeError, ValueError) as error:
            raise SpecError(f"Ray refused the job: {error}") from None


def _refusal(cluster: Cluster, job: str) -> str | None:
    """Wait for the head to accept the sweep. If it does not, say why, and leave no job behind."""
    cluster.wait(job, QUIET_SECONDS, head.ACCEPTED)
    if not cluster.wait(job, 0).is_terminal() and head.ACCEPTED not in cluster.get_job_logs(job):
        print("Waiting for the head to install libraries and check the sweep.", file=sys.stderr)
        cluster.wait(job, until_logged=head.ACCEPTED)
    if head.ACCEPTED in cluster.get_job_logs(job):
        return None
    complaint = cluster.complaint(job)
    cluster.delete_job(job)
    return complaint


def status(name: str | None, address: str) -> str:
    cluster = Cluster(address)
    names = dict.fromkeys(job.metadata["sweep"] for job in cluster.sweeps())
    jobs = [cluster.find(name)] if name else cluster.sweeps()
    if not jobs:
        return "No sweep has been submitted since this cluster started."
    current = {cluster.find(each).submission_id for each in names}
    rows = [
        (
            job.metadata["sweep"],
            job.submission_id,
            job.status.value.lower(),
            _news(cluster, job) if job.submission_id in current else "",
        )
        for job in jobs
    ]
    return formats.aligned(
        Table("", pd.DataFrame(rows, columns=["sweep", "job", "state", "progress"]))
    )


def logs(name: str | None, address: str, follow: bool) -> Iterator[str]:
    cluster = Cluster(address)
    job, shown = cluster.find(name).submission_id, 0
    while True:
        ended = cluster.get_job_status(job).is_terminal()
        yield (text := cluster.get_job_logs(job))[shown:]
        if ended or not follow:
            return
        shown = len(text)
        time.sleep(1)


def cancel(name: str | None, address: str) -> str:
    cluster = Cluster(address)
    job = cluster.find(name)
    if not cluster.stop_job(job.submission_id):
        return f"{job.submission_id} had already ended."
    if not cluster.wait(job.submission_id, STOP_SECONDS + 10).is_terminal():
        raise SweepError(f"{job.submission_id} has not stopped yet; see `sweeps status`")
    news = _news(cluster, cluster.find(job.submission_id))
    return f"Cancelled {job.submission_id} at {news or 'its start'}. Submit it again to resume."


def fetch(name: str | None, address: str, out: Path | None, fresh: bool) -> str:
    cluster = Cluster(address)
    if not (stored := cluster.stored_sweeps()):
        cluster.link_results()
        stored = cluster.stored_sweeps()
    by_job = {job.submission_id: job.metadata["sweep"] for job in cluster.sweeps()}
    name = stored[0] if name is None and len(stored) == 1 else by_job.get(name, name)
    if name is None or name not in stored:
        problem = f"the head has no results named {name!r}" if name else "name a sweep"
        raise SpecError(f"{problem}; {suggestion(name or '', stored)}")
    source, path = HeadFolder(cluster, name), out or Path("results", name)
    with Store.open(path) as store, plain_errors(path):
        if not follows(source, Folder(path)):
            if not fresh:
                raise SpecError(
                    f"{path} holds runs that the cluster's {name} lacks. Choose another --out, "
                    "or add --fresh to archive them."
                )
            store.archive()
        copier = Copier(Folder(path))
        copier.update(source)
    trust.grant(path)
    state = source.manifest.progress
    done = f": {progress.line(state | {'remaining': None})}" if state else ""
    return f"Fetched {copier.moved:,} new bytes into {path}{done}"


def _news(cluster: Cluster, job: JobDetails) -> str:
    folder = HeadFolder(cluster, job.metadata["sweep"])
    state = folder.manifest.progress if job.status != JobStatus.PENDING and folder.exists() else {}
    if job.status == JobStatus.FAILED and not (state and state["done"] == state["total"]):
        return cluster.complaint(job.submission_id).strip().splitlines()[-1]
    if job.status.is_terminal() and state:
        state |= {"remaining": None, "waiting": None}
    return progress.line(state) if state else ""
