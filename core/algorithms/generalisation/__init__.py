"""Algorithms for domain generalisation. None trains at the spec's ε."""
