import sys
from pathlib import Path

from sweeps.cli import main

# `python -m` puts the user's folder first, where a `cmd.py` would hide Python's own from Ray.
sys.path.sort(key=lambda folder: folder == str(Path.cwd()))
main()
