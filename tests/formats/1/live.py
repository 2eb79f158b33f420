import numpy as np
import pandas as pd

import sweeps

SCALE = 3


def weigh(table: sweeps.Data, weights, shape=(1, 1), seed=0):
    total = SCALE * float(table.content["x"] @ weights) * shape[0]
    return {"total": total, "shape_is_tuple": isinstance(shape, tuple)}


spec = {
    "experiment": weigh,
    "params": {"table": pd.DataFrame({"x": [1.0, 2.0], "s": ["a", "b"]}), "weights": np.ones(2)},
    "grid": {"shape": [{"value": (2, 1)}, {"value": (4, 1)}]},
}
