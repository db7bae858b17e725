"""Calls about models."""

from shiftproof.client.connection import Connection


class ModelCalls(Connection):
    pass
