"""What a submitted job runs on the head: `python -m sweeps.cluster.head BUILD SUBMISSION`.

Without arguments, it only lets the head serve its results.
"""

import os
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from sweeps.code import build
from sweeps.errors import SweepError

if TYPE_CHECKING:
    from sweeps.cluster.submission import Submission
    from sweeps.planning.plan import Plan

ACCEPTED = "Results are in"
LINK = "rnn-sweeps"  # in the head's log folder, to the results


def results_root() -> Path:
    return Path(os.environ.get("SWEEPS_RESULTS", "~/rnn-sweeps-results")).expanduser().absolute()


def link_results() -> None:
    results_root().mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        # Ray sends a job's output to a file in its log folder.
        Path("/proc/self/fd/1").readlink().with_name(LINK).symlink_to(results_root())


def run(wanted_build: str, uri: str) -> int:
    content = _take_package(uri)
    build.require(wanted_build, "the cluster")  # before reading that build's pickle
    from sweeps.cluster.submission import Submission
    from sweeps.engine import runner
    from sweeps.results.loading import Run
    from sweeps.views import display
    from sweeps.worker.workspace import copy_of

    sent = Submission.decode(content)
    os.environ.update(sent.credentials)
    path = results_root() / sent.origin.name
    choices = sent.choices._replace(address=os.environ["RAY_ADDRESS"])
    try:
        with copy_of(sent.snapshot) as address:
            plan = _plan(sent, address)
            runner.carry_out(plan, path, choices, lambda: print(f"{ACCEPTED} {path} on the head."))
    except KeyboardInterrupt:
        print("To resume, submit it again.")
        return 130
    print(display.census(finished := Run(path)))
    return runner.exit_code(finished)


def _plan(sent: "Submission", address: str) -> "Plan":
    """Planning imports the user's module, here from the copy at `address`."""
    from sweeps.engine.runner import read_trial
    from sweeps.planning.steps import make_plan

    def in_copy(path: str) -> str:
        return address + path if path in sent.snapshot.entries else path

    # The job has the libraries already, and the workers inherit them.
    spec = sent.spec.model_copy(update={"runtime_env": {"env_vars": sent.spec.variables}})
    origin = replace(sent.origin, folder=Path(address + sent.snapshot.spec_folder))
    program = sent.program.moved(in_copy)
    if not program.is_built_in:
        program.sources.install()
    plan = make_plan(spec, origin, read_trial, program, sent.snapshot)
    return replace(plan, program=replace(sent.program, live=plan.program.live))


def _take_package(uri: str) -> bytes:
    """Read an upload from the memory of Ray's control server, and delete it there."""
    from ray._raylet import GcsClient

    server = GcsClient(address=os.environ["RAY_ADDRESS"])
    content = server.internal_kv_get(uri.encode(), None)
    if content is None:
        raise SweepError("the job took so long to start that Ray forgot it; submit it again")
    server.internal_kv_del(uri.encode(), False, None)
    return content


if __name__ == "__main__":
    try:
        link_results()
        sys.exit(run(*sys.argv[1:]) if sys.argv[1:] else 0)
    except SweepError as error:
        sys.exit(f"error: {error}")
