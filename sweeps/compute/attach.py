"""Joins a running cluster as a driver, from one of its nodes."""

import logging
import os
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

import ray
from ray.exceptions import AuthenticationError

from sweeps.code.build import build
from sweeps.compute import bundle, local
from sweeps.errors import SpecError, SweepError
from sweeps.planning.plan import Plan

TOKEN_ADVICE = (
    "the cluster refused the token. Copy the head's ~/.ray/auth_token to the same place here, "
    "or set RAY_AUTH_TOKEN"
)


@contextmanager
def joined(plan: Plan, address: str, job: Any) -> Iterator[Any]:
    _probe(address)
    resources, (root, contents) = plan.spec.resources, bundle.tree(plan)
    # The spec's own variables travel inside the job instead, since Ray logs these.
    environment = plan.spec.runtime_env | {"env_vars": local.thread_limits(resources)}
    with tempfile.TemporaryDirectory() as scratch, local.unobtrusive():
        if len(contents) > 1:
            environment["working_dir"] = bundle.write_zip(Path(scratch, "sweep.zip"), contents)
        try:
            with patch.dict(os.environ, RAY_USAGE_STATS_ENABLED="0"):
                ray.init(address, runtime_env=environment, logging_level=logging.ERROR)
        except AuthenticationError:
            raise SpecError(f"--address {address}: {TOKEN_ADVICE}") from None
        except (ConnectionError, RuntimeError, ValueError) as error:
            ray.shutdown()
            raise SpecError(f"--address {address}: {error}") from None
    job = job._replace(build=build(), shipped_from=str(root) if len(contents) > 1 else None)
    try:
        yield job
    except ray.exceptions.RayError as error:
        raise SweepError(f"lost the cluster at {address}: {error}") from error
    finally:
        ray.shutdown()


def _probe(address: str) -> None:
    """Ray would try an unreachable address for many minutes."""
    if address == "auto":
        return
    try:
        parts = urlsplit(f"//{address}")
        if "://" in address or not parts.port:
            raise ValueError
        socket.create_connection((parts.hostname, parts.port), timeout=5).close()
    except ValueError:
        raise SpecError(
            f"--address {address}: `run` attaches from a node of the cluster, to HOST:PORT or "
            "auto. From elsewhere, use `sweeps submit`."
        ) from None
    except OSError as error:
        raise SpecError(f"--address {address}: cannot connect: {error}") from None
