"""The environment variables that trials depend on, each by a salted, slow digest of its value.

These are the spec's `env_vars`, and those of the shell that the user's own code reads.
"""

import hashlib
import os
import re
from collections.abc import Iterable
from functools import lru_cache

from sweeps.code.importing import expanded
from sweeps.code.syntax import SHELL_SUFFIXES
from sweeps.masking import is_secret
from sweeps.planning.plan import Plan
from sweeps.storage.manifest import Manifest

HASH_ROUNDS = 20_000  # a variable may be a password, so its digest must be slow to guess from
UNSET = "unset"
# What a scheduler, a shell or the worker sets anew for every run.
PASSING = re.compile(
    r"(SLURM|PBS|LSB|LSF|SGE|OAR|OMPI|PMIX?|KUBERNETES|RAY|SWEEPS|SSH|XDG)_.*|.*_VISIBLE_DEVICES"
    r"|JOB_ID|HOSTNAME|TMPDIR|PATH|PWD|OLDPWD|SHLVL|TERM|COLUMNS|LINES|_"
)
_IN_A_SCRIPT = re.compile(r"\$\{?([A-Za-z_]\w*)")


class Variables:
    """`changed` names those that differ from the manifest's."""

    def __init__(self, plan: Plan, manifest: Manifest) -> None:
        self.salt: str = manifest.code.get("salt") or os.urandom(8).hex()
        given = plan.spec.variables
        # Search paths count as they are written, since `${PATH}` differs between any two shells.
        values = expanded(given, os.environ) | {
            k: v for k, v in given.items() if k.endswith("PATH")
        }
        self.declared = {name: _digest(value, self.salt) for name, value in values.items()}
        self.inherited: dict[str, str] = {}
        earlier = manifest.code.get("inherited", {})
        self.add(earlier)
        if plan.program.command:
            self.add(_IN_A_SCRIPT.findall(" ".join(plan.program.command.words)))
        for path, source in plan.program.sources.files.items():
            self.add_script(path, source)

        was = earlier | manifest.code.get("variables", self.declared)
        now = {name: self._mark(name) for name in was} | self.declared
        self.changed = sorted(name for name, mark in now.items() if mark != was.get(name, UNSET))

    def add(self, names: Iterable[str]) -> None:
        """The user's code has read these."""
        for name in names:
            passes = PASSING.fullmatch(name) or is_secret(name, os.environ.get(name, ""))
            if not (passes or name in self.declared or name in self.inherited):
                self.inherited[name] = self._mark(name)

    def add_script(self, path: str, source: bytes | memoryview) -> None:
        """What a shell reads cannot be seen, so all that its script mentions counts."""
        if path.endswith(SHELL_SUFFIXES):
            self.add(_IN_A_SCRIPT.findall(os.fsdecode(bytes(source))))

    def save(self, manifest: Manifest) -> None:
        manifest.code |= {"salt": self.salt, "variables": self.declared}
        manifest.code["inherited"] = self.inherited.copy()

    def _mark(self, name: str) -> str:
        return _digest(os.environ[name], self.salt) if name in os.environ else UNSET


@lru_cache(maxsize=256)
def _digest(value: str, salt: str) -> str:
    return hashlib.pbkdf2_hmac("sha256", os.fsencode(value), salt.encode(), HASH_ROUNDS, 8).hex()
