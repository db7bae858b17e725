"""Benchmarks, each beside its peer in the same run. They need none of the service."""
