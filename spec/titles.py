"""Name a stored spec in a few words."""

from collections.abc import Mapping
from typing import Any


def few(values: object, most: int = 4) -> str:
    names = list(map(str, values if isinstance(values, list | tuple) else [values]))
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def title(spec: Mapping[str, Any]) -> str:
    name = (spec.get("name") or "").strip()
    return name or f"{methods(spec, 3)} on {few(spec['dataset'], 2)}"


def methods(spec: Mapping[str, Any], most: int = 4) -> str:
    return f"model {spec['model'][:8]}" if spec.get("model") else few(spec["algorithm"], most)
