"""What `submit` sends, checked without a cluster."""

import stat
import zipfile
import zlib

import pytest

import sweeps
from sweeps import api
from sweeps.cluster.submission import Submission
from sweeps.compute import bundle
from sweeps.engine.runner import Choices


@pytest.fixture
def plan(project):
    project.write("code/job.sh", "#!/bin/sh\ncat ../table.txt")
    (project.path / "code/job.sh").chmod(0o755)
    project.write("table.txt", "1 2 3")
    project.write("code/spec.yaml", "command: ./job.sh\ninclude: [../table.txt]")
    return api.prepare("code/spec.yaml", None, {})[0]


def test_files_keep_their_places_and_their_run_bits(plan, tmp_path):
    archive = zipfile.ZipFile(bundle.bundle_of(plan).write_zip(str(tmp_path)))
    runs = {e.filename: bool(e.external_attr >> 16 & stat.S_IXUSR) for e in archive.infolist()}
    assert runs["code/job.sh"] and not runs["table.txt"]


def test_too_much_to_ship_is_refused_by_name(plan, project):
    with (project.path / "table.txt").open("wb") as file:
        file.truncate(2 * bundle.MAX_BYTES)
    with pytest.raises(sweeps.SpecError, match="200 MB is over .*table.txt"):
        bundle.bundle_of(plan)


def test_a_submission_names_no_module_that_pythons_differ_in(plan, project):
    sent = Submission(plan.spec, plan.origin, plan.program, project.path, Choices(), {})
    assert b"pathlib" not in zlib.decompress(sent.encode())
    received = Submission.decode(sent.encode())
    assert (received.spec, received.origin, received.root) == (sent.spec, sent.origin, sent.root)
