"""A trial gives what its function gives in a fresh interpreter, whatever ran before it."""

import json
import os
import random
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

import sweeps
from sweeps.compute import limits

# Each probe is a module's top and its function's body, which reports what it finds and spoils it.
# The worker knows nothing of these libraries, nor of the one in site-packages below.
PROBES = {
    "memory": (
        """
        import csv, decimal, functools, itertools, json, locale, mimetypes, socket, sqlite3, sys
        import sklearn, scipy.special, stranger
        from dataclasses import dataclass
        @dataclass
        class Config:
            batch: int = 1
            @functools.cached_property
            def steps(self): return 1200 // self.batch
        CONFIG, COUNTER, MEMO = Config(), itertools.count(), functools.cache(lambda: [])
        """,
        """
        CONFIG.batch = x
        MEMO().append(x)
        found = [
            CONFIG.steps, next(COUNTER), MEMO(), stranger.visit(), csv.field_size_limit(x),
            decimal.getcontext().rounding, socket.getdefaulttimeout(), os.umask(0o77),
            mimetypes.guess_type("a.x1")[0], sklearn.get_config()["assume_finite"], sys.argv[1:],
            scipy.special.geterr()["singular"], os.getenv("LEAK"), os.listdir("kept"),
        ]
        decimal.getcontext().rounding = decimal.ROUND_UP
        socket.setdefaulttimeout(x), mimetypes.add_type("a/b", ".x1"), sys.argv.append("leak")
        sklearn.set_config(assume_finite=True), scipy.special.seterr(singular="raise")
        os.environ["LEAK"] = "1"
        shutil.rmtree("kept"), os.chdir("/")
        return found
        """,
    ),
    "a late import sees the trial's variables": (
        "",
        "os.environ['STRANGER'] = str(x); import stranger; return stranger.SETTING",
    ),
    "an open file": (
        "DATA = open('kept/lines.txt', 'rb', buffering=0)",
        "line = DATA.readline().decode(); open('kept/lines.txt', 'w').write('?' * 9); return line",
    ),
    "a log": (
        "import logging; logging.basicConfig(filename='train.log')",
        "logging.warning(x); return open('train.log').read()",
    ),
    "a folder made on import": (
        "os.makedirs('runs/a', exist_ok=True)",
        "found = os.listdir('runs/a'); Path('runs/a', str(x)).touch(); return found",
    ),
    "a temporary folder": (
        "import tempfile; TEMPORARY = tempfile.TemporaryDirectory()",
        "Path(TEMPORARY.name, str(x)).touch(); return os.listdir(TEMPORARY.name)",
    ),
    "shared memory": (
        "import mmap; MEMORY = mmap.mmap(-1, 1)",
        "MEMORY[0] += x; return MEMORY[0]",
    ),
    "a pool of threads": (
        "from concurrent.futures import ThreadPoolExecutor as T; POOL = T(1); POOL.submit(int)",
        "return POOL.submit(abs, -x).result(timeout=60)",
    ),
    "compiled threads": (
        """
        import numba, numpy as np, polars as pl
        from sklearn.cluster import KMeans
        def work(x):
            centres = KMeans(1, n_init=1).fit(np.ones((999, 2)) * x).cluster_centers_
            return [centres.sum(), (np.ones((300, 300)) @ np.ones((300, 300))).sum()]
        work(1)
        """,
        "return [*work(x), pl.Series(range(99999)).sort().sum()]",
    ),
    "children": (
        "import multiprocessing, time\ndef square(n): return n * n",
        """
        (child := multiprocessing.Process(target=time.sleep, args=(60,))).start()
        child.terminate(), child.join()
        with multiprocessing.Pool(2) as pool:
            return [child.exitcode, pool.map(square, range(x))]
        """,
    ),
    "the exit": (
        """
        import atexit, gzip, threading, time
        atexit.register(lambda: Path("module.txt").write_text("bye"))
        """,
        """
        global LEFT_OPEN
        LEFT_OPEN = open("open.txt", "w"), gzip.GzipFile("open.gz", "wb", mtime=0)
        LEFT_OPEN[0].write(str(x)), LEFT_OPEN[1].write(b"1" * x)
        atexit.register(lambda: Path("trial.txt").write_text(str(x)))
        threading.Timer(0.1, Path("thread.txt").write_text, ["late"]).start()
        return x
        """,
    ),
    "a finalizer": (
        "class Log:\n    def __del__(self, open=open): open('last.txt', 'w').write('bye')",
        "global LOG; LOG = Log(); return x",
    ),
}
STRANGER = """
    import os
    SETTING, VISITS = os.getenv("STRANGER"), []
    def visit(): return VISITS.append(1) or len(VISITS)
"""


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


@pytest.mark.parametrize(
    ("name", "cpus"),
    [*((name, 1) for name in PROBES), ("compiled threads", 2), ("children", 2), ("the exit", 2)],
)
def test_results_and_files_are_those_of_a_fresh_interpreter(project, name, cpus):
    if cpus > limits.cores():
        pytest.skip("needs two cores")
    top, body = (textwrap.dedent(part) for part in PROBES[name])
    source = f"import os, shutil\nfrom pathlib import Path\n{top}\ndef probe(x):\n"
    project.write("spec/probe.py", source + textwrap.indent(body, "    "))
    project.write("spec/kept/lines.txt", "one\ntwo\n")
    project.write("site-packages/stranger.py", STRANGER)
    variables = {"PYTHONPATH": str(project.path / "site-packages")}
    spec = {"experiment": "probe.py:probe", "grid": {"x": [1, 2]}, "resources": {"cpus": cpus}}
    project.write("spec/probe.yaml", json.dumps(spec | {"runtime_env": {"env_vars": variables}}))
    shutil.copytree("spec", "by hand")
    before = files_in(Path("by hand"))

    rows = sweeps.run("spec/probe.yaml", "out", workers=1)

    assert rows.status.tolist() == ["ok", "ok"], rows.error[0]
    later = rows.iloc[1]  # the first has only the advantage
    call = "import json, probe; print(json.dumps(probe.probe(2)))"
    printed = subprocess.check_output(
        [sys.executable, "-c", call], cwd="by hand", env=os.environ | variables
    )
    expected = json.loads(printed)
    assert (json.loads(later.value) if isinstance(expected, list) else later.value) == expected
    written = {k: v for k, v in files_in(Path("by hand")).items() if before.get(k) != v}
    assert sweeps.stored("out", later.trial).files == written


def test_a_cached_loader_draws_alike_in_every_trial(project):
    source = """
        import functools, numpy as np
        load = functools.cache(lambda: np.random.permutation(100)[:20])
        def job(x): return float(load().mean() + np.random.normal())
    """
    project.write("job.py", source)
    rows = sweeps.run({"experiment": "job.py:job", "grid": {"x": [1, 2, 3]}}, workers=1)
    assert rows.value.nunique() == 1


def test_a_generator_without_a_seed_does_not_repeat_itself(project):
    project.write(
        "f.py", "import numpy as np\nRNG = np.random.default_rng()\nf = lambda: RNG.random()"
    )
    assert sweeps.run({"experiment": "f.py:f", "repeats": 3}, workers=1).value.nunique() == 3


@pytest.mark.parametrize("cpus", [1, 2])
def test_a_module_is_imported_once_for_all_of_a_workers_trials(project, cpus):
    if cpus > limits.cores() or sys.platform != "linux":
        pytest.skip("needs Linux and two cores")
    source = """
        import os, numpy as np, pandas, scipy.stats
        IMPORTED_BY, _ = os.getpid(), np.ones((300, 300)) @ np.ones((300, 300))
        def f(): return {"template": IMPORTED_BY, "trial_process": os.getpid()}
    """
    project.write("f.py", source)
    spec = {"experiment": "f.py:f", "repeats": 3, "resources": {"cpus": cpus}}
    rows = sweeps.run(spec, workers=1)
    assert (rows.template.nunique(), rows.trial_process.nunique()) == (1, 3)


def test_pools_keep_to_the_trials_cpus(project):
    source = """
        import multiprocessing, joblib, threadpoolctl, numpy
        def f():
            with multiprocessing.Pool() as pool:
                threads = [each["num_threads"] for each in threadpoolctl.threadpool_info()]
                return [len(multiprocessing.active_children()), joblib.cpu_count(), max(threads)]
    """
    project.write("f.py", source)
    assert sweeps.run({"experiment": "f.py:f"}).value.item() == "[1, 1, 1]"


def test_a_pool_finds_the_helpers_of_a_function_from_a_script(project):
    source = """
        import multiprocessing, sweeps
        def square(n): return n * n
        def job():
            with multiprocessing.get_context("fork").Pool(2) as pool:
                return sum(pool.map(square, range(4)))
    """
    notebook = {"__name__": "__main__"}
    exec(textwrap.dedent(source), notebook)
    assert sweeps.run({"experiment": notebook["job"]}).value.item() == 14


def test_what_a_trial_leaves_running_is_ended_with_it(project):
    def start():
        daemon = subprocess.check_output("setsid sleep 99 >&- 2>&- & echo $!", shell=True)
        return [subprocess.Popen(["sleep", "99"]).pid, int(daemon)]

    for pid in json.loads(sweeps.run({"experiment": start}).value.item()):
        assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_the_time_limit_also_ends_a_trial_that_never_exits(project):
    project.write(
        "f.py", "import threading\ndef f(): threading.Timer(999, print).start(); return 1"
    )
    assert sweeps.run({"experiment": "f.py:f", "timeout": 1}).status.item() == "timeout"


def test_a_module_may_have_the_name_of_one_of_pythons(project):
    project.write("cmd.py", "RATE = 3")
    project.write("job.py", "import cmd\ndef job(): return cmd.RATE")
    project.write("job.yaml", "experiment: job.py:job")
    project.sweeps("run", "job.yaml")
    assert sweeps.load("results/job").value.item() == 3


def test_arguments_are_each_trials_own(project):
    def spoil(frame: sweeps.Data, items: sweeps.Data, file: sweeps.Data, array):
        found = frame.content.a.sum() + len(items.content) + array.sum()
        frame.content.loc[0, "a"], array[:] = 99, 99
        items.content.append(0)
        return {"found": found, "whole": file.content == b"ab" * 10**5}

    project.write("file.txt", "ab" * 10**5)
    params = {"frame": pd.DataFrame({"a": [1, 2]}), "items": [0], "array": np.ones(10**5)}
    spec = {"experiment": spoil, "params": params | {"file": "file.txt"}, "repeats": 3}
    rows = sweeps.run(spec | {"reuse": True}, workers=1)
    assert rows[["found", "whole"]].to_numpy().tolist() == [[100_004, True]] * 3


def test_generators_and_hashes_repeat_and_variables_come_before_python(project, capsys):
    source = """
        import os, random, numpy as np, elsewhere
        ON_IMPORT = np.random.random()
        def f():
            import numba
            compiled = numba.njit(lambda: np.random.rand() + random.random())()
            draws = compiled, random.random(), np.random.random()
            path = os.environ["PATH"][-9:]
            return {"draws": draws, "fixed": [hash("a"), ON_IMPORT], "path": path}
    """
    project.write("f.py", source)
    project.write("lib/elsewhere.py", "")
    variables = {"PYTHONPATH": str(project.path / "lib"), "PATH": "${PATH}:/extra"}
    spec = {"experiment": "f.py:f", "repeats": 3, "runtime_env": {"env_vars": variables}}
    one, two = (sweeps.run(spec, str(workers), workers=workers) for workers in (1, 2))
    assert one.draws.tolist() == two.draws.tolist() and one.draws.nunique() == 3
    assert (
        len({*one.fixed, *two.fixed}) == 1 and one.path[0] == (os.environ["PATH"] + ":/extra")[-9:]
    )
    assert sweeps.replay("1", one.trial[2]).metrics["draws"] == json.loads(one.draws[2])
    notes = capsys.readouterr().err
    assert "The replayed path differs" in notes and "draws differs" not in notes


def test_damage_to_the_process_does_not_reach_the_next_trial(project):
    source = """
        import builtins, gc, logging, os, shutil, signal, sys, numpy as np, sweeps
        LOG = open("log.txt", "a")
        def f(damage):
            global HANDLE
            print("printed"), logging.warning("logged"), LOG.write(damage)
            HANDLE = open("open.txt", "w")
            HANDLE.write(damage)
            found = gc.isenabled(), np.random.random(), signal.alarm(0), os.umask(0o77)
            sweeps.log({"found": [*found, sorted(os.listdir())]})
            exec(damage)
    """
    project.write("f.py", source)
    damages = ["sys.stdout.close()", "os.close(1)", "os.dup2(LOG.fileno(), 2)", "gc.disable()"]
    damages += ["logging.disable()", "np.random.set_bit_generator(np.random.PCG64(1))"]
    damages += ["signal.alarm(9)", "os.mkdir('d'); open('d/a', 'w'); os.chmod('d', 0o500)"]
    damages += ["sys.exit()"]
    spec = {"experiment": "f.py:f", "grid": {"damage": damages}, "repeats": 2}
    rows = sweeps.run(spec, Path("out"), workers=1)
    assert set(rows.status) == {"ok"} and rows.groupby("repeat").found.nunique().eq(1).all()
    texts = sweeps.load(Path("out"), "printed").text
    assert texts.tolist() == ["printed\nWARNING:root:logged\n"] * 18
    for row in rows.itertuples():
        folder = Path("out") / "files" / row.trial
        assert (folder / "open.txt").read_text() == (folder / "log.txt").read_text() == row.damage


def test_a_trial_may_remove_its_whole_folder(project):
    source = """
        import os, shutil, sys
        def f():
            found = os.path.exists("f.py")
            shutil.rmtree(os.getcwd()), sys.stdout.close()
            return found
    """
    project.write("f.py", source)
    assert sweeps.run({"experiment": "f.py:f", "repeats": 3}, "out", workers=1).value.all()
    assert Path("f.py").exists() and len(sweeps.load("out")) == 3


def test_trials_of_one_seed_draw_the_same_whatever_the_last_one_drew(project):
    def draw(draws, n):
        return [random.gauss() for _ in range(draws)]

    rows = sweeps.run({"experiment": draw, "grid": {"draws": [0, 1, 3], "n": range(9)}}, workers=1)
    for row in rows.itertuples():
        fresh = random.Random(row.seed)
        assert json.loads(row.value) == [fresh.gauss() for _ in range(row.draws)]


def test_a_replay_is_as_alone_as_the_trial_was(project):
    source = """
        import os
        from pathlib import Path
        CALLS, HERE = [], Path(__file__).parent
        def f(model=HERE / "best.pt"):
            CALLS.append(1), model.write_text("1")
            os.environ["LEAK"] = "1"
            return len(CALLS)
    """
    project.write("f.py", source)
    (trial,) = sweeps.run({"experiment": "f.py:f"}, "out").trial
    for _ in range(2):
        assert sweeps.replay("out", trial) == sweeps.Result({"value": 1}, {}, {"best.pt": b"1"})
    assert "LEAK" not in os.environ and not Path("best.pt").exists()


def test_a_replay_raises_the_trials_exception(project):
    project.write("f.py", "def f(): return {}['absent']")
    (trial,) = sweeps.run({"experiment": "f.py:f"}, "out").trial
    with pytest.raises(KeyError, match="absent") as raised:
        sweeps.replay("out", trial)
    assert f'{project.path}/f.py", line 1' in raised.value.__notes__[0]


def test_a_replay_stops_at_a_breakpoint(project):
    project.write("f.py", "import os\ndef f(x=6):\n if os.getenv('DEBUG'): breakpoint()\n return x")
    (trial,) = sweeps.run({"experiment": "f.py:f"}, "out").trial
    command, debugging = [sys.executable, "-m", "sweeps", "replay", "out", trial], {"DEBUG": "1"}
    typed = b"p x * 7\ncontinue\n"
    assert b"42" in subprocess.check_output(command, input=typed, env=os.environ | debugging)


@pytest.mark.extras
def test_gradients_do_not_pile_up_and_tensorboard_is_flushed(project):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    source = """
        import torch
        from torch.utils.tensorboard import SummaryWriter
        NET = torch.nn.Linear(3, 1)
        def job(x):
            writer = SummaryWriter("tb")
            for step in range(100):
                writer.add_scalar("loss", step, step)
            NET(torch.ones(3)).sum().backward()
            return NET.weight.grad.norm().item()
    """
    project.write("job.py", source)
    rows = sweeps.run({"experiment": "job.py:job", "grid": {"x": [1, 2]}}, "out", workers=1)
    assert rows.value.tolist() == pytest.approx([3**0.5] * 2)
    for trial in rows.trial:
        assert len(events.EventAccumulator(f"out/files/{trial}/tb").Reload().Scalars("loss")) == 100
