"""Runs every benchmark, or those named, one after another. Keep the machine otherwise idle.

A benchmark is any script in this folder with a `__main__` block.
"""

import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__)


def benchmarks() -> dict[str, Path]:
    scripts = sorted(set(HERE.parent.glob("*.py")) - {HERE})
    return {path.stem: path for path in scripts if '__name__ == "__main__"' in path.read_text()}


def main(names: list[str]) -> str | None:
    """Returns a complaint, if there is one. A benchmark that fails does not stop the others."""
    known, failed = benchmarks(), []
    if unknown := set(names) - set(known):
        return f"no benchmark {', '.join(sorted(unknown))}; there are {', '.join(known)}"
    for name in names or known:
        start = time.monotonic()
        if subprocess.run([sys.executable, known[name]]).returncode:
            failed.append(name)
        print(f"\n({name} took {time.monotonic() - start:.0f} s)", flush=True)
    return f"failed: {', '.join(failed)}" if failed else None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
