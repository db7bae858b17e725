"""The API's reference, read off its OpenAPI document."""

import json
from collections import defaultdict
from typing import Any, NamedTuple

from fastapi import APIRouter, Request, Response
from markupsafe import Markup

from shiftproof.api.pages.rendering import page

router = APIRouter()

Schema = dict[str, Any]

# All lists have one shape, which is described once.
_PAGE = "Page_"
_LIMITS = {
    "minimum": "at least {:,.10g}",
    "exclusiveMinimum": "above {:,.10g}",
    "maximum": "at most {:,.10g}",
    "maxLength": "up to {:,} characters",
    "maxItems": "up to {:,} values",
}


class Entry(NamedTuple):
    """A parameter or a field."""

    name: str
    kind: Markup
    required: bool
    description: str
    notes: list[str]


@router.get("/docs")
def show_reference(request: Request) -> Response:
    document = request.app.openapi()
    groups = defaultdict(list)
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            groups[operation.get("tags", ["other"])[0]].append(_route(method, path, operation))
    schemas = {
        name: {"description": each.get("description"), "kind": _kind(each), "fields": _fields(each)}
        for name, each in document["components"]["schemas"].items()
        if not name.startswith(_PAGE)
    }
    return page(request, "reference.html", info=document["info"], groups=groups, schemas=schemas)


def _route(method: str, path: str, operation: Schema) -> dict[str, Any]:
    parameters = defaultdict(list)
    for each in operation.get("parameters", []):
        parameters[each["in"]].append(_entry(each["name"], each["schema"], each["required"]))
    return {
        "id": operation["operationId"],
        "method": method.upper(),
        "path": path,
        "description": operation.get("description", ""),
        "parameters": {place: found for place, found in parameters.items() if place != "path"},
        "body": _contents(operation.get("requestBody", {})),
        # The problem document is described once, above the routes.
        "answers": {
            status: _contents(answer)
            for status, answer in operation["responses"].items()
            if status < "4"
        },
    }


def _contents(carrier: Schema) -> dict[str, Markup | None]:
    return {
        media_type: _kind(content["schema"]) if "$ref" in content.get("schema", {}) else None
        for media_type, content in carrier.get("content", {}).items()
    }


def _fields(schema: Schema) -> list[Entry]:
    required = schema.get("required", [])
    properties = schema.get("properties", {})
    return [_entry(name, each, name in required) for name, each in properties.items()]


def _entry(name: str, schema: Schema, required: bool) -> Entry:
    parts = _parts(schema)
    descriptions = dict.fromkeys(each["description"] for each in parts if "description" in each)
    notes = [
        form.format(each[key]) for each in parts for key, form in _LIMITS.items() if key in each
    ]
    if schema.get("default") not in (None, [], {}) and "$ref" not in schema:
        notes.append(f"default `{json.dumps(schema['default'])}`")
    text = " ".join(f"{each.rstrip('.')}." for each in descriptions)
    return Entry(name, _kind(schema), required, text, list(dict.fromkeys(notes)))


def _parts(schema: Schema) -> list[Schema]:
    inner = [*schema.get("anyOf", []), *([schema["items"]] if "items" in schema else [])]
    return [schema, *(part for each in inner for part in _parts(each))]


def _kind(schema: Schema) -> Markup:
    either = Markup(" or ")
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        link = Markup('<a href="#schema-{0}">{0}</a>').format(name.removeprefix(_PAGE).strip("_"))
        return "a list of " + link if name.startswith(_PAGE) else link
    if "anyOf" in schema:
        return either.join(dict.fromkeys(map(_kind, schema["anyOf"])))
    if values := schema.get("enum", [schema["const"]] if "const" in schema else []):
        return either.join(Markup("<code>{}</code>").format(value) for value in values)
    if "items" in schema:
        return Markup("[{}]").format(_kind(schema["items"]))
    if isinstance(inner := schema.get("additionalProperties"), dict):
        return Markup("{{name: {}}}").format(_kind(inner))
    kinds: str | list[str] = schema.get("format") or schema.get("type") or "any"
    return either.join(kinds if isinstance(kinds, list) else [kinds])
