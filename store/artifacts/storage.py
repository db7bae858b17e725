"""Weights, outcomes, checkpoints and datasets, in a folder, on S3, or wherever fsspec reaches."""

import errno
import hashlib
import re
import secrets
import shutil
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from io import BytesIO
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple
from urllib.parse import parse_qsl, unquote

import fsspec
from fsspec.implementations.local import LocalFileSystem

from shiftproof.core.errors import ShiftproofError
from shiftproof.core.hashing import digest_bytes, digest_file
from shiftproof.store.artifacts import atomic_files
from shiftproof.store.redaction import redact

FULL = (errno.ENOSPC, errno.EDQUOT)
MARK = "shiftproof-store"
_OWNERS = "owners"
_SUFFIX = ".safetensors"
_DIGITS = len(digest_bytes(b""))
_PIECE = 2**22
_OURS = re.compile(
    r"(?:(?:models|evaluations|datasets|thumbnails)/\w+/|checkpoints/\w+-)"
    r"[0-9a-f]{32}\.(?:safetensors|tar|pt|onnx|archive)(?:\.\w+\.part)?"
)
_S3 = re.compile(r"s3://(?:([^:/@]+):([^?]*)@)?([^/?@:]+[^?@]*)(?:\?(.*))?")
_S3_OPTIONS = {"endpoint": "endpoint_url", "region": "region_name"}


class ArtifactsError(ShiftproofError):
    """The store did not answer, or refused. Another try may succeed."""


class LostError(ShiftproofError):
    """The store answered, but lacks the file, or has other bytes under its name."""


class StoredFile(NamedTuple):
    name: str
    size: int
    modified: datetime


class Artifacts:
    """A file is named by its content, so racing writers cannot replace each other's work."""

    def __init__(self, url: str) -> None:
        try:
            address, options = _s3(url) if url.startswith("s3://") else (url, {})
            self._files, root = fsspec.core.url_to_fs(address, **options)
        except (ImportError, ValueError) as error:
            cause = redact(str(error))
            raise ShiftproofError(f"SHIFTPROOF_ARTIFACTS_URL cannot be used: {cause}.") from None
        self._root: str = root.rstrip("/")
        self.folder = Path(root) if isinstance(self._files, LocalFileSystem) else None
        self._insisting = False

    def put(self, prefix: str, content: bytes) -> str:
        """Write the bytes atomically under their hash, and return the name."""
        self._store(name := f"{prefix}{digest_bytes(content)}{_SUFFIX}", BytesIO(content))
        return name

    def put_file(self, prefix: str, path: Path, suffix: str = _SUFFIX) -> str:
        """Store a file as `put` does, without reading it into memory."""
        self.put_as(name := f"{prefix}{digest_file(path)}{suffix}", path)
        return name

    def put_as(self, name: str, path: Path) -> None:
        """Store a file under a name that is known to hold its hash."""
        with path.open("rb") as file:
            self._store(name, file)

    def stream(self, name: str) -> Iterator[bytes]:
        """Yield the file in pieces. Raises `LostError` if it is gone or, at its end, damaged."""
        hashed, missing = hashlib.sha256(), False
        with _reaching("read"):
            try:  # on S3, a file that is open can still vanish
                with self._files.open(f"{self._root}/{name}", "rb") as file:
                    while piece := file.read(_PIECE):
                        hashed.update(piece)
                        yield piece
            except FileNotFoundError:
                self._check_mark()
                missing = True
        if missing:
            raise LostError(f"The artifact {name} is missing.")
        if hash_in(name) != hashed.hexdigest()[:_DIGITS]:
            raise LostError(f"The artifact {name} is damaged.")

    def is_intact(self, name: str) -> bool:
        """Read the file to its end, and compare its hash."""
        try:
            deque(self.stream(name), maxlen=0)
        except LostError:
            return False
        return True

    def get(self, name: str) -> bytes | None:
        """Return the file's bytes, or None if it is gone or damaged."""
        with _reaching("read"):
            try:
                content: bytes = self._files.cat_file(f"{self._root}/{name}")
            except FileNotFoundError:
                self._check_mark()
                return None
        return content if name.endswith(digest_bytes(content) + _SUFFIX) else None

    def discard(self, name: str) -> None:
        with _reaching("changed"), suppress(FileNotFoundError):
            self._files.rm_file(f"{self._root}/{name}")
        if self.folder is not None and name.count("/") > 1:
            with suppress(OSError):  # it still holds something
                (self.folder / name).parent.rmdir()

    def listed(self) -> Iterator[StoredFile]:
        """List the files that shiftproof wrote. The folder may hold others."""
        for folder in ("models", "evaluations", "checkpoints", "datasets", "thumbnails"):
            with _reaching("listed"):
                found = self._files.find(f"{self._root}/{folder}", detail=True)
            for path, details in found.items():
                if _OURS.fullmatch(name := path.removeprefix(f"{self._root}/")):
                    yield StoredFile(name, details["size"], self._modified(path, details))

    def modified(self, name: str) -> datetime | None:
        """Return when the file was written, or None if it is gone."""
        with _reaching("read"), suppress(FileNotFoundError):
            return self._modified(path := f"{self._root}/{name}", self._files.info(path))
        return None

    def require_writable(self) -> None:
        """Check that the store takes writes. A full disk passes, and fails each run by name."""
        probe = f"{secrets.token_hex(4)}.part"
        try:
            with _reaching("written"):
                self._write(probe, BytesIO(b"probe"))
        except OSError:
            return
        self.discard(probe)

    def has(self, name: str) -> bool:
        with _reaching("read"):
            return bool(self._files.isfile(f"{self._root}/{name}"))

    def mark(self) -> None:
        with _reaching("written"):
            self._write(MARK, BytesIO())

    def insist_on_mark(self) -> None:
        """Treat a missing mark, as on an unmounted disk, as an outage from now on."""
        self._insisting = True
        with _reaching("used"):
            self._check_mark()

    def owners(self) -> set[str]:
        """Return the keys of the databases that have left a mark here."""
        with _reaching("listed"):
            found = self._files.find(f"{self._root}/{_OWNERS}")
        return {key for path in found if (key := PurePosixPath(path).name).isalnum()}

    def add_owner(self, key: str, description: str) -> None:
        self._store(f"{_OWNERS}/{key}", BytesIO(description.encode(errors="replace")))

    def describe_owner(self, key: str) -> str:
        with _reaching("read"):
            content: bytes = self._files.cat_file(f"{self._root}/{_OWNERS}/{key}")
        return content.decode(errors="replace")

    def drop_owner(self, key: str) -> None:
        self.discard(f"{_OWNERS}/{key}")

    def _store(self, name: str, content: IO[bytes]) -> None:
        with _reaching("written"):
            if self.folder is not None:
                self._check_mark()
            self._write(name, content)

    def _check_mark(self) -> None:
        if self._insisting and not self._files.isfile(f"{self._root}/{MARK}"):
            raise FileNotFoundError(
                f"its file {MARK} is gone. Mount it again, or restart the service"
            )

    def _write(self, name: str, content: IO[bytes]) -> None:
        if self.folder is not None:
            with atomic_files.written(self.folder / name) as file:  # before the database names it
                shutil.copyfileobj(content, file)
        elif "s3" in self._files.protocol:  # an object is there only once its upload has ended
            self._send(f"{self._root}/{name}", content)
        else:
            draft = f"{self._root}/{name}.{secrets.token_hex(4)}.part"
            self._files.makedirs(draft.rpartition("/")[0], exist_ok=True)
            self._send(draft, content)
            self._files.mv(draft, f"{self._root}/{name}")

    def _send(self, path: str, content: IO[bytes]) -> None:
        if isinstance(content, BytesIO):
            self._files.pipe_file(path, content.getvalue())
        else:
            self._files.put_file(content.name, path)

    def _modified(self, path: str, details: dict[str, Any]) -> datetime:
        moment = details.get("LastModified") or details.get("mtime") or self._files.modified(path)
        return moment if isinstance(moment, datetime) else datetime.fromtimestamp(moment, UTC)


def hash_in(name: str) -> str:
    return PurePosixPath(name).stem[-_DIGITS:]


@contextmanager
def _reaching(verb: str) -> Iterator[None]:
    """Turn each file system's own errors into `ArtifactsError`. A full disk stays an `OSError`."""
    try:
        yield
    except Exception as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None) in FULL:
            raise
        cause = redact(str(error) or type(error).__name__).rstrip(".")
        raise ArtifactsError(f"SHIFTPROOF_ARTIFACTS_URL cannot be {verb}: {cause}.") from None


def _s3(url: str) -> tuple[str, dict[str, Any]]:
    """Return the address alone, and s3fs's options for the rest of the URL."""
    parts = _S3.fullmatch(url)
    query = dict(parse_qsl(parts[4] or "")) if parts else {}
    if not parts or query.keys() - _S3_OPTIONS.keys():
        raise ValueError(
            "for S3 it reads s3://BUCKET/FOLDER, with KEY:SECRET@ before the bucket and "
            "?endpoint=URL&region=NAME after it where they are needed"
        )
    options: dict[str, Any] = {
        "client_kwargs": {_S3_OPTIONS[name]: value for name, value in query.items()},
        "config_kwargs": {
            "connect_timeout": 5,
            "retries": {"total_max_attempts": 1},  # s3fs retries too
            # Some S3-compatible stores refuse botocore's checksums, and a name holds its own.
            "request_checksum_calculation": "when_required",
            "response_checksum_validation": "when_required",
        },
        "use_listings_cache": False,
    }
    if parts[1]:
        options |= {"key": unquote(parts[1]), "secret": unquote(parts[2])}
    return f"s3://{parts[3]}", options
