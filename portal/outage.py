"""What a visitor and the log are told while the database is down or its disk is full."""

import logging
import sys

from django.db import InterfaceError, OperationalError
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.template.loader import render_to_string
from django.utils.translation import gettext as _
from django.views import defaults

FAULTS = (OperationalError, InterfaceError)
_TRY_AGAIN = {"Retry-After": "10"}


def server_error(request: HttpRequest) -> HttpResponse:
    if not isinstance(sys.exception(), FAULTS):
        return defaults.server_error(request)
    if request.path.startswith("/api/"):
        return api_answer()
    words = _(
        "The portal's database is not answering. Jobs on the cluster are not affected. In a moment, reload this page "
        "to send it again: a job that is sent twice runs once."
    )
    return HttpResponse(render_to_string("problem.html", {"problem": words}), status=503, headers=_TRY_AGAIN)


def api_answer() -> HttpResponse:
    words = "The portal's database is not answering. Try again in a moment."
    return JsonResponse({"code": "database_unavailable", "detail": words}, status=503, headers=_TRY_AGAIN)


class InOneLine(logging.Filter):
    """A traceback for each of a crowd's requests would say nothing more, and fill a disk."""

    def filter(self, record: logging.LogRecord) -> bool:
        if record.exc_info and isinstance(error := record.exc_info[1], FAULTS):
            record.msg, record.args, record.exc_info = "The database failed: %s", (str(error),), None
        return True
