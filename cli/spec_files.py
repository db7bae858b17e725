"""Read a spec from a file."""

import sys
from pathlib import Path
from typing import Any

from shiftproof.core.errors import InputError
from shiftproof.spec.parsing import MAX_SPEC_BYTES, parse_json, parse_yaml


def read_spec(path: Path) -> dict[str, Any]:
    try:
        with sys.stdin.buffer if str(path) == "-" else path.open("rb") as file:
            content = file.read(MAX_SPEC_BYTES + 1)
        spec = _parse(content, path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give a JSON or YAML file, or -.") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if not isinstance(spec, dict):
        raise InputError(f"{path}: a spec is a mapping of fields, such as `dataset: pacs`.")
    return spec


def _parse(content: bytes, path: Path) -> Any:
    if len(content) > MAX_SPEC_BYTES:
        raise InputError(f"a spec may hold at most {MAX_SPEC_BYTES:,} bytes.")
    # JSON first, whatever the name: indented with tabs, it is not valid YAML.
    try:
        return parse_json(content)
    except InputError:
        if path.suffix.lower() == ".json":
            raise
    return parse_yaml(content)
