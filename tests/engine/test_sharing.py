"""Files that trials have in common: those under `shared`, and those at an absolute path."""

import os
from pathlib import Path

import pytest

import sweeps
from sweeps import SpecError, SweepError


@pytest.fixture
def run(project):
    project.write("data/a.txt", "1")

    def run(body, workers=1, **spec):
        source = "import os, time\nfrom pathlib import Path\ndef job(x, far=None):"
        project.write("job.py", f"{source}\n {body}\n return x")
        spec = {"experiment": "job.py:job", "shared": "data", "grid": {"x": [1, 2, 3]}} | spec
        return sweeps.run(spec, "out", workers=workers)

    return run


@pytest.mark.parametrize("change", [os.utime, os.remove])
def test_a_shared_file_is_an_input_whoever_reads_it(run, change):
    run("pass")
    change("data/a.txt")
    with pytest.raises(SpecError, match="the shared file data/a.txt"):
        run("pass")


def test_a_new_shared_file_is_a_change_only_where_trials_could_have_found_it(run, project):
    run("open('data/a.txt').read(), os.path.exists('data/optional')")
    project.write("data/b.txt", "")
    run("open('data/a.txt').read(), os.path.exists('data/optional')")
    project.write("data/optional", "")
    with pytest.raises(SpecError, match=r"data/optional \(new\)"):
        run("open('data/a.txt').read(), os.path.exists('data/optional')")


@pytest.mark.parametrize("body", ["os.listdir('data')", "os.system('ls data')"])
def test_a_new_file_in_a_shared_folder_that_trials_list_is_a_change(run, project, body):
    run(body)
    project.write("data/b.txt", "")
    with pytest.raises(SpecError, match=r"data/b.txt \(new\)"):
        run(body)


def test_a_download_into_a_shared_folder_happens_once(run):
    body = (
        "file = Path('cache/set')\n"
        " if not file.exists(): time.sleep(0.5), file.write_text(str(x))\n"
        " x = int(file.read_text())"
    )
    assert run(body, shared="cache", workers=2).value.nunique() == 1
    assert len(run(body, shared="cache", repeats=2)) == 6 and not Path("out/files").exists()


@pytest.mark.parametrize("body", ["os.system('echo 2 > data/a.txt')", "os.system('rm data/*')"])
def test_a_trial_that_changes_a_shared_file_stops_the_run(run, body):
    with pytest.raises(SweepError, match="(?s)shared file data/a.txt.*`outputs`"):
        run(body)
    assert sweeps.load("out").empty
    assert len(run(body, outputs="data/a.txt")) == 3


def test_with_the_whole_project_shared_trials_run_in_the_real_folder(run):
    run("Path(f'{x}.txt').touch()", shared=".")
    assert len(run("Path(f'{x}.txt').touch()", shared=".")) == 3 and Path("3.txt").exists()


@pytest.mark.parametrize("reuse", [False, True])
def test_one_absolute_path_that_trials_write_and_read_stops_the_run(run, project, reuse):
    body = "Path(far).write_text(str(x)); x = int(Path(far).read_text())"
    spec = {"params": {"far": str(project.path / "model")}, "reuse": reuse}
    with pytest.raises(SweepError, match="(?s)several trials write model.*`outputs`"):
        run(body, **spec)
    assert len(sweeps.load("out")) < 2
    assert len(run(body, outputs="model", **spec)) == 3


@pytest.mark.parametrize(
    "body",
    [
        "open(far, 'a').write('a common log')",
        "Path(f'{far}{x}').write_text('its own'), Path(f'{far}{x}').read_text()",
    ],
)
def test_other_writes_to_absolute_paths_are_fine(run, project, body):
    for repeats in (1, 2):
        spec = {"params": {"far": str(project.path / "file")}, "grid": {"x": range(3 * repeats)}}
        assert len(run(body, **spec)) == 3 * repeats
