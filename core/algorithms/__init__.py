"""Training algorithms, one to a file. What several of them share is in `parts`."""
