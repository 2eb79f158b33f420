import sweeps


def trial(x, shape=(1, 2), seed=0):
    return sweeps.Result({"y": x * x}, {"steps": {"t": [0, 1]}}, {"seed.txt": str(seed)})
