"""These views start a session, a shell, or a notebook as a batch job."""

from typing import Any
from uuid import UUID

from django.contrib import messages
from django.http import Http404, HttpResponse, QueryDict
from django.shortcuts import redirect, render
from django.views.decorators.http import require_GET, require_http_methods, require_POST

from accounts import people
from accounts.web import Request, limit_rate, show_validation_errors
from core import once
from jobs import importing
from jobs.checks.problem import Problem
from jobs.checks.review import Proposal, review
from jobs.choices import NO_GPU
from jobs.forms import DEFAULTS
from jobs.secrets import moving
from jobs.views import drafts
from jobs.views.guards import needs_shell
from jobs.views.lookup import own_job
from schedulers.errors import SchedulerError
from schedulers.slurm.script import scan
from workspace.files.place import Place
from workspace.sessions import catalog, scripts, sessions
from workspace.sessions.forms import NotebookForm, SessionForm
from workspace.sessions.models import Session
from workspace.sessions.views.lookup import own_session

Form = SessionForm | NotebookForm
_LINKED = ("cluster", "account", "gpu", "folder", "environment_kind", "environment", "container", "notebook")
_LINKED_SIZE = ("gpus", "cpus", "memory", "time", "partition", "qos", "nodelist")


@require_http_methods(["GET", "POST"])
@needs_shell
def new(request: Request, app_name: str) -> HttpResponse:
    data = request.POST if request.method == "POST" else initial_data(request, app_name)
    form = SessionForm(request.user, data, app_name, lenient=request.method == "GET" or bool(request.htmx))
    if form.app is None:
        raise Http404
    return _handle(request, form)


@require_http_methods(["GET", "POST"])
@needs_shell
def notebook(request: Request) -> HttpResponse:
    data = request.POST if request.method == "POST" else initial_data(request)
    form = NotebookForm(request.user, data, lenient=request.method == "GET" or bool(request.htmx))
    return _handle(request, form)


@require_GET
def installing(request: Request, job_id: UUID) -> HttpResponse:
    return render(request, "interactive/installing.html", {"installing": own_job(request, job_id)})


@require_POST
@needs_shell
def shell(request: Request) -> HttpResponse:
    cluster = Place.of(request.user, request.POST.get("cluster", "")).cluster
    with show_validation_errors(request):
        limit_rate(request, "shell")
        try:
            session = sessions.open_shell(request.user, cluster, request.POST.get("job", ""))
            return redirect("interactive:terminal", session.pk)
        except SchedulerError as error:
            messages.error(request, str(error))
    return redirect("interactive:index")


def _handle(request: Request, form: Form) -> HttpResponse:
    if request.htmx and request.method == "POST":
        redraw = form.shape != request.POST.get("_shape")
        context = {"form": form, "redraw": redraw, "is_update": True}
        return render(request, "interactive/preview.html", context | _preview(form))
    if request.method == "GET" or not form.is_valid():
        return _page(request, form)
    user, cluster, app, key = request.user, form.choices.cluster, form.app, once.key(request)
    assert app
    try:
        if "install" in request.POST:
            job = sessions.install(user, cluster, app, form.recipe(), key)
            once.note_act(request)
            return _page(request, form, installing=job)
        if "anyway" not in request.POST:
            if problems := problems_of(form):
                words, stores_token = [problem.message for problem in problems], moving.warns_of_storing(problems)
                return _page(request, form, problems=words, held_back=True, stores_token=stores_token)
            if sessions.is_missing(user, cluster, app, form.recipe()):
                if not app.packages:
                    return _page(request, form, problems=[catalog.missing_words(app)], held_back=True)
                return _page(request, form, is_missing=True, held_back=True)
        started = form.start(key, allow_unmovable=drafts.allows_unmovable(request))
        if isinstance(started, Session) and "open" in request.POST:
            return redirect(started.opening_url_to(request.POST.get("next", "")))
        return redirect(started)
    except SchedulerError as error:
        return _page(request, form, refusal=error)


def problems_of(form: Form) -> list[Problem]:
    """Return the problems in what the user chose, without the portal's own log folder and lines that start the app."""
    chosen = Proposal(form.user, form.choices.cluster, scripts.chosen(form.recipe()))
    found = review(chosen).problems
    return [problem for problem in found if problem.holds_back and problem.code != "no-program"]


def initial_data(request: Request, app_name: str = "") -> QueryDict:
    """Return the form's data as it was for the session named, or else for the user's last of this app."""
    clusters = people.shell_clusters_for(request.user)
    cluster = people.cluster_for(request.user, request.GET.get("cluster", "")) or next(
        (cluster for cluster in clusters if app_name in catalog.offered(cluster)), clusters[0]
    )
    typed: dict[str, Any] = DEFAULTS | {"cluster": cluster.name, "time": "2h"}
    if app := catalog.offered(cluster).get(app_name):
        typed |= {} if app.wants_gpu else {"gpu": NO_GPU}
        typed |= {"time": f"{longest}m"} if (longest := catalog.longest_minutes(cluster) or 120) < 120 else {}
    last = request.user.sessions.filter(
        cluster=cluster.name, app=app_name, typed__isnull=False, started_from=""
    ).first()
    if earlier := own_session(request, request.GET["from"]) if "from" in request.GET else last:
        typed |= earlier.typed or {}
    typed |= {name: request.GET[name] for name in (*_LINKED, *_LINKED_SIZE) if name in request.GET}
    if not earlier and "cpus" not in request.GET:  # A link that gives the cores gives a size of its own.
        data, user = importing.form_data(typed), request.user
        form = SessionForm(user, data, app_name, lenient=True) if app_name else NotebookForm(user, data, lenient=True)
        typed |= form.first_size()
    return importing.form_data(typed)


def _preview(form: Form) -> dict[str, Any]:
    recipe, offer = form.recipe(), form.choices.offer
    words = offer.stock.type.count_of(recipe.gpus) if offer else ""
    script = form.script()
    fit = Proposal(form.user, form.choices.cluster, script).fit(scan(script)[0])
    return {"recipe": recipe, "script": script, "choices": form.choices, "gpu_words": words, "fit": fit}


def _page(request: Request, form: Form, **context: Any) -> HttpResponse:
    context |= {"is_missing": True} if request.method == "GET" and "missing" in request.GET else {}
    context["opens_when_ready"] = "open" in request.GET or "open" in request.POST
    context["onward"] = request.POST.get("next") or request.GET.get("next", "")
    return drafts.page(request, "interactive/new.html", form, **_preview(form), **context)
