"""Error surfaces and their valleys (Phan and Hagan 2013). Equation numbers are that paper's.

`finder` and `theory` need only NumPy and SciPy, so views may import them.
"""
