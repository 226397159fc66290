"""These views report the portal's health to a load balancer, to Prometheus and to admins."""

from importlib.metadata import version

from django.conf import settings
from django.contrib.auth.decorators import login_not_required
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render
from django.utils.crypto import constant_time_compare
from django.views.decorators.http import require_GET, require_safe

from accounts.web import Request, for_admins
from operations import health, metrics
from operations.findings import find

FINDINGS_SECONDS = 10  # A broker that has died or a disk that has filled announces nothing.
_ORDER = ("FAIL", "warn", "ok")


@login_not_required
@require_safe
def ready(request: HttpRequest) -> HttpResponse:
    """Check only the database. Jobs are taken while the broker or a cluster is down, so neither counts here."""
    if find("database", health.database).level == "ok":
        return JsonResponse({"status": "ready"})
    return JsonResponse({"status": "the database does not answer, or belongs to another release"}, status=503)


@login_not_required
@require_safe
def scrape(request: HttpRequest) -> HttpResponse:
    if not settings.METRICS_TOKEN:
        raise Http404
    if not constant_time_compare(request.headers.get("Authorization", ""), f"Bearer {settings.METRICS_TOKEN}"):
        message = "Send PORTAL_METRICS_TOKEN as a bearer token.\n"
        return HttpResponse(message, "text/plain", status=401, headers={"WWW-Authenticate": "Bearer"})
    return HttpResponse(metrics.exposition(), "text/plain; version=0.0.4; charset=utf-8")


@require_GET
@for_admins
def overview(request: Request) -> HttpResponse:
    findings = [find(name, check) for name, check in health.checks().items()]
    findings.sort(key=lambda finding: _ORDER.index(finding.level))
    context = {"findings": findings, "release": version("gpu-portal"), "lifetime": FINDINGS_SECONDS}
    return render(request, "operations/findings.html" if request.htmx else "operations/health.html", context)
