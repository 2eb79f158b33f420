"""Generates and compiles vector code. Knows nothing of networks."""
