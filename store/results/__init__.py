"""Read and aggregate result rows."""
