"""What a submitted job runs on the head: `python -m sweeps.cluster.head BUILD`.

Without an argument, it only lets the head serve its results.
"""

import json
import os
import pickle
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sweeps.cli import plain_exit
from sweeps.code import build

PARCEL = ".submission"
ACCEPTED = "Results are in"


def results_root() -> Path:
    return Path(os.environ.get("SWEEPS_RESULTS", "~/rnn-sweeps-results")).expanduser().absolute()


def link_results() -> None:
    from sweeps.cluster.client import LINK

    results_root().mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        # Ray sends a job's output to a file in its log folder.
        Path("/proc/self/fd/1").readlink().with_name(LINK).symlink_to(results_root())


def run(wanted_build: str) -> int:
    build.require(wanted_build, "the cluster")  # before reading that build's pickle
    from sweeps.engine import runner
    from sweeps.engine.stored import stored
    from sweeps.planning.steps import make_plan
    from sweeps.results.loading import Run
    from sweeps.views import display

    parcel = pickle.loads(Path(PARCEL).read_bytes())
    os.environ.update(parcel.credentials)
    # The driver ships the workers' files itself, without this parcel and the keys in it.
    config = json.loads(os.environ["RAY_JOB_CONFIG_JSON_ENV_VAR"])
    os.environ["RAY_JOB_CONFIG_JSON_ENV_VAR"] = json.dumps(config | {"runtime_env": {}})
    here = Path.cwd()
    origin = replace(parcel.origin, folder=here / os.path.relpath(parcel.origin.home, parcel.root))
    plan = make_plan(parcel.spec, origin, stored, parcel.program.moved(parcel.root, here))
    path = results_root() / origin.name
    choices = parcel.choices._replace(address=os.environ["RAY_ADDRESS"])
    try:
        runner.carry_out(plan, path, choices, lambda: print(f"{ACCEPTED} {path} on the head."))
    except KeyboardInterrupt:
        print("To resume, submit it again.")
        return 130
    print(display.census(finished := Run(path)))
    return runner.exit_code(finished)


if __name__ == "__main__":
    with plain_exit():
        link_results()
        sys.exit(run(sys.argv[1]) if sys.argv[1:] else 0)
