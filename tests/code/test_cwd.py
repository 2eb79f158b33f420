"""A spec in a subfolder, whose trials start at the project's top."""

import pytest

import sweeps
from sweeps import api

PYTHONPATH = "runtime_env: {env_vars: {PYTHONPATH: src}}"
PROGRAMS = ["command: python train.py", "experiment: ../train.py:main", "experiment: train:main"]


@pytest.fixture(autouse=True)
def files(project):
    script = """
        import json, pathlib
        from own_package import SCALE
        def main():
            pathlib.Path("made.txt").write_text("")
            return {"loss": SCALE * int(pathlib.Path("data/size.txt").read_text())}
        if __name__ == "__main__":
            print(json.dumps(main()))
    """
    project.write("train.py", script)
    project.write("src/own_package/__init__.py", "SCALE = 2")
    project.write("data/size.txt", "3")


@pytest.mark.parametrize("program", PROGRAMS[:2])
def test_trials_and_replays_start_there(project, program):
    project.write("specs/job.yaml", f"{program}\ncwd: ..\nshared: [../data]\n{PYTHONPATH}")
    rows = sweeps.run("specs/job.yaml", "out")
    assert rows.loss.tolist() == [6]
    assert (project.path / "out/files" / rows.trial[0] / "made.txt").exists()
    assert sweeps.replay("out", rows.trial[0]).metrics == {"loss": 6}
    assert not (project.path / "made.txt").exists()
    project.write("src/own_package/__init__.py", "SCALE = 30")
    with pytest.raises(sweeps.SpecError, match="own_package"):
        sweeps.run("specs/job.yaml", "out")


def test_a_module_is_found_there(project):
    project.write("specs/job.yaml", f"{PROGRAMS[2]}\ncwd: ..\n{PYTHONPATH}")
    assert api.prepare("specs/job.yaml", None, {})[0].program.name == "main"


def test_a_submission_holds_the_folder_and_says_where_the_spec_is(project):
    project.write("specs/job.yaml", f"{PROGRAMS[0]}\ncwd: ..")
    snapshot = api.prepare("specs/job.yaml", None, {}, to_cluster=True)[0].snapshot
    assert snapshot.layout.home == str(project.path)
    assert snapshot.spec_folder == str(project.path / "specs")
    assert str(project.path / "data/size.txt") in snapshot.starts


def test_a_missing_folder_is_refused():
    with pytest.raises(sweeps.SpecError, match="cwd = 'nowhere': there is no folder"):
        sweeps.run({"command": "true", "cwd": "nowhere"}, "out")


def test_a_function_that_misses_a_module_in_src_is_told_what_to_do(project):
    project.write("specs/job.yaml", PROGRAMS[1])
    with pytest.raises(sweeps.SpecError, match="PYTHONPATH: ../src}}` to the spec"):
        sweeps.run("specs/job.yaml", "out")


def test_a_command_that_misses_a_module_in_src_is_told_what_to_do():
    assert PYTHONPATH in sweeps.run({"command": "python train.py"}, "out").error[0]
