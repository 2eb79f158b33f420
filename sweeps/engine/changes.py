"""Keeps results of different code or data apart: what has changed since the stored trials ran."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from sweeps.code.program import Program, released_revision
from sweeps.code.syntax import is_code
from sweeps.engine import marks
from sweeps.engine.watch import Watch
from sweeps.planning.plan import Plan
from sweeps.planning.spelling import MORE
from sweeps.protocol import Options
from sweeps.storage.manifest import Manifest
from sweeps.values import digest


class Changes(NamedTuple):
    """A plan beside a manifest."""

    found: list[str]  # each as a message names it
    comparable: bool  # whether the stored trials' ids still name the same settings
    revision: str  # for new trials' rows
    record: dict[str, Any]  # for the manifest's `code`


def compare(plan: Plan, watch: Watch, manifest: Manifest) -> Changes:
    program, stored = plan.program, manifest.code
    record = {
        **_code_record(program, plan.options),
        "objects": stored.get("objects", {}) | plan.parameters.attachments.marks,
    }
    if not manifest.experiment:
        return Changes([], True, plan.revision, record)
    if manifest.experiment != program.name:
        found = [f"the experiment ({manifest.experiment} is now {program.name})"]
        return Changes(found, False, plan.revision, record)

    if "digest" in stored:
        code = list(_code_changes(program, plan.options, manifest, watch.places.root))
    else:
        code = list(_changes_since_format_1(plan, manifest))
    assigned = _unequal(stored.get("assigned", {}), record["assigned"])
    code += [f"the value that is set for {name}" for name in assigned]
    defaults = _changed_defaults(plan, manifest)
    found = [*code, *watch.changed, *(f"the variable {name}" for name in watch.variables.changed)]
    found += [f"the default of {name}" for name in defaults]

    revision = manifest.revision
    if code or any(map(is_code, watch.changed_files)):
        revision = plan.revision
        if plan.options.revision is None and not code:  # but a module that trials import later
            revision = digest(
                f"{revision}{sorted(watch.files.marks[path] for path in watch.changed_files)}"
            )
    return Changes(found, not defaults, revision, record)


def revision_now(program: Program, options: Options, manifest: Manifest) -> str:
    """The manifest's revision if the program's code is still that; else another."""
    if options.revision is not None:
        return str(options.revision)
    root = manifest.spec_folder
    if "digest" not in manifest.code:
        return released_revision(manifest.spec["experiment"], Path(root))
    changed = any(_code_changes(program, options, manifest, root))
    for name, mark in manifest.watched.items():
        if mark and is_code(name) and name not in manifest.code.get("named", ()):
            path = str(Path(root, name))
            changed |= not marks.is_same(path, mark, marks.file_mark(path, mark))
    return "" if changed else manifest.revision


def _code_record(program: Program, options: Options) -> dict[str, Any]:
    marks = program.sources.marks()
    return {
        "entry": program.entry,
        "declared": options.revision,
        "digest": program.digest(),
        "fingerprint": program.fingerprint,
        "modules": {name: marks[path] for name, path in program.sources.modules.items()},
        "assigned": dict(program.assignments.marks),
    }


def _code_changes(
    program: Program, options: Options, manifest: Manifest, root: str
) -> Iterator[str]:
    was, now = manifest.code, _code_record(program, options)
    if was["declared"] != now["declared"]:
        yield _new_revision(program.name, manifest.revision, program.revision(options))
    elif options.revision is not None:
        if was["entry"] != now["entry"] and was["digest"] != now["digest"]:
            yield f"the experiment ({was['entry']} is now {now['entry']})"
    elif program.command:  # the watch has its scripts
        if was["fingerprint"] != now["fingerprint"]:
            yield "the command, or its patterns, logs or cwd"
    elif was["digest"] != now["digest"]:
        both = was["modules"].keys() & now["modules"].keys()
        edited = sorted(name for name in both if was["modules"][name] != now["modules"][name])
        files = [program.sources.modules[name].removeprefix(f"{root}/") for name in edited]
        yield f"the code of {program.name}" + (f" ({', '.join(files)})" if files else "")


def _changes_since_format_1(plan: Plan, manifest: Manifest) -> Iterator[str]:
    program, named = plan.program, (manifest.spec.get("experiment"), plan.spec.experiment)
    now = plan.revision
    if plan.options.revision is None and not program.command:
        now = released_revision(plan.spec.experiment, plan.origin.base(plan.spec.experiment))
    if now != manifest.revision:
        yield _new_revision(program.name, manifest.revision, plan.revision)
    elif plan.options.revision is not None and all(":" in str(name) for name in named):
        old, new = (os.path.normpath(str(name)).replace(".py:", ":") for name in named)
        if isinstance(named[1], str) and old.replace("/", ".") != new.replace("/", "."):
            yield f"the experiment ({named[0]} is now {named[1]})"


def _new_revision(name: str, was: str, now: str) -> str:
    return f"the code of {name} (revision {was} is now {now})"


def _changed_defaults(plan: Plan, manifest: Manifest) -> list[str]:
    now = plan.parameters.default_identities
    if "digest" not in manifest.code:  # format 1 left out the types within a value
        now = {name: text.partition(MORE)[0] for name, text in now.items()}
    return [name for name, was in manifest.defaults.items() if now.get(name, was) != was]


def _unequal(was: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    return sorted(name for name in was.keys() | now.keys() if was.get(name) != now.get(name))
