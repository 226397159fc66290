from typing import Any

from django.conf import settings
from django.contrib.auth.decorators import login_not_required
from django.db import DatabaseError, connection
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render
from django.utils.translation import gettext as _
from django.views.decorators.http import require_safe

from accounts import people
from accounts.models import User
from portal.demo.sample_users import has_samples


@login_not_required
@require_safe
def healthz(request: HttpRequest) -> HttpResponse:
    try:
        with connection.cursor() as cursor:
            cursor.execute("SELECT 1")
    except DatabaseError:
        return JsonResponse({"status": "the database does not answer"}, status=503)
    return JsonResponse({"status": "ok"})


def csrf_failure(request: HttpRequest, reason: str = "") -> HttpResponse:
    problem = _("The form had expired. Go back, copy what you typed, reload the page and send it again.")
    return render(request, "problem.html", {"problem": problem}, status=403)


def page_context(request: HttpRequest) -> dict[str, Any]:
    user = getattr(request, "user", None)
    return {
        "portal": settings.SITE,
        "mail_folder": getattr(settings, "EMAIL_FILE_PATH", None),
        "has_samples": has_samples,
        "has_cluster": lambda: isinstance(user, User) and bool(people.clusters_for(user)),
    }
