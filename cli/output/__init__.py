"""Print progress and results in a terminal."""
