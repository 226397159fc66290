"""This module joins the routers of /api/v1 and builds its OpenAPI description."""

import json
from typing import Any

from django.http import HttpRequest
from ninja import NinjaAPI
from ninja.operation import Operation
from ninja.parser import Parser

from portal.api import errors, guard
from portal.api.routes import (
    benchmarks,
    clusters,
    courses,
    files,
    jobs,
    keys,
    me,
    members,
    problems,
    reports,
    requests,
    runs,
    sessions,
    teaching,
    webhooks,
)


class _Json(Parser):
    def parse_body(self, request: HttpRequest) -> Any:
        data = super().parse_body(request)
        json.dumps(data, ensure_ascii=False, allow_nan=False).encode()  # Half a character, or NaN, cannot be stored.
        return data


class _Api(NinjaAPI):
    _description: Any = None

    def get_openapi_operation_id(self, operation: Operation) -> str:
        return operation.view_func.__name__

    def get_openapi_schema(self, **options: Any) -> Any:
        """Build the description only once, since anyone may ask for it."""
        if self._description is None:
            schema = super().get_openapi_schema(**options)
            schema["components"]["schemas"]["Error"] = errors.Error.model_json_schema()
            error = {"application/json": {"schema": {"$ref": "#/components/schemas/Error"}}}
            for methods in schema["paths"].values():
                for method, operation in methods.items():
                    operation["responses"]["default"] = {"description": "An error", "content": error}
                    operation["x-scope"] = guard.scope_of(operation["tags"][0], method)
            self._description = schema
        return self._description


api = _Api(title="GPU Portal", version="1", urls_namespace="api", auth=guard.Token(""), docs_url=None, parser=_Json())
api.add_router("me", me.router)
api.add_router("clusters", clusters.router)
api.add_router("", jobs.router)
api.add_router("", runs.router)
api.add_router("files", files.router)
api.add_router("", sessions.router)
api.add_router("keys", keys.router)
api.add_router("", requests.router)
api.add_router("problems", problems.router)
api.add_router("courses", courses.router)
api.add_router("", members.router)
api.add_router("courses", teaching.router)
api.add_router("reports", reports.router)
api.add_router("benchmarks", benchmarks.router)
api.add_router("webhooks", webhooks.router)

for _kind in errors.KINDS:
    api.add_exception_handler(_kind, errors.answer)
