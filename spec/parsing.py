"""Parse a spec's text, refusing what a lenient parser would silently misread."""

import json
import math
import re
from collections.abc import Iterable
from typing import Any, ClassVar

import yaml

from shiftproof.core.errors import InputError
from shiftproof.core.text.decoding import decode_text
from shiftproof.core.text.names import quoted

MAX_SPEC_BYTES = 2**20
_MAX_DEPTH = 8
_MAX_NODES = 200_000
_KEPT_TAGS = ("tag:yaml.org,2002:null", "tag:yaml.org,2002:merge")


def parse_json(content: bytes) -> Any:
    try:
        return _bounded(json.loads(_text(content), object_pairs_hook=_unique))
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        cure = "JSON takes double quotes, no comments, and no comma after a last item."
        raise InputError(f"this is not valid JSON: {error}. {cure}") from None


def parse_yaml(content: bytes) -> Any:
    try:
        return _bounded(yaml.load(_spaced(_text(content)), _TextLoader))
    except InputError:
        raise
    except (yaml.YAMLError, ValueError, LookupError, RecursionError) as error:
        cause = " ".join(str(error).replace('in "<unicode string>",', "at").split())
        raise InputError(f"this is not valid YAML: {cause}") from None


def _text(content: bytes) -> str:
    """Decode a spec, replacing the no-break spaces that copying from a web page brings."""
    return decode_text(content).replace("\xa0", " ")


def _spaced(text: str) -> str:
    """Replace tabs, which PyYAML refuses. Indents that mix them with spaces are an error."""
    lines = re.split(r"\r\n?|\n", text)
    indents = {
        number: found[1]
        for number, line in enumerate(lines, 1)
        if (found := re.match(r"([ \t]+)[^ \t#]", line))
    }
    tabbed = [number for number, indent in indents.items() if "\t" in indent]
    if tabbed and any(" " in indent for indent in indents.values()):
        raise InputError(
            f"line {tabbed[0]} is indented with a tab, and the file also indents with spaces, so "
            "its depth is unclear. Use spaces only."
        )
    return "\n".join(lines).replace("\t", "  ")


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text for the spec to read. YAML would make 015 thirteen and `no` false."""

    yaml_implicit_resolvers: ClassVar = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in resolvers if tag in _KEPT_TAGS]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        _unique((key.value, None) for key, _ in node.value if isinstance(key, yaml.ScalarNode))
        return super().construct_mapping(node, deep)


def _unique(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in fields:
            raise InputError(f"{quoted(name)} is given twice. Keep one; for a grid, give a list.")
        fields[name] = value
    return fields


def _bounded(document: Any) -> Any:
    """Refuse a document that is too deep or large, as YAML's aliases can make a short one."""
    level = [document]
    for _ in range(_MAX_DEPTH):
        deeper: list[Any] = []
        for node in level:
            if isinstance(node, dict | list):
                deeper += node.values() if isinstance(node, dict) else node
            elif isinstance(node, float) and not math.isfinite(node):
                raise InputError(f"{node} is not a number that a spec can hold.")
            elif not isinstance(node, str | int | float | None):
                raise InputError(f"{quoted(node)} is not text, a number, a list or a mapping.")
            if len(deeper) > _MAX_NODES:
                raise InputError(f"a spec may hold at most {_MAX_NODES:,} values.")
        level = deeper
    if level:
        raise InputError(f"a spec may be nested at most {_MAX_DEPTH} deep.")
    return document
