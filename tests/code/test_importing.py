"""The driver's import of the user's code, and which files it finds to be code."""

import os
import pickle
import sys
from importlib.util import spec_from_file_location
from pathlib import Path

import pytest

from sweeps import SpecError
from sweeps.api import prepare


def plan(source="job.py:job", **spec):
    return prepare(spec if "command" in spec else {"experiment": source, **spec}, None, None)[0]


def found(made):
    return {os.path.relpath(path) for path in made.program.sources.files}


def test_the_import_has_a_trials_arguments_variables_and_folder(project, monkeypatch):
    source = """
        import argparse, os
        parser = argparse.ArgumentParser()
        parser.add_argument("--epochs", default=3)
        EPOCHS = parser.parse_args().epochs
        def job(seen=(EPOCHS, os.environ["PLACE"], open("base.txt").read())): pass
    """
    project.write("inner/job.py", source)
    project.write("inner/base.txt", "7")
    project.write("inner/job.yaml", "experiment: job.py:job")
    monkeypatch.setattr(sys, "argv", ["sweeps", "run", "job.yaml"])
    monkeypatch.setenv("START", "/a")
    for end in "bc":
        made = prepare("inner/job.yaml", None, {"runtime_env.env_vars.PLACE": f"${{START}}/{end}"})
        assert made[0].parameters.default_arguments == {"seen": (3, f"/a/{end}", "7")}
    assert "PLACE" not in os.environ and len(sys.argv) == 3 and Path.cwd() == project.path


def test_two_projects_may_have_modules_of_one_name(project):
    source = """
        import sys, os
        sys.path.append(os.path.dirname(__file__) + "/lib")
        import helper
        def job(x=helper.X): pass
    """
    for name in ("one", "two"):
        project.write(f"{name}/job.py", source)
        project.write(f"{name}/lib/helper.py", f"X = {name!r}")
        project.write(f"{name}/job.yaml", "experiment: job.py:job")
    for name in ("one", "two", "two", "one"):
        made = prepare(f"{name}/job.yaml", None, None)[0]
        assert made.parameters.default_arguments == {"x": name}
        assert found(made) == {f"{name}/job.py", f"{name}/lib/helper.py"}


def test_an_editable_install_is_the_users_code(project, monkeypatch):
    class EditableFinder:
        @staticmethod
        def find_spec(name, path, target=None):
            file = project.path / "src/mine/__init__.py"
            return spec_from_file_location(name, file) if name == "mine" else None

    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path, EditableFinder])
    project.write("src/mine/__init__.py", "")
    project.write("src/mine/model.py", "")
    project.write("job.py", "def job():\n import mine.model")
    assert found(plan()) == {"job.py", "src/mine/__init__.py", "src/mine/model.py"}


def test_a_commands_scripts_are_found_with_what_they_import(project):
    project.write("job.sh", '# not old.py\npython "$HERE/fit.py"\npython -m pkg.go')
    project.write("fit.py", "import model")
    for name in ("model.py", "pkg/go.py", "old.py"):
        project.write(name, "")
    assert found(plan(command="sh job.sh")) == {"job.sh", "fit.py", "model.py", "pkg/go.py"}


def test_a_cached_function_of_a_notebook_can_be_sent():
    notebook = {"__name__": "__main__"}
    source = "import functools\n@functools.cache\ndef f(n): return n and n + f(n - 1)"
    exec(f"{source}\ndef job(): return f(3), f.cache_info().currsize", notebook)
    assert pickle.loads(plan(notebook["job"]).program.reference)() == (6, 4)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def job(:", "job.py, line 1"),
        ("\0", "job.py.*null"),
        ("x = 1\n1 / 0", r"ZeroDivisionError.*job.py, line 2"),
    ],
)
def test_broken_code_is_named(project, source, message):
    project.write("job.py", source)
    with pytest.raises(SpecError, match=message):
        plan()
