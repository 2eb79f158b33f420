"""Numerical kernels for recurrent networks: NumPy, SciPy and Numba only."""
