"""Measure speed and quality beside a peer, in the same run."""
