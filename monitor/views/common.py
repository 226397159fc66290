from typing import Any

from django.http import Http404, HttpResponse

from accounts import people
from accounts.web import Request, form_page, query
from clusters.privacy import Viewer


def viewer_of(request: Request) -> Viewer:
    for cluster in request.clusters:
        if request.GET.get("cluster", "") in ("", cluster.name):
            return people.as_viewer(request.user, cluster)
    raise Http404


def asked(request: Request) -> dict[str, str]:
    return {name: query(request, name) for name in request.GET}


def show(request: Request, template: str, viewer: Viewer, **context: Any) -> HttpResponse:
    return form_page(request, template, viewer=viewer, cluster=viewer.cluster, clusters=request.clusters, **context)
