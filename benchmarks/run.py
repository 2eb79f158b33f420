"""Runs every benchmark, or those named, one after another. Keep the machine otherwise idle."""

import subprocess
import sys
from pathlib import Path

NAMES = ("smrnn", "classify", "surfaces", "identify", "engine", "startup", "scale")

if __name__ == "__main__":
    for name in sys.argv[1:] or NAMES:
        subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py")], check=True)
