"""Calls that import past sweeps."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryFile

from shiftproof.client.connection import Connection, Document


class ImportCalls(Connection):
    def import_sweep(self, path: str | os.PathLike[str], *, name: str | None = None) -> Document:
        """Import a DomainBed output folder, or one results.jsonl, under the folder's name.

        Raises `FileNotFoundError` if it holds no such file.
        """
        given = Path(path)
        folder = given.parent if given.is_file() else given
        files = [given] if given.is_file() else list(_records_under(given))
        if not files:
            raise FileNotFoundError(
                f"{given} holds no results.jsonl, at any depth. Give DomainBed's output folder."
            )
        with TemporaryFile() as joined:
            for file in files:
                about = {
                    "file": file.relative_to(folder).as_posix(),
                    "done": file.with_name("done").exists(),
                }
                content = file.read_bytes()
                text = content.decode(json.detect_encoding(content), "replace")
                joined.write(f"{json.dumps(about)}\n{text}\n".encode())
            joined.seek(0)
            name = name or folder.resolve().name.encode(errors="replace").decode()[:200]
            return self._upload("/imports", joined, {"name": name} if name else {})


def _records_under(folder: Path) -> Iterator[Path]:
    """Yield the results files under a folder, following links to each folder once."""

    def refuse(error: OSError) -> None:
        raise error  # or the runs in a folder that cannot be read would be silently missing

    seen = set()
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(parent, name) for name in files if name.lower() == "results.jsonl")
