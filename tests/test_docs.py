"""Follows the README and each docs page in an empty folder, as a reader would."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

# A page is one program, so that its commands share their imports and their Ray.
PRELUDE = """
def _type(line):
    import shlex, subprocess
    from sweeps.cli import app

    program, *words = shlex.split(line, comments=True)
    if program == "sweeps" and not {">", "|", "&&"} & set(words):
        assert not app(words, standalone_mode=False), line
    else:
        subprocess.run(line, shell=True, check=True)
"""


def blocks(page):
    return re.findall(
        r'^```(\w*)(?: title="(.*?)")?\n(.*?)^```', page.read_text("utf-8"), re.M | re.S
    )


def is_run(kind, title, _):
    return kind in ("console", "python") and not title


@pytest.mark.parametrize(
    "page", [p for p in PAGES if any(is_run(*b) for b in blocks(p))], ids=lambda page: page.stem
)
def test_examples_run(page, project):
    script = [PRELUDE]
    for kind, title, text in blocks(page):
        if title:
            project.write(title, text)
        elif kind == "python":
            script.append(text)
        elif kind == "console":
            commands = re.findall(r"^\$ (.*)", text.replace("\\\n", " "), re.M)
            script += [f"_type({line!r})" for line in commands]
    project.write("page.py", "\n".join(script))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run([sys.executable, "page.py"], env=os.environ | {"PATH": path}, check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_cluster_files_pass_rays_schema(monkeypatch):
    from ray.autoscaler._private.util import prepare_config, validate_config

    monkeypatch.chdir(ROOT)
    lab = YAML(typ="safe").load(ROOT / "cluster.yaml")
    (cloud,) = [
        text for _, title, text in blocks(ROOT / "docs/cluster.md") if title == "cloud.yaml"
    ]
    for config in (lab, lab | YAML(typ="safe").load(cloud)):
        prepared = prepare_config(config)
        validate_config(prepared)
        assert "nightly" not in str(prepared["worker_setup_commands"])
        assert "rnn-sweeps/install.sh" in str(prepared["worker_setup_commands"])
