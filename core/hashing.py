"""Stable hashes: identities for stored things, and seeds for separate random streams."""

import hashlib
import json
from pathlib import Path

SEEDS = 2**31
_CANONICAL = json.JSONEncoder(sort_keys=True, separators=(",", ":"), allow_nan=False)


def digest(value: object) -> str:
    """Return the identity of a JSON value, whatever the order of its keys."""
    return digest_bytes(_CANONICAL.encode(value).encode())


def digest_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def digest_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def derive_seed(*parts: int | str) -> int:
    """A seed for the stream that `parts` name. It is DomainBed's hash, so splits match its own."""
    hashed = hashlib.md5(repr(parts).encode(), usedforsecurity=False)
    return int.from_bytes(hashed.digest()) % SEEDS
