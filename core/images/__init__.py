"""Decode, index and cache image files, and find copies among them."""
