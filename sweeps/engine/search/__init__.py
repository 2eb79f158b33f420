"""Chooses a search's trials from the results so far."""
