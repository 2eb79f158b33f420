"""Numerical kernels for recurrent networks: NumPy, SciPy and Numba only."""

import time

IMPORTED_AT = time.time()  # source edited after this may differ from the code in memory
