"""The Python client. It needs only httpx."""

from shiftproof.client.http import Client, ServiceError

__all__ = ["Client", "ServiceError"]
