"""Turns a spec into trials, and refuses what cannot run."""
