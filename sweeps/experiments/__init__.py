"""The built-in experiments: `latching` is the function `latching` of the module `latching`.

The driver imports them to read their parameters, so they import Numba only inside functions.
"""

NAMES = ("latching", "classify", "surface", "identify")
