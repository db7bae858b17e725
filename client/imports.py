"""Calls that import past sweeps."""

from shiftproof.client.connection import Connection


class ImportCalls(Connection):
    pass
