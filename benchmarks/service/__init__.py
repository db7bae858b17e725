"""Benchmarks of the service. Those of the methods are in `methods`."""
