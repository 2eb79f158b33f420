"""What a submitted job runs on the head: `python -m sweeps.cluster.head BUILD SUBMISSION`.

Without arguments, it only lets the head serve its results.
"""

import json
import os
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sweeps.code import build
from sweeps.errors import SweepError

ACCEPTED = "Results are in"
LINK = "rnn-sweeps"  # in the head's log folder, to the results
JOB_CONFIG = "RAY_JOB_CONFIG_JSON_ENV_VAR"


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
    from sweeps.planning.steps import make_plan
    from sweeps.results.loading import Run
    from sweeps.views import display

    sent, here = Submission.decode(content), Path.cwd()
    os.environ.update(sent.credentials)
    _leave_files_to_the_driver()
    # The job has the libraries already, and the workers inherit them.
    spec = sent.spec.model_copy(update={"runtime_env": {"env_vars": sent.spec.variables}})
    origin = replace(sent.origin, folder=here / os.path.relpath(sent.origin.home, sent.root))
    plan = make_plan(spec, origin, runner.read_trial, sent.program.moved(sent.root, here))
    path = results_root() / origin.name
    choices = sent.choices._replace(address=os.environ["RAY_ADDRESS"])
    try:
        runner.carry_out(plan, path, choices, lambda: print(f"{ACCEPTED} {path} on the head."))
    except KeyboardInterrupt:
        print("To resume, submit it again.")
        return 130
    print(display.census(finished := Run(path)))
    return runner.exit_code(finished)


def _take_package(uri: str) -> bytes:
    """Read an upload from the memory of Ray's control server, and delete it there."""
    from ray._raylet import GcsClient

    server = GcsClient(address=os.environ["RAY_ADDRESS"])
    content = server.internal_kv_get(uri.encode(), None)
    if content is None:
        raise SweepError("the job took so long to start that Ray forgot it; submit it again")
    server.internal_kv_del(uri.encode(), False, None)
    return content


def _leave_files_to_the_driver() -> None:
    """It ships them to the workers as on any cluster, and Ray refuses a second `working_dir`."""
    config = json.loads(os.environ[JOB_CONFIG])
    del config["runtime_env"]["working_dir"]
    os.environ[JOB_CONFIG] = json.dumps(config)


if __name__ == "__main__":
    try:
        link_results()
        sys.exit(run(*sys.argv[1:]) if sys.argv[1:] else 0)
    except SweepError as error:
        sys.exit(f"error: {error}")
