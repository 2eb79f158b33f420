import os
import subprocess
import sys
import textwrap

import pytest


class Project:
    """A user's folder, and the command line run in it."""

    def __init__(self, path):
        self.path = path

    def write(self, name, text):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(textwrap.dedent(text))

    def start(self, *arguments, prefix=(), **environment):
        return subprocess.Popen(
            [*prefix, sys.executable, "-m", "sweeps", *map(str, arguments)],
            cwd=self.path,
            env=os.environ | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def sweeps(self, *arguments, code=0, **options):
        """Returns all that the command printed."""
        process = self.start(*arguments, **options)
        try:
            output = process.communicate(timeout=240)[0]
        finally:
            process.kill()
        assert process.returncode == code, output
        return output


@pytest.fixture(scope="session", autouse=True)
def own_state(tmp_path_factory):
    """The record of trusted folders is the tests' own, not the user's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path)
