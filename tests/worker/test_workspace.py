"""A trial works in a real copy of the project, from which no way leads to the user's files."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import sweeps
from folders import contents

pytestmark = pytest.mark.usefixtures("project")

SPOILERS = {
    "shell": "os.system('echo 1 >> data/a.txt; rm -rf runs/*')",
    "compiled": "polars.DataFrame({'x': [1]}).write_csv('data/a.txt')",
    "beside the module": "(HERE / 'data/a.txt').write_text('1')",
    "resolved": "Path('data/a.txt').resolve().write_text('1')",
    "link within": "Path('current.txt').write_text('1')",
    "link to a file outside": "Path('far.txt').resolve().write_text('1')",
    "link to a folder outside": "os.system('rm far/*')",
    "link to nothing": "Path('dangling').write_text('1')",
    "mapped": "numpy.memmap('data/a.txt', mode='r+')[0] = 49",
    "time put back": "os.system('cd data; cp -p a.txt t; echo 1234567 > a.txt; touch -r t a.txt')",
}


@pytest.mark.parametrize("reuse", [False, True])
def test_no_write_reaches_the_users_files_or_the_next_trial(project, reuse):
    source = """
        import os, numpy, polars
        from pathlib import Path
        HERE = Path(__file__).resolve().parent
        def f(how):
            names = ["data/a.txt", "current.txt", "far.txt", "far/b.txt", "runs/old"]
            found = [Path(name).read_text() for name in names]
            exec(how)
            return found
    """
    project.write("spec/f.py", source)
    for name in ("spec/data/a.txt", "spec/runs/old", "elsewhere/b.txt"):
        project.write(name, "by hand\n")
    links = {"current.txt": "data/a.txt", "far.txt": project.path / "elsewhere/b.txt"}
    for name, target in (links | {"far": "../elsewhere", "dangling": "made.txt"}).items():
        Path("spec", name).symlink_to(target)
    spec = {"experiment": "f.py:f", "grid": {"how": list(SPOILERS.values())}, "reuse": reuse}
    project.write("spec/f.yaml", json.dumps(spec))
    before = contents("spec"), contents("elsewhere")
    rows = sweeps.run("spec/f.yaml", "out", workers=1)
    assert set(rows.value) == {json.dumps(["by hand\n"] * 5)}
    assert (contents("spec"), contents("elsewhere")) == before


def test_trials_side_by_side_do_not_score_each_others_models(project):
    source = """
        import time
        from pathlib import Path
        MODEL = Path(__file__).parent / "best.pt"
        def job(x):
            MODEL.write_text(str(x)), time.sleep(0.3)
            return int(MODEL.read_text())
    """
    project.write("job.py", source)
    rows = sweeps.run({"experiment": "job.py:job", "grid": {"x": [1, 2, 3, 4]}}, workers=2)
    assert rows.value.tolist() == [1, 2, 3, 4] and not Path("best.pt").exists()


def test_a_scripts_paths_from_its_file_lead_into_the_copy_too(project):
    source = """
        import os, sweeps
        from config import ROOT
        HERE = os.path.dirname(os.path.abspath(__file__))
        LOG = HERE + "/log.txt"
        def save(model=LOG): open(model, "w").close()
        def job():
            save(), (ROOT / "best.pt").touch()
            return os.path.samefile(os.path.dirname(__file__), ".")
        assert sweeps.run({"experiment": job}, "out").value.item()
    """
    project.write("script.py", source)
    project.write("config.py", "from pathlib import Path\nROOT = Path(__file__).parent")
    subprocess.run([sys.executable, "script.py"], check=True)
    assert {path.name for path in Path("out").glob("files/*/*")} == {"log.txt", "best.pt"}
    assert not Path("log.txt").exists() and not Path("best.pt").exists()


def test_a_large_folder_is_real_to_any_program(project):
    for number in range(2100):
        project.write(f"data/{number}.png", "")
    project.write("job.sh", 'echo "{\\"images\\": $(find data -name "*.png" | wc -l)}"; rm data/*')
    assert (
        sweeps.run({"command": "sh job.sh", "repeats": 2}, workers=1).images.tolist() == [2100] * 2
    )


def test_the_project_is_the_repository_around_the_spec(project):
    subprocess.run(["git", "init", "-q"], check=True)
    project.write("data.txt", "7")
    project.write(
        "specs/job.sh", 'echo 1 > ../new.txt; echo "{\\"y\\": $(cat ../data.txt)}"; git status'
    )
    project.write("specs/job.yaml", "command: sh job.sh")
    row = sweeps.run("specs/job.yaml", "out").iloc[0]
    assert row.y == 7 and sweeps.stored("out", row.trial).files == {"_parent/new.txt": b"1\n"}
    assert not Path("new.txt").exists()


@pytest.mark.parametrize("how", ["path", "editable", "child"])
def test_every_way_of_importing_leads_into_the_copy(project, monkeypatch, how):
    project.write("src/mine/__init__.py", "open(__file__ + '.mark', 'w').close()")
    finder = f"""
        import importlib.util, sys
        class Finder:
            def find_spec(name, path, target=None):
                file = "{project.path}/src/mine/__init__.py"
                if name == "mine":
                    return importlib.util.spec_from_file_location(name, file)
        sys.meta_path.append(Finder)
    """
    project.write("site-packages/finder.py", finder)
    body = {
        "path": f"sys.path.insert(0, '{project.path}/src'); __import__('mi' + 'ne')",
        "editable": "__import__('fin' + 'der'); __import__('mi' + 'ne')",
        "child": "subprocess.run([sys.executable, '-c', 'import mine'], check=True)",
    }[how]
    project.write("job.py", f"import subprocess, sys\ndef job():\n {body}\n return 1")
    monkeypatch.setenv(
        "PYTHONPATH", str(project.path / ("src" if how == "child" else "site-packages"))
    )
    (trial,) = sweeps.run({"experiment": "job.py:job"}, "out").trial
    assert list(sweeps.stored("out", trial).files) == ["src/mine/__init__.py.mark"]
    assert not Path("src/mine/__init__.py.mark").exists()


@pytest.mark.parametrize(
    "program",
    [
        "experiment: job.py:job",
        "experiment: job.py:job\nreuse: true",
        "command: sh job.sh",
    ],
    ids=["python", "reused", "shell"],
)
def test_a_path_out_of_the_project_does_not_pass_for_absent(project, program):
    project.write("data/a.txt", "1")
    project.write(
        "spec/job.py", "import os\ndef job(): return len(__import__('glob').glob('../data/*'))"
    )
    project.write("spec/job.sh", 'echo "{\\"value\\": $(ls ../data 2>&- | wc -l)}"')
    project.write("spec/job.yaml", program)
    with pytest.raises(sweeps.SweepError, match=r"looked for ../data.*`shared: \[../data\]`"):
        sweeps.run("spec/job.yaml", "out")
    assert sweeps.load("out").empty
    for key, found in {"shared": 1, "include": 1, "ignore": 0}.items():
        assert sweeps.run("spec/job.yaml", key, set={key: "../data"}).value.item() == found


def test_a_module_that_reads_outside_on_import_is_told_what_to_add(project):
    project.write("data.txt", "1")
    project.write("spec/job.py", "DATA = open('../data.txt').read()\ndef job(): return DATA")
    project.write("spec/job.yaml", "experiment: job.py:job")
    with pytest.raises(sweeps.SweepError, match=r"`shared: \[../data.txt\]`"):
        sweeps.run("spec/job.yaml", "out")


def test_another_sweeps_results_do_not_pass_for_absent(project):
    project.write("first.py", "def f(): open('best.pt', 'w').write('1')")
    (trial,) = sweeps.run({"experiment": "first.py:f"}, "results/first").trial
    project.write("second.py", "import os\ndef f(model): return os.path.exists(model)")
    spec = {
        "experiment": "second.py:f",
        "params": {"model": f"results/first/files/{trial}/best.pt"},
    }
    with pytest.raises(sweeps.SweepError, match=r"`shared: \[results/first\]`"):
        sweeps.run(spec, "out")
    assert sweeps.run(spec | {"shared": "results/first"}, "out").value.item()


def test_an_edit_during_the_run_neither_reaches_it_nor_stops_it(project):
    source = """
        import sys
        value = int(open("factor").read()) * __import__("helper").FACTOR
        for name in ("factor", "helper.py"):  # as the user's editor would
            __import__("subprocess").run(["sed", "-i", "s/1/2/", f"{sys.argv[1]}/{name}"])
        print({"value": value}.__repr__().replace("'", '"'))
    """
    project.write("job.py", source)
    project.write("helper.py", "FACTOR = 1")
    project.write("factor", "1")
    spec = {"command": ["python", "job.py", str(project.path)], "repeats": 3}
    assert sweeps.run(spec, "out", workers=1).value.tolist() == [1, 1, 1]
    with pytest.raises(sweeps.SpecError, match="factor.*helper.py|helper.py.*factor"):
        sweeps.run(spec, "out")


def test_an_input_that_is_only_opened_for_writing_is_no_output(project):
    source = """
        import sqlite3
        def job():
            open("data.txt", "a").close(), open("same.txt", "w").write("7")
            with open("data.txt", "r+") as file:
                text = file.read()
                file.seek(0), file.write(text)
            return sqlite3.connect("data.db").execute("select 1").fetchone()[0]
    """
    project.write("job.py", source)
    for name in ("data.txt", "same.txt"):
        project.write(name, "7")
    Path("data.db").touch()
    (trial,) = sweeps.run({"experiment": "job.py:job"}, "out").trial
    kept = sweeps.stored("out", trial).files
    assert list(kept) == ["same.txt"] or sys.platform != "linux"
    project.write("data.txt", "8")
    with pytest.raises(sweeps.SpecError, match="data.txt"):
        sweeps.run({"experiment": "job.py:job"}, "out")


def test_a_generated_module_is_not_taken_from_an_earlier_trials_bytecode(project):
    script = """
        echo "X = $1" > made.py; touch -d 2020-01-01 made.py
        python -c 'import made; print("y", made.X)'
    """
    project.write("job.sh", script)
    spec = {"command": "sh job.sh {x}", "metrics": {"y": r"y (\d)"}, "grid": {"x": [1, 2]}}
    assert sweeps.run(spec, workers=1).y.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("if not os.path.exists('data/set'): make(os.urandom(2**21))", True),
        ("make(bytes(2**21))", True),
        ("make(os.urandom(2**21))", False),
    ],
    ids=["looked for", "equal", "a model"],
)
def test_the_run_says_when_every_trial_makes_the_same_large_file(project, capsys, body, said):
    make = "def make(content): os.mkdir('data'); open('data/set', 'wb').write(content)"
    project.write("job.py", f"import os\n{make}\ndef job():\n {body}\n return 1")
    sweeps.run({"experiment": "job.py:job", "repeats": 3})
    assert ("`shared: [data]` in the spec would save 2" in capsys.readouterr().err) == said


def test_no_copy_outlives_its_run(project):
    folder = sweeps.run({"experiment": lambda: os.getcwd()}).value.item()  # noqa: PTH109
    sweeps.run({"experiment": lambda: 1}, "next")  # by which time the worker has cleared up
    assert not Path(folder).exists()
