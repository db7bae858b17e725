"""Training algorithms, one to a file."""
