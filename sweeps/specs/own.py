import numpy as np


def descend(
    rate: float, steps: int, momentum: float, nesterov: bool = False, seed: int = 0
) -> dict[str, float]:
    """Parameters come by keyword from the spec, and `seed` changes with each repeat."""
    rng = np.random.default_rng(seed)
    position, velocity = rng.normal(size=10), np.zeros(10)
    for _ in range(steps):
        ahead = position + momentum * velocity if nesterov else position
        velocity = momentum * velocity - rate * (ahead + rng.normal(scale=0.1, size=10))
        position = position + velocity
    return {"loss": float(position @ position) / 2}
