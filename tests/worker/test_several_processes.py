"""`sweeps.log`, seeds and checkpoints in a trial that has several processes or ranks."""

import json
import os

import pytest

import sweeps

SEARCH = {"space": {"x": [1, 2]}, "minimize": "loss", "max_steps": 3, "total_steps": 6}


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_every_process_logs_into_one_sequence_of_steps(project, method):
    source = """
        import multiprocessing, sweeps

        def work(name):
            for at in range(200):
                sweeps.log({name: at})

        def train(method):
            sweeps.log({"before": 1})
            context = multiprocessing.get_context(method)
            children = [context.Process(target=work, args=(name,)) for name in "ab"]
            for child in children:
                child.start()
            work("c")
            for child in children:
                child.join()
    """
    project.write("f.py", source)
    row = sweeps.run({"experiment": "f.py:train", "params": {"method": method}}, "out").iloc[0]
    assert (row.status, row.before, row.a, row.b, row.c) == ("ok", 1, 199, 199, 199)
    logged = sweeps.load("out", "progress")
    assert logged.step.tolist() == [*range(1, 602)]
    assert all(logged[name].dropna().tolist() == [*range(200)] for name in "abc")


def test_a_pool_that_outlives_a_trial_logs_for_the_one_that_is_running(project):
    source = """
        import functools, multiprocessing, sweeps
        pool = functools.cache(lambda: multiprocessing.get_context("fork").Pool(1))
        def train(x): pool().apply(sweeps.log, [{"y": x}])
    """
    project.write("f.py", source)
    spec = {"experiment": "f.py:train", "grid": {"x": [1, 2, 3]}, "reuse": True}
    rows = sweeps.run(spec, "out", workers=1)
    assert rows.y.tolist() == rows.x.tolist() and {*sweeps.load("out", "progress").step} == {1}


def test_a_pools_worker_can_pause_the_trial(project):
    source = """
        import multiprocessing, sweeps
        def work(x):
            for epoch in range(sweeps.restore() or 0, 3):
                sweeps.log({"loss": x, "epoch": epoch}, checkpoint=epoch + 1)
        def train(x):
            with multiprocessing.get_context("fork").Pool(1) as pool:
                pool.apply(work, [x])
    """
    project.write("f.py", source)
    rows = sweeps.run({"experiment": "f.py:train", "search": SEARCH, "timeout": 60}, "out")
    assert {*rows.status} <= {"ok", "stopped"} and sweeps.best("out").epoch_mean.tolist() == [2]
    assert sweeps.load("out", "progress").eval("step == epoch + 1").all()


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_children_draw_by_the_trials_seed_and_each_its_own(project, method):
    source = """
        import multiprocessing, random, sweeps
        def work(name): sweeps.log({name: random.random()})
        def train(x, method):
            for name in "ab":
                child = multiprocessing.get_context(method).Process(target=work, args=name)
                child.start()
                child.join()
    """
    project.write("f.py", source)
    spec = {"experiment": "f.py:train", "params": {"method": method}, "grid": {"x": [1, 2]}}
    rows = sweeps.run(spec | {"repeats": 2}, "out")
    assert rows.groupby("seed")[["a", "b"]].nunique().eq(1).all(axis=None)
    assert len({*rows.a, *rows.b}) == 4


def test_a_trial_does_not_take_its_workers_place_in_a_slurm_job_for_its_own(project, monkeypatch):
    for name in ("SLURM_NTASKS", "SLURM_PROCID", "PMI_SIZE", "SLURM_JOB_ID"):
        monkeypatch.setenv(name, "3")

    def look():
        return json.dumps([name for name in os.environ if name.startswith(("SLURM", "PMI"))])

    assert json.loads(sweeps.run({"experiment": look}, "out").value[0]) == ["SLURM_JOB_ID"]


RANKS = """
    import sys, torch, torch.distributed as dist, sweeps

    def work(rank, x, who, address):
        place = {"rank": rank, "world_size": 2} if address else {}
        dist.init_process_group("gloo", *address, **place)
        began = sweeps.restore() or 0
        for epoch in range(began, 3):
            draws = [torch.zeros(1), torch.zeros(1)]
            dist.all_gather(draws, torch.rand(1))
            if who == "all" or dist.get_rank() == 0:
                metrics = {"loss": x + dist.get_rank(), "a": draws[0], "b": draws[1]}
                sweeps.log(metrics | {"began": began}, checkpoint=epoch + 1)
        dist.destroy_process_group()

    def train(x, who):
        import tempfile
        with tempfile.TemporaryDirectory() as folder:
            torch.multiprocessing.spawn(work, (x, who, [f"file://{folder}/meet"]), 2)

    if __name__ == "__main__":
        work(None, float(sys.argv[1]), sys.argv[2], [])
"""
TORCHRUN = "torchrun --nproc_per_node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"


@pytest.mark.extras
@pytest.mark.parametrize(
    ("program", "who"),
    [
        ({"command": f"{TORCHRUN} --local-addr 127.0.0.1 f.py {{x}} {{who}}"}, "all"),
        ({"command": f"{TORCHRUN} --local-addr 127.0.0.1 f.py {{x}} {{who}}"}, "first"),
        ({"experiment": "f.py:train"}, "all"),
    ],
)
def test_ranks_draw_after_a_pause_as_in_an_unbroken_run(project, program, who):
    project.write("f.py", RANKS)
    spec = program | {"params": {"who": who}, "search": SEARCH | {"confirm": 0, "total_steps": 4}}
    spec["runtime_env"] = {"env_vars": {"GLOO_SOCKET_IFNAME": "lo"}}
    rows = sweeps.run(spec, "out")
    whole = rows[rows.status == "ok"].iloc[0]
    assert whole.loss == whole.x and whole.a != whole.b
    assert bool(whole.began) == (
        who == "all"
    )  # without the other rank's generator, it starts again
    unbroken = sweeps.replay("out", whole.trial).metrics
    assert (unbroken["a"], unbroken["b"], unbroken["began"]) == (whole.a, whole.b, 0)
    logged = sweeps.load("out", "progress")
    assert logged.step[logged.trial == whole.trial].tolist() == [1, 2, 3]
