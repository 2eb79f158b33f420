"""What a spec may say, and reading one from a name, a file or a dict."""

import shutil
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    ByteSize,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import SafeConstructor

from sweeps.code.program import name_of
from sweeps.errors import SpecError, brief, refusal, suggestion
from sweeps.planning.search import Search
from sweeps.planning.section import Amount, Count, Names, Seconds, Section, not_boolean

PACKAGED = Path(__file__).resolve().parents[1] / "specs"
MAX_BYTES = 2**21
MAX_VALUES = 2_000_000
MAX_DEPTH = 32

Word = Annotated[str, Field(coerce_numbers_to_str=True)]


class Resources(Section):
    cpus: Amount = 1
    gpus: Annotated[float, Field(ge=0)] = 0
    memory: ByteSize | None = None


class Spec(Section):
    experiment: Any = None
    command: str | list[Word] | None = None
    metrics: dict[str, str] = {}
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
    include: Names = []
    runtime_env: dict[str, Any] = {}

    @property
    def variables(self) -> dict[str, str]:
        """The trials' `env_vars`."""
        return {str(k): str(v) for k, v in self.runtime_env.get("env_vars", {}).items()}

    @model_validator(mode="after")
    def _runs_one_thing(self) -> Self:
        if self.experiment is None and self.command is None:
            raise ValueError("experiment is required, or command in its place")
        if self.experiment is not None and self.command is not None:
            raise ValueError("give experiment or command, not both")
        if self.metrics and self.command is None:
            raise ValueError("metrics holds patterns for what a command prints; remove it")
        return self

    @field_validator("runtime_env")
    @classmethod
    def _leaves_files_to_us(cls, given: dict[str, Any]) -> dict[str, Any]:
        if "working_dir" in given:
            raise ValueError("working_dir is made for you; list extra files under `include`")
        if not isinstance(given.get("env_vars", {}), dict):
            raise ValueError("env_vars must map names to values")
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

    @property
    def home(self) -> Path:
        return self.sent_from or self.workdir

    @property
    def workdir(self) -> Path:
        """Where trials run."""
        return Path.cwd() if self.folder == PACKAGED else self.folder

    def base(self, text: str) -> Path:
        """The folder that a relative path starts from."""
        return Path.cwd() if text in self.overrides else self.folder

    def path(self, text: str) -> Path:
        return self.base(text) / Path(text).expanduser()


def read(source: Any, overrides: Mapping[str, Any] | None = None) -> tuple[Spec, Origin]:
    if isinstance(source, Mapping):
        given = source.get("experiment")
        name = name_of(given) if callable(given) else str(given or "command").rpartition(":")[2]
        raw, folder = source, Path.cwd()
    else:
        path = locate(source)
        raw, name, folder = parse(path.read_bytes(), str(source)), path.stem, path.parent
        if not isinstance(raw, dict):
            raise SpecError(f"{source} must hold keys such as `experiment:`, not {brief(raw)}")
    for key, value in (overrides or {}).items():
        raw = _with(raw, key.split("."), value, key)
    for _ in leaves(raw):  # enforces the limits
        pass
    try:
        spec = Spec.model_validate(raw)
    except ValidationError as error:
        keys = [*Spec.model_fields, *Search.model_fields, *Resources.model_fields]
        raise refusal(error, "", keys) from None
    typed = frozenset(str(v) for v in leaves(overrides or {}) if isinstance(v, str | Path))
    origin = Origin(name, folder, typed)
    return spec, replace(origin, commit=_commit(origin.workdir))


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
        raise SpecError(f"{where} is not valid YAML: {cause}") from None
    except RecursionError:
        raise SpecError(f"{where} is nested more than {MAX_DEPTH} deep") from None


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


def _with(holder: Any, keys: list[str], value: Any, dotted: str) -> Any:
    """A copy of `holder` with one value replaced."""
    if not keys:
        return value
    key, *rest = keys
    if isinstance(holder, list) and key.isdecimal() and int(key) < len(holder):
        at = int(key)
        return [*holder[:at], _with(holder[at], rest, value, dotted), *holder[at + 1 :]]
    if not isinstance(holder, Mapping | None):
        raise SpecError(f"--set {dotted}: {brief(holder)} has no entry {key!r}")
    holder = holder or {}
    return {**holder, key: _with(holder.get(key), rest, value, dotted)}
