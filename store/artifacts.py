"""Weights and per-example outcomes, in a folder or wherever else fsspec reaches."""

import secrets
from pathlib import PurePosixPath

import fsspec

from shiftproof.core.errors import ShiftproofError
from shiftproof.core.hashing import digest_bytes


class Artifacts:
    """A file is named by its content, so racing writers cannot replace each other's work."""

    def __init__(self, url: str) -> None:
        try:
            self._files, self._root = fsspec.core.url_to_fs(url)
        except (ImportError, ValueError) as error:
            raise ShiftproofError(f"SHIFTPROOF_ARTIFACTS_URL cannot be used: {error}.") from error

    def put(self, folder: str, content: bytes) -> str:
        name = f"{folder}/{digest_bytes(content)}.safetensors"
        draft = f"{self._root}/{name}.{secrets.token_hex(4)}.part"
        self._files.makedirs(f"{self._root}/{folder}", exist_ok=True)
        self._files.pipe_file(draft, content)
        self._files.mv(draft, f"{self._root}/{name}")
        return name

    def get(self, name: str) -> bytes | None:
        """None if the file is gone or damaged."""
        try:
            content: bytes = self._files.cat_file(f"{self._root}/{name}")
        except FileNotFoundError:
            return None
        return content if digest_bytes(content) == PurePosixPath(name).stem else None

    def require_writable(self) -> None:
        probe = f"{self._root}/{secrets.token_hex(4)}.part"
        try:
            self._files.makedirs(self._root, exist_ok=True)
            self._files.pipe_file(probe, b"")
            self._files.rm_file(probe)
        except OSError as error:
            raise ShiftproofError(
                f"SHIFTPROOF_ARTIFACTS_URL cannot be written: {error}."
            ) from error
