"""These views follow a session, and go into it."""

import re
from typing import Any
from urllib.parse import quote, urlencode
from uuid import UUID

from django.conf import settings
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.translation import gettext as _
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET, require_POST
from django_htmx.http import HttpResponseClientRefresh

from accounts import people
from accounts.web import Request, show_validation_errors
from core import once
from jobs.views.guards import needs_shell
from schedulers.errors import SchedulerError
from workspace.sessions import catalog, passes, scripts, sessions, ssh_access, staff_access, watching
from workspace.sessions.agent import wire
from workspace.sessions.models import Invitation, Session
from workspace.sessions.views.lookup import own_session, usable_session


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
    invited = set(Invitation.objects.open().filter(session__owner=request.user).values_list("session", flat=True))
    context = {"invited": invited, "places": places, "live": mine.live(), "earlier": earlier, "queue_topics": queues}
    context["clusters"] = clusters
    return render(request, "interactive/list.html" if request.htmx else "interactive/index.html", context)


@require_GET
def detail(request: Request, session_id: UUID) -> HttpResponse:
    session = own_session(request, session_id)
    if session.job and session.job.is_final:
        once.allow_again(session.get_absolute_url())
        once.allow_again(session.opening_url)
    opens_when_ready = "open" in request.GET and session.protocol == "http"
    onward = {"next": request.GET["next"][:2000]} if "next" in request.GET else {}
    if opens_when_ready and session.state == "ready":  # After a reload, Back from the app skips this page.
        entrance = reverse("interactive:open", args=[session.pk], query=onward)
        return HttpResponseClientRefresh() if request.htmx else redirect(entrance)
    query = "?" + urlencode({"was": session.state} | ({"open": "1"} | onward if opens_when_ready else {}))
    context = _context(session) | {"ssh": ssh_access.directions(session), "access": staff_access.access_to(session)}
    context |= {"opens_when_ready": opens_when_ready, "update_url": request.path + query}
    opening_url = session.opening_url_to(onward.get("next", ""))
    context |= {"own_url": opening_url if opens_when_ready else session.get_absolute_url()}
    return render(request, "interactive/detail_update.html" if request.htmx else "interactive/detail.html", context)


@require_GET
@never_cache
def enter(request: Request, session_id: UUID) -> HttpResponse:
    if (found := usable_session(request, session_id)) is None:
        return _turn_away(request)
    session, visit = found
    page = redirect("interactive:terminal", session.pk) if visit else redirect(session)
    if session.protocol != "http" or session.state != "ready":
        return page
    if not people.may_act_as(session.owner, session.cluster, session.login):
        messages.error(request, _("You no longer have access to this cluster."))
    elif not settings.APPS_URL:
        messages.error(request, _("Web apps need an address of their own. Ask an admin to set PORTAL_APPS_URL."))
    else:
        sessions.keep_alive(session)
        path, mark = request.GET.get("next", _first_path(session, bool(visit)))[:2000], request.GET.get("browser", "")
        if session.app == catalog.JUPYTER and "Mobi" in request.headers.get("User-Agent", ""):
            path = _on_a_phone(path)
        return redirect(passes.entrance_url(session, request.session.session_key or "", path, mark, visit))
    return page


@require_GET
def view(request: Request, session_id: UUID, is_terminal: bool) -> HttpResponse:
    if (found := usable_session(request, session_id)) is None:
        return _turn_away(request)
    session, visit = found
    if not is_terminal and session.protocol != "vnc":
        return redirect(staff_access.entrance(session) if visit else session)
    if session.state != "ended":
        passes.admit(session, request.session.session_key or "", visit)
    if request.htmx and "closed" in request.GET:  # The shell may have ended.
        watching.look_soon(session.pk)
    return render(
        request,
        "interactive/view_status.html" if request.htmx else "interactive/view.html",
        _context(session) | {"is_terminal": is_terminal, "visit": visit, "access": staff_access.access_to(session)},
    )


@require_POST
def staff(request: Request, session_id: UUID) -> HttpResponse:
    session = own_session(request, session_id)
    with show_validation_errors(request):
        if "end" in request.POST:
            staff_access.end(session, request.user, "its owner ended it")
            messages.success(request, _("The staff can no longer come in."))
        else:
            offered = {str(minutes): minutes for minutes in staff_access.MINUTES}
            staff_access.invite(session, offered.get(request.POST.get("minutes", ""), 0))
    return redirect(session)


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


def _turn_away(request: Request) -> HttpResponse:
    if request.htmx:
        return HttpResponseClientRefresh()
    messages.info(request, _("You can no longer come into that session. Its owner can let you in again."))
    return redirect("home")


def _first_path(session: Session, is_visitor: bool) -> str:
    """Return where the app opens. A visitor gets a workspace of their own, so that the owner's tabs stay put."""
    if session.app != catalog.JUPYTER or not (is_visitor or session.notebook):
        return "/"
    return f"/lab{'/workspaces/staff' * is_visitor}{f'/tree/{quote(session.notebook)}' if session.notebook else ''}"


def _on_a_phone(path: str) -> str:
    """Return the address in JupyterLab's simple interface, which starts without the list of files.

    A phone gets a workspace of its own, because the usual one remembers that the list was open.
    """
    found = re.fullmatch(r"/|/lab(?:/workspaces/(staff))?(/tree/.*)?", path)
    return f"/doc/workspaces/{'staff-' if found[1] else ''}phone{found[2] or ''}" if found else path


def _context(session: Session) -> dict[str, Any]:
    job, app = session.job, catalog.offered(session.config).get(session.app) if session.config else None
    is_missing = bool(job and job.exit_code == scripts.MISSING)
    is_not_private = bool(job and job.exit_code == wire.NOT_PRIVATE and session.protocol in ("http", "vnc"))
    lacks_kernel = bool(job and job.exit_code == scripts.NO_KERNEL and session.notebook)
    faults = {"is_missing": is_missing, "is_not_private": is_not_private, "lacks_kernel": lacks_kernel}
    return {"session": session, "job": job, "app": app, **faults}
