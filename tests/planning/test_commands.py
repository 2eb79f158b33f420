"""What a spec's `command` may be."""

import pytest

import sweeps
from sweeps import SpecError
from sweeps.api import prepare


@pytest.fixture(autouse=True)
def scripts(project):
    project.write("train.py", "")
    project.write("train.sh", "")


def argv(command, **spec):
    plan = prepare({"command": command, **spec}, None, None)[0]
    return plan.program.command.argv(
        plan.parameters.arguments(plan.parameters.resolved(plan.setting(0)))
    )


@pytest.mark.parametrize("text", ["a b", "", "$(x); 'y\" *", "{y}", "--flag", "é\n"])
def test_a_value_is_one_argument(text):
    words = argv("python train.py {x} --x={x} '{y} z' {{x}}", params={"x": text, "y": [1, None]})
    assert words[2:] == [text, f"--x={text}", "[1,null] z", "{x}"]


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (True, ["--x"]),
        (False, []),
        (None, []),
        (0, ["--x", "0"]),
        ("", ["--x", ""]),
        ("a b; {--y}", ["--x", "a b; {--y}"]),
        ([1, "b c", [2]], ["--x", "1", "b c", "[2]"]),
        ([], ["--x"]),
    ],
)
@pytest.mark.parametrize("flag", ["{--x}", "{--*}"])
def test_what_a_flag_stands_for(flag, value, words):
    assert argv(f"echo {flag} end", params={"x": value}) == ["echo", *words, "end"]


def test_the_star_is_every_parameter_that_is_not_named():
    params = {"z": 1, "a": 2, "b": 3, "net.depth": 4}
    words = argv("echo {a} {--b} {--unset} {--*} {{--b}}", params=params)
    assert " ".join(words) == "echo 2 --b 3 --net.depth 4 --z 1 {--b}"


def test_flags_in_a_list_of_words(project):
    project.write("job.yaml", "command: [echo, {--x}, {--*}]")
    assert prepare("job.yaml", None, None)[0].program.command.words == ("echo", "{--x}", "{--*}")


def test_a_list_of_words_as_yaml_reads_it(project):
    project.write("job.yaml", "command: [python, train.py, {x}, 1e-3, true]\nparams: {x: 2}")
    assert prepare("job.yaml", None, None)[0].program.command.words[2:] == ("{x}", "0.001", "true")


def test_nested_values_and_dotted_placeholders_meet():
    assert argv("echo {net.hidden}", params={"net": {"hidden": 8}}) == ["echo", "8"]
    both = {"params": {"net": {"depth": 2}}, "grid": {"net.hidden": [8]}}
    assert argv("echo {net}", **both) == ["echo", '{"depth":2,"hidden":8}']
    assert argv("echo {net.hidden} {net.depth}", **both) == ["echo", "8", "2"]


@pytest.mark.parametrize(
    ("command", "params", "message"),
    [
        ("python trian.py", {}, "no file .*trian.py; did you mean 'train.py'"),
        ("./train.sh", {}, r"chmod \+x"),
        ("train.sh", {}, r"cannot find a program 'train.sh'.*\./train.sh"),
        ("python train.py | tee log", {}, "no shell runs it"),
        ("python train.py 2>&1", {}, "no shell runs it"),
        ("RATE={x} python train.py", {"x": 1}, "env_vars"),
        ("python 'train.py", {}, "no closing quotation"),
        ("python train.py {rate}", {}, "placeholder {rate} needs a value"),
        ("python train.py {rate}", {"rat": 1}, "no placeholder {rat}; did you mean 'rate'"),
        ("bash -ec 'echo {x}'", {"x": "a; b"}, "the shell would take x"),
        ("echo {x}", {"x": "a\0"}, "NUL"),
        ("echo {--x}", {"x": ["a\0"]}, "NUL"),
        ("echo {--rate}", {"rat": 1}, "did you mean 'rate'"),
        ("echo a{--x}", {"x": 1}, "a word of its own"),
        ("sh -c 'echo {--*}'", {"x": 1}, r'"\$@"'),
        ("sh -c {--x}", {"x": 1}, "for code"),
        ("{--x} echo", {"x": 1}, "start with a program"),
    ],
)
def test_mistakes_are_named_before_any_work(project, command, params, message):
    with pytest.raises(SpecError, match=message):
        sweeps.run({"command": command, "params": params}, "out")
    assert not (project.path / "out").exists()
