"""The Python client. It needs only httpx."""

from shiftproof.client.errors import ServiceError
from shiftproof.client.http import Client

__all__ = ["Client", "ServiceError"]
