"""The server draws the API's docs page from the OpenAPI description, so the page needs no script."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from django.conf import settings
from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from portal.api.root import api

Json = dict[str, Any]


@login_not_required
@require_safe
def page(request: HttpRequest) -> HttpResponse:
    description, areas = api.get_openapi_schema(), defaultdict(list)
    for path, methods in description["paths"].items():
        for method, operation in methods.items():
            route = {"method": method.upper(), "path": path.removeprefix("/api/v1/"), "scope": operation["x-scope"]}
            areas[operation["tags"][0]].append(operation | route | _tables(description, operation))
    return render(request, "api/reference.html", {"areas": dict(areas), "base_url": settings.BASE_URL})


def _tables(description: Json, operation: Json) -> Json:
    schemas = description["components"]["schemas"]
    inputs = [
        _row(schemas, parameter["name"], parameter["schema"], parameter["required"]) | {"place": parameter["in"]}
        for parameter in operation["parameters"]
    ]
    sent_as, body = _content(operation.get("requestBody", {}))
    inputs += [row | {"place": "body"} for row in _fields(schemas, body)]
    status, success = next(iter(operation["responses"].items()))
    given_as, answer = _content(success)
    outputs = list(_fields(schemas, answer))
    return {"takes": inputs, "sent_as": sent_as, "status": status, "gives": outputs, "given_as": given_as}


def _content(message: Json) -> tuple[str, Json]:
    """Return the media type and the schema of a request or a response."""
    return next(((kind, media.get("schema", {})) for kind, media in message.get("content", {}).items()), ("", {}))


def _resolved(schemas: Json, schema: Json) -> Json:
    """Return the schema that a reference or a nullable type stands for."""
    if "$ref" in schema:
        return {**schemas[schema["$ref"].rpartition("/")[2]], **{k: v for k, v in schema.items() if k != "$ref"}}
    others = [option for option in schema.get("anyOf", []) if option != {"type": "null"}]
    return _resolved(schemas, others[0]) | schema if len(others) == 1 else schema


def _fields(schemas: Json, schema: Json, prefix: str = "") -> Iterator[Json]:
    schema = _resolved(schemas, schema)
    if "items" in schema:
        yield from _fields(schemas, schema["items"], f"{prefix.removesuffix('.')}[].")
    for name, field in schema.get("properties", {}).items():
        yield _row(schemas, prefix + name, field, name in schema.get("required", ()))
        yield from _fields(schemas, field, f"{prefix}{name}.")


def _row(schemas: Json, name: str, field: Json, is_required: bool) -> Json:
    field = _resolved(schemas, field)
    kind = " | ".join(map(str, field.get("enum", []))) or field.get("format") or field.get("type", "any")
    kind += " | null" if {"type": "null"} in field.get("anyOf", []) else ""
    default = json.dumps(field["default"]) if field.get("default") not in (None, "", [], {}) else ""
    words = field.get("description", "")
    return {"name": name, "kind": kind, "is_required": is_required, "default": default, "words": words}
