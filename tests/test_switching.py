"""The one example of docs/switching.md that `test_docs` cannot run, since it needs Hydra."""

import pytest

import sweeps
from test_docs import ROOT, blocks


@pytest.mark.extras
def test_the_hydra_example(project):
    pytest.importorskip("hydra")
    for _, title, text in blocks(ROOT / "docs/switching.md"):
        if title:
            project.write(title, text)
    trials = sweeps.run("from-hydra.yaml")
    assert sorted(trials["loss"]) == pytest.approx([0.0625, 0.0725, 0.125, 0.135])
