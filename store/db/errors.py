"""Errors for a request that does not fit what is stored."""

from shiftproof.core.errors import ShiftproofError


class NotFoundError(ShiftproofError):
    """Nothing has that id or name."""


class ConflictError(ShiftproofError):
    """The request is sound, but what is stored stands in its way."""
