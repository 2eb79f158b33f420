"""Nothing stale: what trials depend on is noticed, and nothing else is."""

import contextlib
import importlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
import pytest

import sweeps
from sweeps import SpecError, SweepError
from sweeps.results.loading import Run

pytestmark = pytest.mark.usefixtures("project")


def run(experiment="job.py:job", **spec):
    choices = {key: spec.pop(key) for key in ("keep", "fresh", "retry") if key in spec}
    what = {"experiment" if callable(experiment) or ":" in experiment else "command": experiment}
    return sweeps.run(what | spec, "out", workers=1, **choices)


def edit(name, old, new):
    path = Path(name)
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def assert_noticed(name, old, new, again, said=None):
    """The edit stops the next run, and once it is undone the run goes on."""
    edit(name, old, new)
    with pytest.raises(SpecError, match=said or Path(name).name):
        again()
    edit(name, new, old)
    again()


@pytest.fixture
def importable(project, monkeypatch):
    """The test's own imports from the project, as a script or a notebook would make them."""
    monkeypatch.syspath_prepend(project.path)
    for name in ("job", "config"):
        sys.modules.pop(name, None)
    yield importlib.import_module
    for name in ("job", "config"):
        sys.modules.pop(name, None)


def test_modules_are_noticed_however_they_are_reached(project):
    source = """
        import importlib, runpy, subprocess, sys
        from pathlib import Path
        sys.path.append(str(Path(__file__).parent / "lib"))
        import helper
        early = importlib.import_module("ear" + "ly")
        def job():
            late = importlib.import_module("parts." + "late"[::-1][::-1])
            ran = runpy.run_path("".join(["ra", "n.p", "y"]))["VALUE"]
            child = subprocess.check_output([sys.executable, "".join(["wrap", "ped.p", "y"])])
            return helper.VALUE + early.VALUE + late.VALUE + ran + int(child)
    """
    project.write("job.py", source)
    project.write("wrapped.py", "import inner; print(inner.VALUE)")
    used = ["lib/helper.py", "early.py", "parts/late.py", "ran.py", "inner.py"]
    for name in [*used, "lib/unused.py"]:
        project.write(name, "VALUE = 1")
    assert run()["value"].item() == 5
    for name in used:
        assert_noticed(name, "1", "2", run)
    for name in [*used, "job.py", "wrapped.py"]:
        Path(name).write_text(f'"""Said."""\n# a remark\n\n{Path(name).read_text()}\n')
    project.write("lib/unused.py", "VALUE = 3")
    assert run(repeats=2)["revision"].nunique() == 1

    edit("parts/late.py", "1", "2")
    rows = run(repeats=3, keep=True)
    assert rows["value"].tolist() == [5, 5, 6] and rows["revision"].nunique() == 2
    edit("lib/helper.py", "1", "2")
    assert run(fresh=True)["value"].item() == 7


def test_files_are_noticed_however_they_are_named(project, monkeypatch, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    source = f"""
        import glob, os, subprocess, tempfile
        from pathlib import Path
        import pyarrow.parquet as pq
        def job(name: str):
            tempfile.NamedTemporaryFile().close()
            total = int((Path("da" + "ta") / name).read_text())
            total += int(open(os.path.join("{home}", name)).read())
            total += int(subprocess.check_output(f"cat shell/{{name}}1", shell=True))
            total += pq.read_table(Path(__file__).parent / f"{{name}}.parquet")["x"][0].as_py()
            total += len(glob.glob("*.csv")) + len(os.listdir("listed"))
            try:
                return total + int(open(f"{{name}}.extra").read())
            except FileNotFoundError:
                return total
    """
    project.write("job.py", source)
    for name in ("data/a", home / "a", "shell/a1", "one.csv", "listed/x", "data/unread"):
        project.write(name, "1")
    pd.DataFrame({"x": [1]}).to_parquet("a.parquet")

    def again():
        return run(params={"name": "a"})

    assert again()["value"].item() == 6
    for name in ["data/a", str(home / "a"), *(["shell/a1"] if sys.platform == "linux" else [])]:
        assert_noticed(name, "1", "2", again, f"the file {name}")
    for name in ("two.csv", "listed/y", "a.extra"):
        project.write(name, "1")
        with pytest.raises(SpecError, match=rf"{name} \(new\)"):
            again()
        Path(name).unlink()
    project.write("data/unread", "2")
    os.utime("data/a")
    again()

    shutil.copytree(project.path, moved := tmp_path_factory.mktemp("moved") / "project")
    monkeypatch.chdir(moved)
    again()
    pd.DataFrame({"x": [2]}).to_parquet("a.parquet")
    with pytest.raises(SpecError, match="ran: the file a.parquet.\n"):
        again()


def test_named_folders_include_and_variables_are_noticed(project, monkeypatch):
    project.write("job.py", "def job(folder, far): return 1")
    for name in ("data/x", "extra/a.txt", "home/far.bin"):
        project.write(name, "1")

    def again(token="made-up-1"):
        with monkeypatch.context() as patch:
            patch.setattr(
                os.path, "expanduser", lambda p: p.replace("~", str(project.path / "home"))
            )
            params, variables = (
                {"folder": str(project.path / "data"), "far": "~/far.bin"},
                {"A": token, "PATH": "${PATH}"},
            )
            return run(params=params, include="extra/*.txt", runtime_env={"env_vars": variables})

    again()
    for name in ("data/x", "extra/a.txt", "home/far.bin"):
        assert_noticed(name, "1", "2", again)
    for name in ("data/y", "extra/b.txt"):
        project.write(name, "1")
        with pytest.raises(SpecError, match=name):
            again()
        Path(name).unlink()
    with pytest.raises(SpecError, match="ran: the variable A.\n"):
        again("made-up-2")
    assert "made-up" not in Path("out/sweep.json").read_text()


def test_what_trials_write_is_no_input(project):
    source = """
        import os, shutil, tempfile
        from pathlib import Path
        def job(x, log, runs):
            Path("best.pt").write_text(str(x))
            Path(runs, f"{x}.txt").write_text("")
            with open(log, "a") as file:
                file.write("ran")
            with tempfile.TemporaryDirectory() as folder:
                os.system(f"echo 1 > {folder}/made")
                os.listdir(folder), Path(folder, "made").read_text()
            return len(Path("best.pt").read_text())
    """
    project.write("job.py", source)
    for name in ("best.pt", "log.txt", "runs/old.txt"):
        project.write(name, "by hand")
    params = {"log": str(project.path / "log.txt"), "runs": str(project.path / "runs")}
    run(params=params, grid={"x": [1, 2]})
    for name in ("best.pt", "log.txt", "runs/new.txt"):
        project.write(name, "by hand again")
    assert run(params=params, grid={"x": [1, 2, 3]})["status"].tolist() == ["ok"] * 3


def test_an_edit_to_a_real_file_stops_the_run_and_nothing_later_is_stored(project):
    source = f"""
        import os, time
        def job(x):
            factor = int(open("{project.path}/fac" + "tor").read())
            if x == 2:
                os.system("echo 20 > {project.path}/factor")  # as the user's editor would
            return factor
    """
    project.write("job.py", source)
    project.write("factor", "1")
    with pytest.raises(SweepError, match="the file factor changed while trials ran"):
        run(grid={"x": [1, 2, 3, 4]})
    assert 20 not in sweeps.load("out").get("value", [])


def test_a_file_that_only_a_command_is_told_of_can_be_declared_an_output(project):
    project.write("job.sh", '# logs\necho ran >> "$1"\n. ./common.sh\necho "{\\"y\\": $Y}"')
    project.write("common.sh", "Y=1")
    project.write("log.txt", "")
    params = {"log": str(project.path / "log.txt")}
    with pytest.raises(SweepError, match="(?s)log.txt changed while.*`outputs`"):
        run("sh job.sh {log}", params=params)

    def again():
        return run("sh job.sh {log}", params=params, outputs="*.txt")

    assert again()["y"].item() == 1
    assert_noticed("common.sh", "1", "2", again)
    edit("job.sh", "# logs", "# keeps a log")
    again()
    with pytest.raises(SpecError, match="the command"):
        run("sh job.sh {log} more", params=params, outputs="*.txt")


@pytest.mark.parametrize(
    "looks",
    [
        "os.path.exists('extra.txt')",
        "Path('extra.txt').is_file()",
        "os.access('extra.txt', os.R_OK)",
        "Path(FAR).exists()",
        "os.system('test -f extra.txt')",
    ],
)
def test_a_file_that_appears_where_trials_looked_is_a_change(project, tmp_path_factory, looks):
    far = tmp_path_factory.mktemp("far") / "extra.txt"
    top = f"import os\nfrom pathlib import Path\nFAR = '{far}'"
    project.write("job.py", f"{top}\ndef job(): return {looks}")
    run()
    project.write("notes.md", ""), project.write("plot.py", "")
    run()
    (far if "FAR" in looks else Path("extra.txt")).touch()
    with pytest.raises(SpecError, match=r"extra.txt \(new\)"):
        run()


@pytest.mark.skipif(sys.platform != "linux", reason="other programs' reads need inotify")
@pytest.mark.parametrize("before", ["git status", "python flood.py"])
def test_another_programs_read_is_noticed_whatever_else_it_does(project, before):
    flood = """
        import os, psutil
        (actor, *_) = [each for each in psutil.Process().parents() if "ray::" in each.name()]
        actor.suspend()  # so that the system's queue of events overflows
        for number in range(20000):
            open(str(number % 2), "w").close()
        os.system("cat data/factor > read")
        actor.resume()
    """
    project.write("flood.py", flood)
    reads = "read" if "flood" in before else "data/factor"
    project.write("job.sh", f'{before}; echo "{{\\"y\\": $(cat {reads})}}"')
    project.write("data/factor", "1")
    subprocess.run("git init -q; git add .", shell=True, check=True)
    assert run("sh job.sh")["y"].item() == 1
    assert_noticed("data/factor", "1", "2", lambda: run("sh job.sh"))


def test_no_module_or_disk_is_exempt(project, monkeypatch, tmp_path_factory):
    monkeypatch.setenv("HOME", str(home := tmp_path_factory.mktemp("home")))
    places = ["vocabulary", str(home / ".cache/mine/table")]
    with contextlib.ExitStack() as stack:
        if os.access("/run", os.W_OK):
            places.append(stack.enter_context(tempfile.TemporaryDirectory(dir="/run")) + "/data")
        for place in places:
            project.write(place, "1")
        backwards = [place[::-1] for place in places]  # so that no string names them
        project.write("tokenizer.py", f"load = lambda: [open(p[::-1]).read() for p in {backwards}]")
        project.write("job.py", "import tokenizer\ndef job(): return tokenizer.load()")
        run()
        for place in places:
            assert_noticed(place, "1", "2", run)


def test_a_link_that_leads_elsewhere_is_a_change(project):
    project.write("job.sh", 'echo "{\\"y\\": $(cat current)}"')
    project.write("one", "1"), project.write("two", "2")
    Path("current").symlink_to("one")
    run("sh job.sh")
    Path("current").unlink(), Path("current").symlink_to("two")
    with pytest.raises(SpecError, match="current"):
        run("sh job.sh")


@pytest.mark.parametrize(
    "program", ["job.py:job", "python job.py", "sh job.sh"], ids=["function", "script", "shell"]
)
def test_variables_that_the_users_code_reads_count(project, monkeypatch, program):
    source = """
        import json, os, tempfile
        SCALE = os.getenv("SCALE")
        def job():
            dict(os.environ), os.environ["API_TOKEN"], os.environ["SLURM_JOB_ID"]
            return {"y": int(SCALE) + ("EXTRA" in os.environ)}
        if __name__ == "__main__":
            print(json.dumps(job()))
    """
    project.write("job.py", source)
    project.write("job.sh", ': $API_TOKEN $SLURM_JOB_ID ${EXTRA:-}; echo "{\\"y\\": $SCALE}"')
    for value in "12":
        for name in ("API_TOKEN", "SLURM_JOB_ID", "UNREAD"):
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("SCALE", "3")
        assert run(program)["y"].item() == 3
    for name in ("SCALE", "EXTRA"):
        with monkeypatch.context() as patch, pytest.raises(SpecError, match=f"variable {name}."):
            patch.setenv(name, "4")
            run(program)


def test_a_missing_file_may_be_supplied_for_a_retry(project):
    project.write("job.py", "def job(name): return int(open(name).read())")
    project.write("a.txt", "1")
    grid = {"name": ["a.txt", "b.txt"]}
    assert run(grid=grid)["status"].tolist() == ["ok", "failed"]
    project.write("b.txt", "2")
    assert run(grid=grid, retry=True)["value"].tolist() == [1, 2]


@pytest.mark.parametrize("live", [True, False], ids=["function", "file"])
def test_what_the_caller_sets_in_a_module_reaches_the_trials(project, importable, live):
    source = """
        import os, time, threading
        SCALE, TABLE = 1, {"shift": 0}
        STARTED, NOISE, LOCK = time.time() // 1, os.urandom(8), threading.Lock()
        class Net:
            _width = 1
    """
    project.write("config.py", source)
    project.write(
        "job.py",
        "import config\ndef job(): return config.SCALE * config.Net._width + config.TABLE['shift']",
    )
    config = importable("config")
    experiment = importable("job").job if live else "job.py:job"
    assert run(experiment)["value"].item() == 1
    config.SCALE, config.TABLE["shift"], config.Net._width = 100, 5, 2
    with pytest.raises(
        SpecError, match="set for config.Net._width; .*config.SCALE; .*config.TABLE"
    ):
        run(experiment)
    assert run(experiment, fresh=True)["value"].item() == 205
    edit("config.py", "class Net:", "class Net:  # a remark")
    rows = run(experiment, repeats=2)
    assert rows["value"].tolist() == [205, 205] and sys.modules["config"] is config
    config.SCALE = 7
    assert sweeps.replay("out", rows["trial"][0]).metrics == {"value": 205} and config.SCALE == 7


def test_an_edit_is_not_taken_for_a_value_that_the_caller_set(project, importable):
    project.write("config.py", "SCALE = 1")
    project.write("job.py", "import config\ndef job(): return config.SCALE")
    job = importable("job").job
    run(job)
    edit("config.py", "1", "20")
    assert run(job, fresh=True)["value"].item() == 20
    assert run("job.py:job", fresh=True)["value"].item() == 20


def test_functions_of_one_name_and_revision_in_two_files_are_two_experiments(project):
    for number, name in enumerate(["a.py", "b.py"]):
        project.write(
            name, f"import sweeps\n@sweeps.experiment(revision=1)\ndef f(): return {number}"
        )
    run("a.py:f")
    with pytest.raises(SpecError, match=r"the experiment \(a.py:f is now b.py:f\)"):
        run("b.py:f")
    edit("a.py", "return 0", "return 0 + 0")
    assert run("./a.py:f")["value"].item() == 0


def test_an_object_keeps_its_trial_through_a_new_docstring_but_not_a_private_change():
    def model(doc, gain):
        scope = {"__name__": "__main__"}
        exec(f"class Model:\n _gain = {gain}\n def fit(self):\n  {doc}\n  return self._gain", scope)
        return scope["Model"]()

    def fit(model):
        return model.fit()

    first = run(fit, params={"model": model("", 1)})
    assert run(fit, params={"model": model("'Fits.'", 1)})["trial"].equals(first["trial"])
    assert run(fit, params={"model": model("", 2)})["value"].item() == 2


def test_library_versions_are_recorded_and_a_new_one_is_said(project, capsys):
    project.write("site-packages/madeup.py", "")
    project.write("site-packages/madeup-1.0.dist-info/METADATA", "")
    project.write("job.py", "def job():\n import madeup")
    variables = {"env_vars": {"PYTHONPATH": str(project.path / "site-packages")}}
    run(runtime_env=variables)
    assert Run("out").manifest.runs[-1]["versions"]["madeup"] == "1.0"
    Path("site-packages/madeup-1.0.dist-info").rename("site-packages/madeup-2.0.dist-info")
    assert len(run(runtime_env=variables, repeats=2)) == 2
    said = capsys.readouterr().err
    assert said.count("differs") == 1 and "madeup differs: earlier trials had 1.0" in said
    assert [each["versions"]["madeup"] for each in Run("out").manifest.runs] == ["1.0", "2.0"]
