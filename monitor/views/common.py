from typing import Any

from django.http import Http404, HttpResponse
from django.shortcuts import render

from accounts import people
from accounts.web import Request, query
from clusters.privacy import Viewer


def viewer_of(request: Request) -> Viewer:
    for cluster in request.clusters:
        if request.GET.get("cluster", "") in ("", cluster.name):
            return people.as_viewer(request.user, cluster)
    raise Http404


def asked(request: Request) -> dict[str, str]:
    return {name: query(request, name) for name in request.GET}


def show(request: Request, template: str, viewer: Viewer, **context: Any) -> HttpResponse:
    context |= {"viewer": viewer, "cluster": viewer.cluster, "clusters": request.clusters}
    return render(request, template, context, status=422 if request.method == "POST" else 200)
