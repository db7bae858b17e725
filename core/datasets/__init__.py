"""Datasets as domains of labelled images, with pixels from 0 to 1."""
