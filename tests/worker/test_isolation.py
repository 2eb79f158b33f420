"""A trial's result is what it would be in a fresh process, whatever ran before it."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sweeps

# Each part reports what it finds, and then spoils it.
LEAKY = """
    import argparse, collections, functools, logging, math, os, random, signal, sys, warnings
    from dataclasses import dataclass, field
    import numpy as np

    DEFAULTS, COUNT, ARRAY = {"momentum": 0, "nested": [[]]}, 0, np.arange(4.0)
    RNG, OPTIONS = np.random.default_rng(0), argparse.Namespace(rate=1)
    QUEUE, SEEN = collections.deque([1]), {1}

    @dataclass
    class Model:
        layers: list = field(default_factory=list)
        _made = 0
        @functools.cached_property
        def table(self):
            return os.urandom(4).hex()

    MODEL = Model()

    def counter():
        n = 0
        def count():
            nonlocal n
            n += 1
            return n
        return count

    NEXT = counter()

    @functools.cache
    def data():
        return os.urandom(4).hex()

    def leaky(x, history=[]):
        global COUNT
        import late, cached
        found = [
            DEFAULTS, COUNT, ARRAY.tolist(), RNG.random(), vars(OPTIONS), list(QUEUE), list(SEEN),
            MODEL.layers, Model._made, NEXT(), history, late.CALLS, late.ARGUMENTS, sys.argv[1:],
            os.environ.get("LEAK"), "leak" in sys.path, np.geterr(), math.tau,
            sys.getrecursionlimit(),
            len(logging.root.handlers), os.path.exists("made"), open("base.txt").read(),
            warnings.filters[0][2] is FutureWarning, hasattr(leaky, "mark"),
        ]
        found = __import__("json").dumps(found)
        DEFAULTS["momentum"], COUNT, OPTIONS.rate, leaky.mark = x, x, x, x
        DEFAULTS["nested"][0].append(x), QUEUE.pop(), SEEN.add(x + 1), MODEL.layers.append(x)
        history.append(x), late.CALLS.append(x), np.random.shuffle(ARRAY), np.seterr(all="raise")
        Model._made += 1
        math.tau = os.environ["LEAK"] = str(x)
        sys.path.append("leak"), sys.argv.append("leak"), sys.setrecursionlimit(5000)
        logging.basicConfig(filename="train.log"), logging.warning(x)
        warnings.simplefilter("error", FutureWarning)
        open("base.txt", "w").write("spoilt"), os.mkdir("made"), os.chdir("made")
        return {"found": found, "caches": data() + MODEL.table + cached.data()}
"""


def test_nothing_carries_over_but_caches(project):
    project.write("leaky.py", LEAKY)
    project.write("late.py", "import sys\nCALLS, ARGUMENTS = [], sys.argv[1:]")
    project.write(
        "cached.py", "import functools, os\ndata = functools.cache(lambda: os.urandom(4).hex())"
    )
    project.write("base.txt", "7")
    rows = sweeps.run(
        {"experiment": "leaky.py:leaky", "grid": {"x": range(1, 6)}}, "out", workers=1
    )
    assert rows.caches.nunique() == 1 and (project.path / "base.txt").read_text() == "7"
    for row in rows.itertuples():
        assert Path("out/files", row.trial, "train.log").read_text() == f"WARNING:root:{row.x}\n"
    replayed = [sweeps.replay("out", trial).metrics["found"] for trial in rows.trial[:2]]
    assert replayed[0] == replayed[1] and "LEAK" not in os.environ and Path.cwd() == project.path

    fresh = [sys.executable, "-c", "import leaky; print(leaky.leaky(1)['found'])"]
    assert set(map(str, map(json.loads, rows.found))) == {
        str(json.loads(subprocess.check_output(fresh)))
    }


@pytest.mark.parametrize(
    ("state", "use"),
    [
        ("itertools.count()", "next(STATE)"),
        ("(n for n in range(9))", "next(STATE)"),
        ("np.zeros(2**22)", "np.add(STATE, 1, out=STATE)[-1] - 1"),
        ("0", "threading.Timer(99, print).start() or threading.active_count() - 2"),
        ("0", "len(psutil.Process().children()) * bool(subprocess.Popen(['sleep', '99']))"),
        ("threading.Timer(99, print); STATE.start(); C = itertools.count()", "next(C)"),
    ],
    ids=["iterator", "generator", "large array", "thread", "process", "no fork"],
)
def test_what_cannot_be_undone_costs_the_process(project, state, use):
    imports = "import itertools, subprocess, threading, psutil, numpy as np"
    project.write("f.py", f"{imports}\nSTATE = {state}\ndef f(): return {use}")
    assert sweeps.run({"experiment": "f.py:f", "repeats": 3}, workers=1).value.tolist() == [0] * 3


def test_memory_that_a_library_holds_on_to_does_not_pile_up(project):
    source = """
        import ctypes, time, psutil
        def f():
            libc = ctypes.CDLL(None)
            libc.malloc.restype = ctypes.c_void_p
            ctypes.memset(libc.malloc(10**8), 1, 10**8)
            time.sleep(0.06)
            return psutil.Process().memory_info().rss
    """
    project.write("f.py", source)
    sizes = sweeps.run({"experiment": "f.py:f", "repeats": 10}, workers=1).value
    assert sizes.max() - sizes.min() < 4.5e8


def test_data_is_each_trials_own_and_its_bytes_are_shared(project):
    def spoil(frame: sweeps.Data, items: sweeps.Data, file: sweeps.Data, array):
        found = frame.content.a.sum() + len(items.content) + array.sum()
        frame.content.loc[0, "a"], array[:] = 99, 99
        items.content.append(0)
        maps = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
        spans = [[int(end, 16) for end in m[0].split("-")] for m in maps if "sweeps-" in m[-1]]
        mapped = any(start <= id(file.content) < end for start, end in spans)
        return {"found": found, "shared": mapped, "whole": file.content == b"ab" * 10**5}

    if sys.platform != "linux":
        pytest.skip("reads /proc")
    project.write("file.txt", "ab" * 10**5)
    params = {"frame": pd.DataFrame({"a": [1, 2]}), "items": [0], "array": np.ones(10**5)}
    spec = {"experiment": spoil, "params": params | {"file": "file.txt"}, "repeats": 3}
    rows = sweeps.run(spec, workers=1)
    assert rows[["found", "shared", "whole"]].to_numpy().tolist() == [[100_004, True, True]] * 3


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


def test_an_installed_package_of_the_users_is_put_back_too(project, monkeypatch):
    project.write("site-packages/mine/__init__.py", "CALLS = []")
    source = """
        from mine import CALLS
        def f():
            CALLS.append(1)
            return len(CALLS)
    """
    project.write("site-packages/mine/train.py", source)
    monkeypatch.syspath_prepend(project.path / "site-packages")
    spec = {"experiment": "mine.train:f", "repeats": 3}
    assert sweeps.run(spec, workers=1).value.tolist() == [1] * 3


def test_a_progress_bar_does_not_cost_the_caches(project):
    source = """
        import functools, os, tqdm
        data = functools.cache(lambda: os.urandom(4).hex())
        def f():
            list(tqdm.trange(3))
            return data()
    """
    project.write("f.py", source)
    assert sweeps.run({"experiment": "f.py:f", "repeats": 3}, workers=1).value.nunique() == 1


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
