"""The wheel, in a new read-only environment outside the checkout. `.ci/run` asks for this test."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# Read-only even for root.
READ_ONLY = 'mount --bind -o ro "$0" "$0" && exec "$@"'

pytestmark = pytest.mark.install


def run(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, text=True, **options)


def test_the_wheel_runs_table1_from_a_read_only_install(project):
    uv, venv = (sys.executable, "-m", "uv"), project.path / "venv"
    run(*uv, "build", "--quiet", "--wheel", "--out-dir", "dist", ROOT)
    (wheel,) = project.path.glob("dist/*.whl")
    tops = {name.partition("/")[0] for name in zipfile.ZipFile(wheel).namelist()}
    assert {top for top in tops if not top.endswith(".dist-info")} == {"sweeps", "rnn_kernels"}

    run(sys.executable, "-m", "venv", "--without-pip", venv)
    run(*uv, "pip", "install", "--quiet", "--compile-bytecode", "--python", venv, wheel)
    if os.geteuid() == 0:
        guard = ["unshare", "--mount", "sh", "-c", READ_ONLY, venv]
    else:
        guard = []
        run("chmod", "-R", "a-w", venv)
    home = {"HOME": str(project.path), "PATH": os.environ["PATH"]}
    command = [*guard, venv / "bin/sweeps", "run", "table1", "--set", "repeats=2"]
    assert "48 trials in" in run(*command, env=home, stdout=subprocess.PIPE).stdout
    assert list(project.path.glob(".cache/**/*.nbc")), "compiled code was not cached"
    run(*guard, venv / "bin/sweeps", "report", "results/table1", env=home)
    run("chmod", "-R", "u+w", venv)
