"""The package as users install it: outside the checkout, and read-only. `.ci/run` asks for this."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
UV = (sys.executable, "-m", "uv")
# Read-only even for root.
READ_ONLY = 'mount --bind -o ro "$0" "$0" && exec "$@"'

pytestmark = pytest.mark.install


def run(*command, **options):
    """Returns what it printed."""
    words = list(map(str, command))
    return subprocess.run(words, check=True, text=True, stdout=subprocess.PIPE, **options).stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the package as it is now, committed or not."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("sweeps", "kernels"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    git = ("git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.org")
    run(*git, "init", "--quiet")
    run(*git, "add", "--all")
    run(*git, "commit", "--quiet", "--message", "The package")
    return folder


def test_the_wheel_holds_every_file_of_the_two_packages(repository, tmp_path):
    run(*UV, "build", "--quiet", "--wheel", "--out-dir", tmp_path, repository)
    (wheel,) = tmp_path.glob("*.whl")
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    tracked = run("git", "-C", repository, "ls-files", "sweeps", "kernels").splitlines()
    assert packed == {name.removeprefix("kernels/") for name in tracked}
    assert "sweeps/worker/startup/sitecustomize.py" in packed
    assert any(name.startswith("sweeps/views/html/") and "jinja" in name for name in packed)


def test_an_install_from_a_git_url_works_when_read_only(repository, project):
    venv = project.path / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    url = f"git+{repository.as_uri()}"
    run(*UV, "pip", "install", "--quiet", "--compile-bytecode", "--python", venv, url)
    if os.geteuid() == 0:
        guard = ["unshare", "--mount", "sh", "-c", READ_ONLY, venv]
    else:
        guard = []
        run("chmod", "-R", "a-w", venv)

    def sweeps(*arguments):
        home = {"HOME": str(project.path), "PATH": os.defpath}
        return run(*guard, venv / "bin/sweeps", *arguments, env=home)

    assert "48 trials in" in sweeps("run", "table1", "--set", "repeats=2")
    assert list(project.path.glob(".cache/**/*.nbc")), "compiled code was not cached"
    sweeps("report", "results/table1")
    assert "<html" in (project.path / "results/table1/report.html").read_text()

    project.write("fit.py", "import sys, sweeps\nsweeps.log({'loss': float(sys.argv[1]) ** 2})")
    project.write(
        "fit.yaml",
        """
        command: python fit.py {x}
        search: {space: {x: {low: -1.0, high: 1.0}}, minimize: loss, candidates: 12, confirm: 0}
        """,
    )
    assert "12 ok" in sweeps("run", "fit.yaml")
    run("chmod", "-R", "u+w", venv)
