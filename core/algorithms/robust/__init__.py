"""Adversarial training algorithms."""
