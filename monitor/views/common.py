from collections.abc import Callable
from dataclasses import replace
from typing import Any

from django.http import Http404, HttpResponse
from django.shortcuts import render
from django.utils.translation import get_language

from accounts import people
from accounts.web import Request, query
from clusters import memo
from clusters.models import QueueEntry
from clusters.privacy import Viewer
from jobs.models import Job


def viewer_of(request: Request) -> Viewer:
    for cluster in people.clusters_for(request.user):
        if request.GET.get("cluster", "") in ("", cluster.name):
            return people.as_viewer(request.user, cluster)
    raise Http404


def asked(request: Request) -> dict[str, str]:
    return {name: query(request, name) for name in request.GET}


def show(request: Request, template: str, viewer: Viewer, **context: Any) -> HttpResponse:
    context |= {"viewer": viewer, "cluster": viewer.cluster, "clusters": people.clusters_for(request.user)}
    return render(request, template, context, status=422 if request.method == "POST" else 200)


def live(request: Request, draw: Callable[[Request, Viewer], HttpResponse]) -> HttpResponse:
    """In a crowd, all who have no job in the queue get the same update, drawn for a login that nobody can have."""
    viewer = viewer_of(request)
    is_plain = request.htmx and set(request.GET) <= {"cluster"} and "With-Menu" not in request.headers
    if not (is_plain and memo.is_crowded()) or viewer.is_admin or viewer.login in _queued(viewer.cluster.name):
        return draw(request, viewer)
    key = (request.get_full_path(), viewer.cluster.name, get_language())
    return HttpResponse(memo.shared(key, lambda: draw(request, replace(viewer, login="-")).content))


def _queued(cluster: str) -> set[str]:
    logins = QueueEntry.objects.values_list("user", flat=True)
    unsent = Job.objects.unsent().filter(cluster=cluster).values_list("login", flat=True).order_by()
    return memo.shared(("queued", cluster), lambda: set(logins.filter(cluster=cluster).order_by().union(unsent)))
