"""The queue of runs: claims, leases, attempts and workers."""
