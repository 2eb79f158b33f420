"""The built-in experiments, a folder each; `sweeps.catalog` names them.

The driver imports them to read their parameters, so they import Numba only inside functions.
"""
