"""Reads results: DataFrames, summaries and the best trial."""

from sweeps.results.loading import Run as Run
