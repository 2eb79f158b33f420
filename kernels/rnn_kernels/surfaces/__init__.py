"""Error surfaces and their valleys (Phan and Hagan 2013). Equation numbers are that paper's.

model        what is mapped: a network, its data and a plane through its weights
two_weights  the SSE of the paper's two networks on a grid
slices       the SSE of any network, and its exact slope
finder       the valleys in each row, however narrow
theory       where the paper says that they are
explain      each valley's cause, and its distance from the predictions
minimum      which valley is the true minimum

`finder` and `theory` need only NumPy and SciPy, so views may import them.
"""
