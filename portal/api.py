"""The root of /api/v1. Every route needs a bearer token, and every error is {code, detail}."""

from django.core import exceptions
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from ninja import NinjaAPI
from ninja.errors import AuthenticationError, HttpError, ValidationError
from ninja.security import HttpBearer

from accounts import api as keys
from accounts import tokens
from accounts.models import User
from jobs import api as jobs
from jobs import cluster_api as clusters
from jobs.submission import KeyReused
from schedulers.errors import Refused, SchedulerError


class Token(HttpBearer):
    def authenticate(self, request: HttpRequest, token: str) -> User | None:
        if user := tokens.user_of_token(token):
            request.user = user
        return user


api = NinjaAPI(title="GPU Portal", version="1", urls_namespace="api", auth=Token(), docs_url=None)
api.add_router("clusters", clusters.router)
api.add_router("jobs", jobs.router)
api.add_router("keys", keys.router)

# An empty text stands for the error's own.
_ERRORS: dict[type[Exception], tuple[int, str, str]] = {
    AuthenticationError: (401, "unauthorized", "Send a valid token as `Authorization: Bearer TOKEN`."),
    Http404: (404, "not_found", "There is no such thing, or it is not yours."),
    HttpError: (400, "bad_request", "The body must be JSON, of at most 8 MB."),
    exceptions.ValidationError: (422, "invalid", ""),
    exceptions.RequestDataTooBig: (413, "too_large", "The body is larger than 8 MB."),
    KeyReused: (409, "key_reused", ""),
    Refused: (422, "refused", ""),
    ValidationError: (422, "invalid", ""),
    SchedulerError: (503, "cluster_unavailable", ""),
}


def _answer(request: HttpRequest, error: Exception | type[Exception]) -> HttpResponse:
    status, code, detail = next(_ERRORS[kind] for kind in type(error).__mro__ if kind in _ERRORS)
    if isinstance(error, ValidationError):
        detail = " ".join(f"{fault['loc'][-1]}: {fault['msg']}." for fault in error.errors)
    if isinstance(error, exceptions.ValidationError):
        detail = " ".join(error.messages)
        status, code = (429, "too_many") if error.code == "rate" else (status, code)
    return JsonResponse({"code": code, "detail": detail or str(error)}, status=status)


for _kind in _ERRORS:
    api.add_exception_handler(_kind, _answer)
