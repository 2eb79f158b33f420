"""`reuse` keeps one process for many trials, and the run says when that would pay."""

import random

import pytest

import sweeps

pytestmark = pytest.mark.usefixtures("project")

COUNTING = """
    import random, sweeps
    CALLS = []
    {decorator}
    def f(x, keep=0):
        CALLS.append(x)
        print("trial", x)
        assert x != {failing}
        return {{"calls": len(CALLS), "drawn": random.random()}}
"""


def run(project, decorator="", failing=None, **spec):
    project.write("f.py", COUNTING.format(decorator=decorator, failing=failing))
    spec |= {"experiment": "f.py:f", "grid": {"x": range(5)}}
    return sweeps.run(spec, "out", workers=1)


def test_nothing_is_undone_but_trials_are_seeded_and_their_output_is_their_own(project):
    rows = run(project, reuse=True).merge(sweeps.load("out", "printed"))
    assert sorted(rows.calls) == [1, 2, 3, 4, 5]
    assert set(rows.drawn) == {random.Random(int(rows.seed[0])).random()}
    assert rows.text.tolist() == [f"trial {x}\n" for x in rows.x]


@pytest.mark.parametrize(("spec", "most"), [({}, 5), ({"reuse": False}, 1)])
def test_a_function_may_declare_it_and_a_spec_overrides_that(project, spec, most):
    assert run(project, "@sweeps.experiment(reuse=True)", **spec).calls.max() == most


def test_a_failure_ends_the_process(project):
    rows = run(project, failing=0, reuse=True)  # the grid's first
    assert sorted(rows.calls.dropna()) == [1, 2, 3, 4]


def test_files_are_each_trials_own_unless_the_process_holds_them_open(project):
    source = """
        LOG = open("log.txt", "w")
        def f(x):
            LOG.write(str(x))
            with open("own.txt", "a") as own:
                own.write(str(x))
            return x
    """
    project.write("f.py", source)
    spec = {"experiment": "f.py:f", "grid": {"x": range(4)}, "reuse": True}
    rows = sweeps.run(spec, "out", workers=1)
    files = [sweeps.stored("out", trial).files for trial in rows.trial]
    assert [each["own.txt"] for each in files] == [b"0", b"1", b"2", b"3"]
    assert sorted(len(each["log.txt"]) for each in files) == [1, 2, 3, 4]


def test_a_command_cannot_be_reused():
    with pytest.raises(sweeps.SpecError, match="reuse: each trial of a command"):
        sweeps.run({"command": "true", "reuse": True})


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("def f():\n import slow\n return 1", "goes into importing"),
        (
            "import slow\nLOG = open('log', 'a')\ndef f(): return 1",
            "since importing leaves log open",
        ),
    ],
    ids=["late import", "new interpreter"],
)
def test_the_run_says_once_where_the_time_goes(project, capsys, source, said):
    project.write("slow.py", "import time; time.sleep(0.6)")
    project.write("f.py", source)
    sweeps.run({"experiment": "f.py:f", "repeats": 6}, workers=1)
    notes = capsys.readouterr().err
    assert said in notes and notes.count("`reuse: true`") == 1
