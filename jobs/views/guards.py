"""Keeps the pages that need a login node from clusters that have none."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from django.http import HttpResponseBase
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.translation import gettext as _

from accounts import people
from accounts.web import Request, View, needs_cluster
from clusters.site import Cluster
from jobs.views.lookup import earlier_job


def needs_shell(view: View) -> View:
    @wraps(view)
    def guarded(request: Request, **arguments: Any) -> HttpResponseBase:
        if cluster := _lacking_login_node(request):
            problem = _("%s has no login node, so it has no files, software, sessions or batch scripts.")
            return render(request, "problem.html", {"problem": problem % cluster.label}, status=404)
        return view(request, **arguments)

    return needs_cluster(guarded)


def redirect_unless_slurm(name: str) -> Callable[[View], View]:
    """Redirect a link to a Slurm form to the view of this name, if the cluster is of another kind."""

    def decorate(view: View) -> View:
        with_shell = needs_shell(view)

        @needs_cluster
        @wraps(view)
        def guarded(request: Request, **arguments: Any) -> HttpResponseBase:
            if request.method == "GET":
                earlier = earlier_job(request)
                if _lacking_login_node(request) or (earlier and not earlier.supports.batch_scripts):
                    return redirect(f"{reverse(name)}?{request.GET.urlencode()}")
            return with_shell(request, **arguments)

        return guarded

    return decorate


def _lacking_login_node(request: Request) -> Cluster | None:
    """Return the cluster that the address names or, if the user has no other kind, their first."""
    clusters = people.clusters_for(request.user)
    named = [cluster for cluster in clusters if cluster.name == request.GET.get("cluster")] or clusters
    return None if any(cluster.supports.login_node for cluster in named) else next(iter(named), None)
