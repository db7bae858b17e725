"""Randomized smoothing, after Cohen, Rosenfeld and Kolter (2019)."""
