"""Classifiers that take pixels from 0 to 1 and do their own normalising."""
