"""Sweeps on a Ray cluster, through Ray's own Jobs API, autoscaler and log server."""
