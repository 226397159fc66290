"""These views follow a session, and go into it."""

from typing import Any
from uuid import UUID

from django.conf import settings
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.utils.translation import gettext as _
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET, require_POST

from accounts import people
from accounts.web import Request
from core import once
from jobs.views.guards import needs_shell
from schedulers.errors import SchedulerError
from workspace.sessions import catalog, passes, scripts, sessions, ssh_access, watching
from workspace.sessions.agent import wire
from workspace.sessions.models import Session
from workspace.sessions.views.lookup import own_session


@require_GET
@needs_shell
def index(request: Request) -> HttpResponse:
    mine, clusters = Session.objects.visible_to(request.user), people.shell_clusters_for(request.user)
    places = [
        {
            "cluster": cluster,
            "apps": [(app, catalog.icon(app.name, app.protocol)) for app in catalog.offered(cluster).values()],
            "jobs": sessions.running_jobs(request.user, cluster)[:50],
            "has_login_shell": catalog.allows_login_shell(cluster),
        }
        for cluster in clusters
    ]
    earlier = mine.exclude(job=None).filter(job__ended_at__isnull=False)[:5]
    queues = [people.as_viewer(request.user, cluster).queue_topic(only_own=True) for cluster in clusters]
    context = {"places": places, "live": mine.live(), "earlier": earlier, "queue_topics": queues}
    return render(request, "interactive/list.html" if request.htmx else "interactive/index.html", context)


@require_GET
def detail(request: Request, session_id: UUID) -> HttpResponse:
    session = own_session(request, session_id)
    if session.job and session.job.is_final:
        once.allow_again(session.get_absolute_url())
    context = _context(session) | {"ssh": ssh_access.directions(session)}
    return render(request, "interactive/detail_update.html" if request.htmx else "interactive/detail.html", context)


@require_GET
@never_cache
def enter(request: Request, session_id: UUID) -> HttpResponse:
    session = own_session(request, session_id)
    if session.protocol != "http" or session.state != "ready":
        return redirect(session)
    if not people.may_act_as(request.user, session.cluster, session.login):
        messages.error(request, _("You no longer have access to this cluster."))
    elif not settings.APPS_URL:
        messages.error(request, _("Web apps need an address of their own. Ask an admin to set PORTAL_APPS_URL."))
    else:
        sessions.keep_alive(session)
        path, mark = request.GET.get("next", "/")[:2000], request.GET.get("browser", "")
        return redirect(passes.entrance_url(session, request.session.session_key or "", path, mark))
    return redirect(session)


@require_GET
def view(request: Request, session_id: UUID, is_terminal: bool) -> HttpResponse:
    session = own_session(request, session_id)
    if not is_terminal and session.protocol != "vnc":
        return redirect(session)
    if session.state != "ended":
        passes.admit(session, request.session.session_key or "")
    if request.htmx and "closed" in request.GET:  # The shell may have ended.
        watching.look_soon(session.pk)
    return render(
        request,
        "interactive/view_status.html" if request.htmx else "interactive/view.html",
        _context(session) | {"is_terminal": is_terminal},
    )


@require_POST
def keep(request: Request, session_id: UUID) -> HttpResponse:
    session = own_session(request, session_id)
    sessions.keep_alive(session)
    return HttpResponse(status=204) if request.htmx else redirect(session)


@require_POST
def stop(request: Request, session_id: UUID) -> HttpResponse:
    session = own_session(request, session_id)
    try:
        sessions.stop(session)
    except SchedulerError as error:
        messages.error(request, str(error))
    return redirect(session if session.job else "interactive:index")


def _context(session: Session) -> dict[str, Any]:
    job, app = session.job, catalog.offered(session.config).get(session.app) if session.config else None
    is_missing = bool(job and job.exit_code == scripts.MISSING)
    is_not_private = bool(job and job.exit_code == wire.NOT_PRIVATE and session.protocol in ("http", "vnc"))
    return {"session": session, "job": job, "app": app, "is_missing": is_missing, "is_not_private": is_not_private}
