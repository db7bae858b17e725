"""Stored files: weights, outcomes, checkpoints and datasets."""
