"""The results folder: its layout, its commits and its copies."""
