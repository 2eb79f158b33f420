"""Classifies a user's own sequences."""
