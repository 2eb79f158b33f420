"""Runs trials. Knows nothing of Ray."""
