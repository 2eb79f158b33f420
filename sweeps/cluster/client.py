"""A cluster's head, as seen over HTTP from anywhere."""

import logging
import math
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from http import HTTPStatus
from typing import IO, Any
from unittest.mock import patch
from urllib.parse import urlsplit

import ray
import requests
import urllib3
from ray.exceptions import AuthenticationError
from ray.job_submission import JobDetails, JobStatus, JobSubmissionClient

from sweeps.cluster.head import LINK
from sweeps.compute.attach import TOKEN_ADVICE
from sweeps.errors import SpecError, SweepError, suggestion
from sweeps.storage.manifest import MANIFEST

TIMEOUTS = (5, 120)  # to connect, and between bytes
PIP_OUTPUT = "lines of stdout:"  # in Ray's report, after the traceback of a failed install


class Cluster(JobSubmissionClient):
    """Ray's client for jobs, with plain errors, and with the files that the head serves."""

    def __init__(self, address: str) -> None:
        self.address = address if "://" in address else f"http://{address}"
        parts = urlsplit(self.address)
        if parts.scheme not in ("http", "https") or parts.username:
            raise SpecError("--address: give the dashboard's URL, such as http://127.0.0.1:8265")
        self.timeouts: tuple[int, int] = (5, 10)
        try:
            with patch.dict(os.environ, RAY_API_SERVER_ADDRESS=self.address):  # it would win
                super().__init__(self.address)
        except AuthenticationError:
            raise SpecError(f"--address {self.address}: {TOKEN_ADVICE}") from None
        except (RuntimeError, KeyError, requests.RequestException):
            raise SpecError(f"--address {self.address}: that is not a Ray dashboard") from None
        self.timeouts = TIMEOUTS
        for uploader in ("dashboard.modules.dashboard_sdk", "_private.runtime_env.packaging"):
            logging.getLogger(f"ray.{uploader}").setLevel(logging.WARNING)

    def _do_request(
        self, method: str, endpoint: str, json_data: Any = None, **options: Any
    ) -> requests.Response:
        """Ray's own has no time limit, and reads a download into memory."""
        options |= {"headers": self._headers, "json": json_data, "timeout": self.timeouts}
        try:
            response = requests.request(method, self._address + endpoint, **options)
        except requests.RequestException as error:
            raise SpecError(
                f"cannot reach {self.address} ({type(error).__name__}). Is the cluster up, and "
                "`ray dashboard cluster.yaml` running for the tunnel?"
            ) from None
        if response.status_code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise SpecError(f"--address {self.address}: {TOKEN_ADVICE}")
        return response

    def require_same_ray(self) -> None:
        if self._server_ray_version != ray.__version__:
            raise SpecError(
                f"the cluster runs Ray {self._server_ray_version}, and this machine "
                f"{ray.__version__}; install the same version on both"
            )

    def sweeps(self) -> list[JobDetails]:
        """Oldest first."""
        ours = [job for job in self.list_jobs() if "sweep" in (job.metadata or {})]
        return sorted(ours, key=lambda job: job.start_time or 0)

    def find(self, name: str | None) -> JobDetails:
        """A job by its id, or a sweep's latest job; a running one comes before a refused one."""
        jobs = self.sweeps()
        names = list(dict.fromkeys(job.metadata["sweep"] for job in jobs))
        if name is None and len(names) != 1:
            raise SpecError(f"name a sweep; {suggestion('', names)}")
        found = [j for j in jobs if name in (None, j.submission_id, j.metadata["sweep"])]
        if not found:
            raise SpecError(f"{self.address} has no job {name!r}; {suggestion(name, names)}")
        return [*found, *(job for job in reversed(found) if not job.status.is_terminal())][-1]

    def upload(self, content: bytes) -> str:
        """Put bytes into the head's memory for ten minutes. Returns their URI."""
        name = f"rnn-sweeps-{secrets.token_hex(16)}.zip"
        self._do_request("GET", f"/api/packages/gcs/{name}")  # asking for it starts the clock
        response = self._do_request("PUT", f"/api/packages/gcs/{name}", data=content)
        if not response.ok:
            raise SweepError(f"the head refused an upload: {response.text}")
        return f"gcs://{name}"

    def wait(
        self, job: str, seconds: float = math.inf, until_logged: str | None = None
    ) -> JobStatus:
        end = time.monotonic() + seconds
        while not (status := self.get_job_status(job)).is_terminal() and time.monotonic() < end:
            if until_logged and until_logged in self.get_job_logs(job):
                break
            time.sleep(0.2)
        return status

    def complaint(self, job: str) -> str:
        """Why a job failed."""
        log = self.get_job_logs(job).strip() or self.get_job_info(job).message or "no message"
        if PIP_OUTPUT in log:
            return f"cannot install runtime_env:{log.rpartition(PIP_OUTPUT)[2].rstrip()}"
        if "error: " in log:
            return log.rpartition("error: ")[2].strip()
        if "No module named 'sweeps" in log or "python: not found" in log:
            return "`python` on the head has no rnn-sweeps; start Ray with its environment active"
        return log[-2000:].strip()

    def link_results(self) -> None:
        """A head that has restarted serves its old results only once a job has linked them."""
        job = self.submit_job(entrypoint="python -m sweeps.cluster.head")
        if self.wait(job, 60) != JobStatus.SUCCEEDED:
            raise SweepError(f"cannot reach the results on the head: {self.complaint(job)}")
        self.delete_job(job)

    @cached_property
    def head(self) -> str:
        only = {"filter_keys": "is_head_node", "filter_predicates": "=", "filter_values": "true"}
        nodes = self._do_request("GET", "/api/v0/nodes", params=only).json()["data"]["result"]
        return next(node["node_id"] for node in nodes["result"] if node["state"] == "ALIVE")

    @contextmanager
    def open_log_file(self, name: str) -> Iterator[IO[bytes]]:
        query = {"node_id": self.head, "filename": name, "lines": -1, "timeout": 86400}
        with self._do_request("GET", "/api/v0/logs/file", params=query, stream=True) as response:
            if not response.ok:
                missing = "not found" in response.text.lower()
                raise (FileNotFoundError if missing else SweepError)(f"{name}: {response.text}")
            try:
                yield response.raw
            except urllib3.exceptions.HTTPError as error:
                raise SweepError(f"lost {self.address} while reading {name}: {error}") from None

    def log_files(self, pattern: str) -> list[str]:
        response = self._do_request(
            "GET", "/api/v0/logs", params={"node_id": self.head, "glob": pattern}
        )
        if not response.ok:
            raise SweepError(f"cannot list {pattern} on the head: {response.text}")
        groups = response.json()["data"]["result"].values()
        return [name for group in groups for name in group if not name.endswith("/")]

    def stored_sweeps(self) -> list[str]:
        return sorted(path.split("/")[1] for path in self.log_files(f"{LINK}/*/{MANIFEST}"))
