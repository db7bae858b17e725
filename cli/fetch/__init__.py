"""Download and unpack the built-in datasets."""
