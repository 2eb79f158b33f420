"""What `submit` sends, checked without a cluster."""

import os
import zlib

import pytest

import sweeps
from sweeps import api
from sweeps.cluster import submission
from sweeps.cluster.submission import Submission
from sweeps.engine.runner import Choices


@pytest.fixture
def submitted(project):
    project.write("code/job.sh", "#!/bin/sh\ncat ../table.txt")
    (project.path / "code/job.sh").chmod(0o755)
    (project.path / "table.txt").write_bytes(os.urandom(10**5))
    project.write("code/spec.yaml", "command: ./job.sh\ninclude: [../table.txt]")
    plan = api.prepare("code/spec.yaml", None, {}, to_cluster=True)[0]
    return Submission(plan.spec, plan.origin, plan.program, plan.snapshot, Choices(), {})


def test_too_much_to_ship_is_refused_by_name(submitted, monkeypatch):
    monkeypatch.setattr(submission, "MAX_BYTES", 10**4)
    with pytest.raises(sweeps.SpecError, match="largest files are ../table.txt"):
        submitted.encode()


def test_a_submission_names_no_module_that_pythons_differ_in(submitted):
    assert b"pathlib" not in zlib.decompress(submitted.encode())
    received = Submission.decode(submitted.encode())
    assert (received.spec, received.origin) == (submitted.spec, submitted.origin)
    assert received.snapshot == submitted.snapshot
