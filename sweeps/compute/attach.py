"""Joins a running cluster as a driver, from one of its nodes."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from unittest.mock import patch
from urllib.parse import urlsplit

import ray
from ray.exceptions import AuthenticationError

from sweeps.compute.local import unobtrusive
from sweeps.errors import SpecError
from sweeps.planning.spec import Spec

TOKEN_ADVICE = (
    "this machine has no token, or the cluster refused it. Copy the head's ~/.ray/auth_token to "
    "the same place here, or set RAY_AUTH_TOKEN. For a cluster that runs without tokens, set "
    "RAY_AUTH_MODE=disabled"
)


def libraries(spec: Spec) -> dict[str, object]:
    """The `runtime_env` without its variables, which travel in the job since Ray would log them."""
    return {key: value for key, value in spec.runtime_env.items() if key != "env_vars"}


@contextmanager
def attached(address: str, spec: Spec, folder: Path) -> Iterator[None]:
    """The paths in the spec's `runtime_env` start at `folder`."""
    _probe(address)
    try:
        with (
            chdir(folder),
            patch.dict(os.environ, RAY_USAGE_STATS_ENABLED="0"),
            unobtrusive(),
        ):
            try:
                ray.init(address, runtime_env=libraries(spec), logging_level=logging.ERROR)
            except AuthenticationError:
                raise SpecError(f"--address {address}: {TOKEN_ADVICE}") from None
            except (ConnectionError, RuntimeError, TypeError, ValueError) as error:
                raise SpecError(f"--address {address}: {error}") from None
        yield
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
