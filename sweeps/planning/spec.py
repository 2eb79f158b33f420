"""What a spec may say, and reading one from a name, a file or a dict."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import SafeConstructor

from sweeps.code.command import argument_text
from sweeps.code.importing import expanded
from sweeps.code.program import name_of, workdir_of
from sweeps.errors import SpecError, brief, refusal, suggestion
from sweeps.masking import env_files_around
from sweeps.planning.foreign import refuse_foreign
from sweeps.planning.overrides import with_value
from sweeps.planning.search import Search
from sweeps.planning.section import Amount, Count, Names, Seconds, Section, not_boolean

PACKAGED = Path(__file__).resolve().parents[1] / "specs"
MAX_BYTES = 2**21
MAX_VALUES = 2_000_000
MAX_DEPTH = 32
SMALLEST_SHARE = 0.0001  # of a resource, in Ray
HIDDEN_CAUSES = {
    r"^ *\t": "is indented with a tab; use spaces",
    r"^ *\xa0|:\xa0": "has a no-break space; type an ordinary one",
    r"^```": "is a Markdown fence; delete it",
}


def _command(given: Any) -> str | list[str]:
    if not isinstance(given, str | list | tuple):
        raise ValueError("write a command line, or a list of its words")
    return given if isinstance(given, str) else list(map(_word, given))


def _word(given: Any) -> str:
    if isinstance(given, Mapping) and list(given.values()) == [None]:
        return f"{{{next(iter(given))}}}"  # which YAML took for a mapping
    if not isinstance(given, str | Path | int | float):
        raise ValueError(f"{brief(given)} is not a word; put it in quotes")
    return argument_text(given)


def _folder(given: Any) -> str:
    if not isinstance(given, str | Path) or str(given).startswith(("/", "~")) or "\0" in str(given):
        raise ValueError("give a folder by its path from the spec, such as ..")
    return os.path.normpath(given)


class Resources(Section):
    """What each worker gets."""

    cpus: Amount = 1
    gpus: Annotated[float, BeforeValidator(not_boolean), Field(ge=0, le=1e9)] = 0
    memory: ByteSize | None = None

    @field_validator("cpus", "gpus")
    @classmethod
    def _can_be_placed(cls, amount: float, info: ValidationInfo) -> float:
        if info.field_name == "gpus" and amount > 1 and amount % 1:
            raise ValueError("give a whole number, or a share of one GPU such as 0.5")
        if 0 < amount < SMALLEST_SHARE:
            raise ValueError(f"the smallest share is {SMALLEST_SHARE}")
        return amount


class Spec(Section):
    """A sweep as its user wrote it. docs/spec.md explains each key."""

    experiment: Any = None
    command: Annotated[Any, AfterValidator(_command)] = None
    metrics: dict[str, str] = {}
    logs: Names = []
    cwd: Annotated[str, BeforeValidator(_folder)] = "."
    seed: Annotated[int, BeforeValidator(not_boolean), Field(ge=0)] = 0
    repeats: Count = 1
    timeout: Seconds | None = None
    time_limit: Seconds | None = None
    resources: Resources = Resources()
    params: dict[str, Any] = {}
    grid: dict[str, Any] = {}
    search: Search | None = None
    keep: Names = []
    views: Names | None = None
    reuse: bool | None = None  # None: as the function declares
    shared: Names = []
    ignore: Names = []
    include: Names = []
    outputs: Names = []
    runtime_env: dict[str, Any] = {}

    @property
    def variables(self) -> dict[str, str]:
        """The trials' `env_vars`."""
        return {str(k): str(v) for k, v in self.runtime_env.get("env_vars", {}).items()}

    @property
    def python_path(self) -> list[str]:
        """The further folders that trials import from, by their paths from the spec."""
        given = expanded(self.variables, os.environ).get("PYTHONPATH", "").split(os.pathsep)
        modules = [each for each in self.runtime_env.get("py_modules", ()) if isinstance(each, str)]
        local = [each for each in modules if "://" not in each and not each.endswith(".whl")]
        return [
            *([self.cwd] if self.cwd != "." else []),
            *(str(Path(self.cwd, each)) for each in given if each),
            *(str(Path(each).expanduser().parent) for each in local),
        ]

    @model_validator(mode="after")
    def _runs_one_thing(self) -> Self:
        if self.experiment is None and self.command is None:
            raise ValueError("experiment is required, or command in its place")
        if self.experiment is not None and self.command is not None:
            raise ValueError("give experiment or command, not both")
        if self.metrics and self.command is None:
            raise ValueError("metrics holds patterns for what a command prints; remove it")
        if self.logs and self.command is None:
            raise ValueError(
                "logs holds the files that a command writes. Call sweeps.log in the function, or "
                "run its script under `command`"
            )
        if self.reuse and self.command is not None:
            raise ValueError("reuse: each trial of a command is a new process; remove it")
        return self

    @field_validator("shared", "ignore", "include", "logs")
    @classmethod
    def _are_paths(cls, given: list[str]) -> list[str]:
        if any(not each.strip() or "\0" in each for each in given):
            raise ValueError("each entry must be a path or a pattern")
        return given

    @field_validator("logs")
    @classmethod
    def _are_a_trials_own(cls, given: list[str]) -> list[str]:
        if any(each.startswith(("/", "~")) for each in given):
            raise ValueError("give paths from where trials start, so that each has its own logs")
        if any("{" in each for each in given):
            raise ValueError("placeholders are not filled here; write * in their place")
        return given

    @field_validator("runtime_env")
    @classmethod
    def _leaves_files_to_us(cls, given: dict[str, Any]) -> dict[str, Any]:
        if "working_dir" in given:
            raise ValueError(
                "working_dir is made for you; list files that git ignores under `include`"
            )
        given = {key: value for key, value in given.items() if value is not None}
        if typos := get_close_matches("env_vars", given.keys() - {"env_vars"}, cutoff=0.5):
            raise ValueError(f"unknown key {typos[0]!r}; did you mean 'env_vars'?")
        if not isinstance(given.get("py_modules", []), list):
            raise ValueError("py_modules must be a list")
        if not isinstance(variables := given.get("env_vars", {}), dict):
            raise ValueError("env_vars must map names to values")
        for name, value in variables.items():
            if not str(name) or "=" in str(name) or "\0" in f"{name}{value}":
                raise ValueError("env_vars holds a name or a value that no variable can have")
            if isinstance(value, Mapping | list | None):
                raise ValueError(f"env_vars.{name} must be text or a number")
        return given


@dataclass(frozen=True)
class Origin:
    """Where a spec came from, which decides what its relative paths mean."""

    name: str
    folder: Path
    overrides: frozenset[str] = frozenset()  # text given by --set, relative to the current folder
    commit: str | None = None  # of the git repository that the spec is in
    sent_from: Path | None = None  # for a submitted spec, its folder on the submitting machine
    read: Mapping[str, Any] = field(default_factory=dict)  # and the data that was read there
    file: Path | None = None  # the spec's own
    marks: Mapping[str, str] = field(default_factory=dict)  # of objects, as a folder has them
    to_cluster: bool = False  # whether trials will run on other machines
    cwd: str = "."  # the spec's

    @property
    def home(self) -> Path:
        """The spec's folder as its user knows it."""
        return self.sent_from or self.local_home

    @property
    def local_home(self) -> Path:
        """The spec's folder on this machine; for a packaged spec, the current one."""
        return Path.cwd() if self.folder == PACKAGED else self.folder

    @property
    def workdir(self) -> Path:
        """Where trials start."""
        return workdir_of(self.local_home, self.cwd)

    @property
    def env_files(self) -> tuple[str, ...]:
        """Those that may hold secrets."""
        found = (*env_files_around(self.local_home), *env_files_around(self.workdir))
        return tuple(dict.fromkeys(found))

    def base(self, given: Any) -> Path:
        """The folder that a relative path starts from."""
        return Path.cwd() if isinstance(given, str) and given in self.overrides else self.folder

    def path(self, text: str) -> Path:
        return self.base(text) / Path(text).expanduser()


def read(source: Any, overrides: Mapping[str, Any] | None = None) -> tuple[Spec, Origin]:
    """From a packaged name, a file or a dict. `overrides` are those of `--set`."""
    if isinstance(source, Mapping):
        given = source.get("experiment")
        name = name_of(given) if callable(given) else str(given or "command").rpartition(":")[2]
        raw, folder, path = source, Path.cwd(), None
    else:
        path = locate(source)
        raw, name, folder = parse(path.read_bytes(), str(source)), path.stem, path.parent
        if raw is None:
            raise SpecError(f"{source} is empty")
        if not isinstance(raw, dict):
            raise SpecError(f"{source} must hold keys such as `experiment:`, not {brief(raw)}")
        refuse_foreign(raw, str(source), Spec.model_fields)
    for key, value in (overrides or {}).items():
        raw = with_value(raw, key, value)
    for _ in leaves(raw):  # enforces the limits
        pass
    _refuse_unknown_keys(raw)
    try:
        spec = Spec.model_validate(raw)
    except ValidationError as error:
        raise refusal(error, "") from None
    typed = frozenset(str(v) for v in leaves(overrides or {}) if isinstance(v, str | Path))
    origin = Origin(name, folder, typed, file=path, cwd=spec.cwd)
    if not origin.workdir.is_dir():
        raise SpecError(f"cwd = {spec.cwd!r}: there is no folder {origin.workdir}")
    return spec, replace(origin, commit=_commit(origin.local_home))


def _refuse_unknown_keys(raw: Mapping[str, Any]) -> None:
    levels = {
        "": Spec.model_fields,
        "search": Search.model_fields,
        "resources": Resources.model_fields,
    }
    homes = {key: level for level, keys in levels.items() for key in keys} | {
        "env_vars": "runtime_env"
    }
    for level, keys in levels.items():
        given: Any = raw.get(level) if level else raw
        for key in given if isinstance(given, Mapping) else ():
            if key in keys:
                continue
            value = "" if isinstance(given[key], Mapping) else f" = {brief(given[key])}"  # secrets
            advice = suggestion(key, keys)
            if "\xa0" in str(key):
                advice = "it has a no-break space; type an ordinary one"
            if key in homes:
                home = f"under {homes[key]}" if homes[key] else "at the top of the spec"
                advice = f"it belongs {home}. Here, choose from: {', '.join(keys)}"
            raise SpecError(f"{f'{level}.' if level else ''}{key}{value}: unknown key; {advice}")


def _commit(folder: Path) -> str | None:
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    if not shutil.which("git"):
        return None
    return (
        subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout.strip() or None
    )


def packaged() -> dict[str, Path]:
    return {path.stem: path for path in sorted(PACKAGED.glob("*.yaml"))}


def locate(source: str | Path) -> Path:
    path = Path(source).expanduser()
    if not path.is_file():
        if str(source) in packaged():
            return packaged()[str(source)]
        near = suggestion(source, [*packaged(), *map(str, path.parent.glob("*.y*ml"))])
        raise SpecError(f"{str(source)!r} is neither a file nor a packaged spec; {near}")
    if path.stat().st_size > MAX_BYTES:
        raise SpecError(f"{source} is over {MAX_BYTES >> 20} MB; put data in a file of its own")
    return path.parent.resolve() / path.name


class _Constructor(SafeConstructor):
    """YAML 1.2 has no dates: 2027-01-02 stays text."""


_Constructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


def parse(text: str | bytes, where: str) -> Any:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    try:
        return yaml.load(text)
    except (YAMLError, ValueError) as error:
        cause = str(error).split("\nTo suppress this check")[0].strip()
        raise SpecError(f"{where} is not valid YAML: {cause}{_hidden_cause(text)}") from None
    except RecursionError:
        raise SpecError(f"{where} is nested more than {MAX_DEPTH} deep") from None


def _hidden_cause(text: str | bytes) -> str:
    """What YAML's own message does not show."""
    lines = (text if isinstance(text, str) else text.decode(errors="replace")).splitlines()
    for number, line in enumerate(lines, 1):
        for pattern, advice in HIDDEN_CAUSES.items():
            if re.search(pattern, line):
                return f"\nLine {number} {advice}."
    return ""


def assignments(texts: list[str], option: str = "--set") -> dict[str, Any]:
    """KEY=VALUE texts, with the values read as YAML."""
    values = {}
    for text in texts:
        key, equals, value = text.partition("=")
        if not equals or not key.strip():
            raise SpecError(f"{option} {text}: write KEY=VALUE")
        values[key.strip()] = parse(value, f"{option} {text}")
    return values


def leaves(value: Any) -> Iterator[Any]:
    """Every value that is not a list or a mapping. YAML's aliases can make them countless."""
    stack, count = [(value, 0)], 0
    while stack:
        value, depth = stack.pop()
        if depth > MAX_DEPTH:
            raise SpecError(f"the spec is nested more than {MAX_DEPTH} deep")
        if not isinstance(value, Mapping | list | tuple):
            yield value
            continue
        if (count := count + len(value)) > MAX_VALUES:
            raise SpecError(f"the spec holds more than {MAX_VALUES:,} values; use a range")
        items = value.values() if isinstance(value, Mapping) else value
        stack.extend((item, depth + 1) for item in items)
