"""Linear ARX models by least squares, from which a network can start. NumPy only."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rnn_kernels.lddn.structure import Floats, Record

Delays = tuple[int, ...]


class Lags:
    """The products of all delayed signals, so that any choice of delays is one small solve."""

    def __init__(self, records: Sequence[Record], longest: int):
        self.inputs, self.longest = records[0].inputs.shape[1], longest
        self.signals = self.inputs + records[0].outputs.shape[1]
        size = self.signals * (longest + 1)
        self.products = np.zeros((size + 1, size + 1))
        for record in records:
            windows = sliding_window_view(np.hstack(record), longest + 1, axis=0)
            for start in range(0, len(windows), 4096):
                block = windows[start : start + 4096, :, ::-1].reshape(-1, size)
                block = np.column_stack([block, np.ones(len(block))])
                self.products += block.T @ block

    def fit(self, input_delays: Sequence[Delays], output_delays: Delays) -> tuple[Floats, float]:
        """Coefficients, [output][regressor], and the log of the one-step errors' product.

        The regressors are the outputs, delay by delay; the inputs, one by one; and a constant.
        """
        span = self.longest + 1
        outputs = [signal * span for signal in range(self.inputs, self.signals)]
        used = [output + delay for delay in output_delays for output in outputs]
        used += [i * span + delay for i, delays in enumerate(input_delays) for delay in delays]
        used.append(-1)
        among = self.products[used]
        ridge = 1e-13 * self.products[-1, -1]  # exact data makes spare regressors collinear
        solution = np.linalg.solve(among[:, used] + ridge * np.eye(len(used)), among[:, outputs])
        errors = self.products[outputs, outputs] - np.sum(solution * among[:, outputs], axis=0)
        return solution.T, float(np.log(np.maximum(errors, 0) + 1e3 * ridge).sum())

    def windows(self, width: int, output_delays: Delays) -> tuple[Delays, ...]:
        """For each input, the `width` consecutive delays that predict best: its dead time."""
        options = [tuple(range(start, start + width)) for start in range(self.longest + 2 - width)]
        best = [options[0]] * self.inputs
        for i in [*range(self.inputs)] * min(self.inputs, 2):
            misfits = [self.fit([*best[:i], o, *best[i + 1 :]], output_delays)[1] for o in options]
            best[i] = options[np.argmin(np.round(misfits, 3))]
        return tuple(best)


def whitened(errors: Floats, order: int = 3) -> Floats:
    """What an autoregression cannot predict of each column of errors[time][output]."""
    if len(errors) < 10 * order:
        return errors
    left = []
    for column in errors.T:
        windows = sliding_window_view(column, order + 1)
        past, now = windows[:, :-1], windows[:, -1]
        left.append(now - past @ np.linalg.lstsq(past, now)[0])
    return np.column_stack(left)
