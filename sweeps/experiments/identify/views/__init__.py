"""What `identify` shows."""
