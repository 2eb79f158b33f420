"""Secrets are masked in what is shown and kept from mirrors, and nothing stored is altered."""

import os
from pathlib import Path

import pytest

import sweeps
from folders import contents
from sweeps.masking import Secrets

pytestmark = pytest.mark.usefixtures("project")


@pytest.mark.parametrize(
    ("name", "value", "shown"),
    [
        ("HF_TOKEN", "made-up-1", "$HF_TOKEN"),
        ("apiKey", "made-up-1", "$apiKey"),
        ("PGPASSWORD", "made-up-1", "$PGPASSWORD"),
        ("DATABASE_URL", "pg://user:made%21up@db/x", "pg://user:$DATABASE_URL@db/x"),
        ("DATABASE_URL", "pg://user:12345678@db/x", "pg://user:$DATABASE_URL@db/x"),
        ("TOKENIZER", "bert-base-uncased", None),
        ("KEYBOARD", "made-up-1", None),
        ("MAX_TOKEN", "100000", None),
        ("TOKEN_FILE", "/etc/token", None),
    ],
)
def test_which_inherited_values_are_secrets(name, value, shown):
    assert Secrets(inherited={name: value}).mask(value) == (shown or value)


def test_what_a_trial_made_is_stored_as_it_was(project, monkeypatch):
    source = """
        import sweeps
        def job():
            open("predictions.csv", "w").write("100000,0.1000004")
            print(100000, "bert-base-uncased")
            return sweeps.Result({"model": "bert-base-uncased"}, {"t": {"id": ["100000"]}})
    """
    project.write("job.py", source)
    monkeypatch.setenv("TOKENIZER", "bert-base-uncased")
    spec = {"experiment": "job.py:job", "runtime_env": {"env_vars": {"MAX_ROWS": "100000"}}}
    row = sweeps.run(spec, "out", mirror="mirror").iloc[0]
    assert row.model == "bert-base-uncased" and sweeps.load("out", "t").id.item() == "100000"
    assert sweeps.load("out", "printed").text.item() == "100000 bert-base-uncased\n"
    assert sweeps.stored("mirror", row.trial).files == {"predictions.csv": b"100000,0.1000004"}


@pytest.mark.parametrize("reuse", [False, True])
def test_no_secret_is_in_what_is_printed_raised_or_shown(project, monkeypatch, capsys, reuse):
    source = """
        import os, subprocess, dotenv, sweeps
        from urllib.parse import quote, urlencode
        def f(how):
            url, word, key = (os.environ[name] for name in ("ADDRESS", "WORD", "OTHER"))
            own = dotenv.dotenv_values()["SERVICE_KEY"]
            text = f"{url} {word} {urlencode({'k': key})} {quote(key)} {key!r} {own}"
            print(text), sweeps.log({"text": text})
            if how == "raise":
                subprocess.run(["false", url, word, text], check=True)
            if how == "crash":
                os.abort()
            return {"nested": [text]}
    """
    project.write("f.py", source)
    project.write(".env", "# keys\nexport SERVICE_KEY='madeup4'\n")
    spec = {"experiment": "f.py:f", "grid": {"how": ["raise", "crash", "return"]}, "reuse": reuse}
    spec["runtime_env"] = {"env_vars": {"WORD": "madeup2", "OTHER": "madeup 3/a+b\\"}}
    with monkeypatch.context() as patch:
        patch.setenv("ADDRESS", "pg://u:madeup-1@db/x")
        rows = sweeps.run(spec, "out").set_index("how")
    assert "madeup2" in rows.nested["return"] and "$WORD" in rows.error["raise"]

    Path(".env").unlink()  # whoever shows the folder need not know its secrets
    sweeps.show("out", trials=True), print(sweeps.describe("out", rows.trial["return"]))
    shown = [*capsys.readouterr(), sweeps.report("out")[0].read_text(), *rows.error.dropna()]
    shown += [*sweeps.load("out", "printed").text, Path("out/sweep.json").read_text()]
    assert "madeup" not in "".join(shown) and "$SERVICE_KEY" in shown[0]


def test_files_and_checkpoints_with_a_secret_stay_on_this_disk(project, monkeypatch, capsys):
    source = """
        import os, sweeps
        def job(x):
            token = os.environ["HF_TOKEN"]
            open("config.bin", "wb").write(b"\\xff" * 2**20 + token.encode())
            open("plain.txt", "w").write("offline")
            for step in range((sweeps.restore() or [0])[0] + 1, 10):
                sweeps.log({"loss": x}, checkpoint=[step, token])
    """
    project.write("job.py", source)
    search = {"space": {"x": {"low": 0.0, "high": 1.0}}, "minimize": "loss", "max_steps": 9}
    spec = {"experiment": "job.py:job", "search": search | {"total_steps": 30}}
    spec["runtime_env"] = {"env_vars": {"WANDB_MODE": "offline"}}
    with monkeypatch.context() as patch:
        patch.setenv("HF_TOKEN", "made-up-token")
        rows = sweeps.run(spec, "out", mirror="mirror")
    said = capsys.readouterr().err
    assert said.count("config.bin holds $HF_TOKEN") == said.count("checkpoint holds $HF_TOKEN") == 1
    assert sweeps.stored("out", rows.trial[0]).files["config.bin"].endswith(b"made-up-token")
    assert os.listdir("out/.checkpoints")  # noqa: PTH208

    sweeps.run(spec, "out", mirror="later")  # which no longer knows the token
    for mirror in ("mirror", "later"):
        assert not any(b"made-up-token" in content for content in contents(mirror).values())
        assert list(sweeps.stored(mirror, rows.trial[0]).files) == ["plain.txt"]
