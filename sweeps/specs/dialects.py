"""Writes dialects.csv, the data of the `classify` example.

Three Markov chains over four letters each make 200 words. All use the letters equally often, so
only their order tells the chains apart.
"""

from pathlib import Path

import numpy as np

STRIDES = {"east": 1, "south": 2, "west": 3}  # how far along the alphabet each likes to step


def table() -> str:
    rng = np.random.default_rng(0)
    rows = ["sequence,label"]
    for _ in range(200):
        for label, stride in STRIDES.items():
            length = rng.integers(12, 25)
            steps = np.where(rng.random(length) < 0.6, stride, rng.integers(4, size=length))
            letters = (rng.integers(4) + np.cumsum(steps)) % 4
            rows.append("".join("abcd"[letter] for letter in letters) + f",{label}")
    return "\n".join(rows) + "\n"


if __name__ == "__main__":
    Path(__file__).with_suffix(".csv").write_text(table())
