"""The API answers every error with {code, detail}."""

import logging

from django.core import exceptions
from django.db import InterfaceError, OperationalError
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.http.multipartparser import MultiPartParserError
from ninja import Field, Schema
from ninja.errors import AuthenticationError, HttpError, ValidationError

from core import arrival
from jobs.secrets.scripts import TOKEN
from jobs.submission import KeyReused
from schedulers.errors import Refused, SchedulerError
from workspace.files.uploading import Exists

logger = logging.getLogger(__name__)

TRY_AGAIN = {"Retry-After": "10"}


class Error(Schema):
    code: str = Field(description="For programs.")
    detail: str = Field(description="For people: the cause and the fix.")


class Denied(Exception):
    def __init__(self, status: int, code: str, detail: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(detail)
        self.status, self.code, self.headers = status, code, headers or {}


# An empty text stands for the error's own.
_RESPONSES: dict[type[Exception], tuple[int, str, str]] = {
    AuthenticationError: (401, "unauthorized", "Send a valid token as `Authorization: Bearer TOKEN`."),
    exceptions.PermissionDenied: (403, "forbidden", "Your role does not allow this."),
    Http404: (404, "not_found", "There is no such thing, or it is not yours."),
    HttpError: (400, "bad_request", "The body must be JSON, in UTF-8, of at most 8 MB."),
    MultiPartParserError: (400, "bad_request", "The body is not valid multipart/form-data."),
    exceptions.BadRequest: (400, "bad_request", ""),
    exceptions.SuspiciousOperation: (400, "bad_request", "The request has too many parts, or a malformed one."),
    exceptions.ValidationError: (422, "invalid", ""),
    exceptions.RequestDataTooBig: (413, "too_large", "The body is larger than 8 MB."),
    Exists: (409, "exists", ""),
    KeyReused: (409, "key_reused", ""),
    Refused: (422, "refused", ""),
    ValidationError: (422, "invalid", ""),
    SchedulerError: (503, "cluster_unavailable", ""),
    **dict.fromkeys(
        (OperationalError, InterfaceError),
        (503, "database_unavailable", "The portal's database is not answering. Try again in a moment."),
    ),
    Exception: (500, "server_error", "The portal failed. The fault is in its log; tell an admin."),
}
KINDS = tuple(_RESPONSES)
_ALLOW_TOKENS = "With allow_tokens (--allow-tokens), it is stored all the same."


def answer(request: HttpRequest, error: Exception | type[Exception]) -> HttpResponse:
    if isinstance(error, Denied):
        return response(error.status, error.code, str(error), error.headers)
    status, code, detail = next(_RESPONSES[kind] for kind in type(error).__mro__ if kind in _RESPONSES)
    if isinstance(error, ValidationError):
        detail = " ".join(f"{_field_name(fault['loc'])}: {fault['msg']}." for fault in error.errors[:20])
    if isinstance(error, exceptions.ValidationError):
        detail = " ".join(error.messages)
        status, code = (429, "too_many") if getattr(error, "code", "") == "rate" else (status, code)
        status, code = (409, "stale") if getattr(error, "code", "") == "stale" else (status, code)
    if TOKEN in (getattr(error, "field", ""), getattr(error, "code", "")):
        detail = f"{detail or error} {_ALLOW_TOKENS}"
    if code in ("server_error", "database_unavailable"):
        logger.exception("%s %s failed", request.method, request.path)
    if code == "database_unavailable":
        return arrival.remember(request, response(status, code, detail, TRY_AGAIN))
    return response(status, code, detail or str(error))


def response(status: int, code: str, detail: str, headers: dict[str, str] | None = None) -> HttpResponse:
    challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    return JsonResponse({"code": code, "detail": detail}, status=status, headers=challenge | (headers or {}))


def _field_name(location: tuple[str | int, ...]) -> str:
    return next(part for part in reversed(location) if isinstance(part, str))[:100]
