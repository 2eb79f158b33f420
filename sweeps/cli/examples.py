"""`sweeps new`: the packaged specs, as starting points."""

from pathlib import Path

from sweeps.errors import SpecError, suggestion
from sweeps.planning import spec
from sweeps.storage.disk import plain_errors


def listing() -> str:
    specs = spec.packaged()
    width = max(map(len, specs))
    about = {
        name: path.read_text("utf-8").partition("\n")[0].lstrip("# ")
        for name, path in specs.items()
    }
    return "\n".join(f"{name:{width}}  {line}" for name, line in about.items())


def write_out(name: str, folder: Path) -> str:
    """Copy a spec, and the code and data beside it that it names. Nothing is overwritten."""
    if (source := spec.packaged().get(name)) is None:
        raise SpecError(f"there is no packaged spec {name!r}; {suggestion(name, spec.packaged())}")
    values = spec.leaves(spec.parse(source.read_bytes(), name))
    named = {str(value).partition(":")[0] for value in values}
    beside = {str(path.relative_to(spec.PACKAGED)) for path in spec.PACKAGED.rglob("*.*")}
    contents = {
        folder / n: (spec.PACKAGED / n).read_bytes() for n in [source.name, *sorted(named & beside)]
    }
    for path, content in contents.items():
        if path.exists() and (path.name == source.name or path.read_bytes() != content):
            raise SpecError(f"{path} already exists; move it first")
    with plain_errors(folder):
        for path, content in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    return f"Wrote {', '.join(map(str, contents))}. Edit, then: sweeps run {source.name}"
