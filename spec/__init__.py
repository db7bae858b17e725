"""Validate a spec and expand it into runs. Needs no database and no torch."""
