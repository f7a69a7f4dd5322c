"""Runs of the user's own trainer. Nothing here imports torch."""
