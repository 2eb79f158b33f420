"""The loop that joins a plan, the workers and the store."""
