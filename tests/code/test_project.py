"""What a snapshot holds, and which projects are refused."""

import os
import subprocess
from pathlib import Path

import pytest

import sweeps
from sweeps.api import prepare
from sweeps.code import project as projects


@pytest.fixture(autouse=True)
def job(project):
    project.write("job.py", "def job(table=None): pass")


def copied(source=None, to_cluster=False, **spec):
    plan = prepare(source or {"experiment": "job.py:job", **spec}, None, None, to_cluster)[0]
    return {os.path.relpath(path) for path in plan.snapshot.starts} - {"job.py"}


def sparse(name, megabytes):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    with Path(name).open("wb") as file:
        file.truncate(megabytes * 10**6)


def test_results_caches_and_environments_are_not_copied(project):
    left_out = ["out/sweep.json", "out/.inputs/a", "env/pyvenv.cfg", "env/b", "__pycache__/c.pyc"]
    for name in [*left_out, "configs/sweep.json"]:
        project.write(name, "")
    assert copied() == {"configs/sweep.json"}


def test_ignore_takes_paths_from_the_spec_and_patterns_at_any_depth(project):
    for name in ("runs/a", "src/runs/b", "src/deep/c.ckpt", "data/x/d", "data/y/e"):
        project.write(name, "")
    assert copied(ignore=["runs", "*.ckpt", "data/*/d"]) == {"src/runs/b", "data/y/e"}


def test_links_in_a_circle_end(project):
    project.write("spec/job.yaml", "command: 'true'")
    project.write("beside.txt", "")
    Path("spec/up").symlink_to("..")
    Path("spec/self").symlink_to("self")
    assert copied("spec/job.yaml") == {"spec/job.yaml", "spec/up/beside.txt", "spec/up/job.py"}


def test_a_package_outside_the_project_is_copied_whole(project):
    project.write("spec/fit.py", "import sys\nsys.path.append('../lib')\nimport mine\ndef fit(): 0")
    project.write("spec/fit.yaml", "experiment: fit.py:fit")
    for name in ("lib/mine/__init__.py", "lib/mine/table.txt", "lib/other.py"):
        project.write(name, "")
    assert {name for name in copied("spec/fit.yaml") if name.startswith("lib")} == {
        "lib/mine/__init__.py",
        "lib/mine/table.txt",
    }


@pytest.mark.parametrize("key", ["shared", "ignore"])
def test_too_many_bytes_are_refused_with_the_line_that_settles_it(project, key):
    project.write("job.py", "import src.model\nopen('imported', 'w')\ndef job(): pass")
    project.write("src/model.py", "")
    sparse("src/data/images.bin", 900), sparse("old model.pt", 600), sparse("small/a", 1)
    with pytest.raises(sweeps.SpecError, match="src/data: 2 files, 900 MB") as refusal:
        copied()
    assert not Path("imported").exists()
    (line,) = [line for line in str(refusal.value).splitlines() if f"{key}: [" in line]
    project.write("job.yaml", f"experiment: job.py:job\n{line.strip()}")
    assert copied("job.yaml") == {"src/model.py", "small/a", "imported", "job.yaml"}


def test_too_many_files_are_refused(project, monkeypatch):
    monkeypatch.setattr(projects, "MAX_ENTRIES", 50)
    for number in range(60):
        project.write(f"data/{number}", "")
    with pytest.raises(sweeps.SpecError, match=r"shared: \[data\]"):
        copied()
    for number in range(60):
        project.write(f"{number}.png", "")
    with pytest.raises(sweeps.SpecError, match=r'shared: \["."\]'):
        copied()
    assert not copied(shared=".")


def test_a_built_in_needs_no_copy():
    sparse("large.bin", 900)
    assert not copied({"experiment": "latching"})


@pytest.mark.parametrize("key", ["shared", "include"])
def test_an_entry_that_matches_nothing_is_refused(key):
    with pytest.raises(sweeps.SpecError, match=f"{key} = 'data.csv': nothing in"):
        copied(**{key: "data.csv"})


def test_a_cluster_gets_what_git_ignores_only_if_the_spec_names_it(project):
    subprocess.run(["git", "init", "-q"], check=True)
    project.write(".gitignore", ".env\ndata/\n*.pt")
    for name in (".env", "data/a.csv", "data/b.csv", "old.pt", "new.txt"):
        project.write(name, "made up")
    always = {".gitignore", "new.txt"}
    assert copied(to_cluster=True) == always
    assert copied(to_cluster=True, params={"table": "data/a.csv"}) == always | {"data/a.csv"}
    whole = {".env", "data/a.csv", "data/b.csv"}
    assert copied(to_cluster=True, include=["data", ".env"]) == always | whole
    assert copied() == always | whole | {"old.pt"}


def test_outside_a_repository_only_keys_stay_behind(project):
    for name in (".env", "table.csv"):
        project.write(name, "made up")
    assert copied(to_cluster=True) == {"table.csv"}
