"""This error page tells a visitor that the database is down or its disk is full."""

import sys

from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string
from django.utils.translation import gettext as _
from django.views import defaults

from operations.logs import DATABASE_FAULTS
from portal.api import errors


def server_error(request: HttpRequest) -> HttpResponse:
    if not isinstance(error := sys.exception(), DATABASE_FAULTS):
        return defaults.server_error(request)
    if request.path.startswith("/api/"):
        return errors.answer(request, error)
    problem = _(
        "The portal's database is not answering. Jobs on the cluster are not affected. In a moment, reload this page "
        "to send it again: a job that is sent twice runs once."
    )
    return HttpResponse(render_to_string("problem.html", {"problem": problem}), status=503, headers=errors.TRY_AGAIN)
