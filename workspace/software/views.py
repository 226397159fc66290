import re
from contextlib import suppress
from typing import Any

from django.contrib import messages
from django.core.cache import cache
from django.http import Http404, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.translation import gettext as _
from django.views.decorators.http import require_GET, require_http_methods

from accounts import credentials, people
from accounts.web import Request, form_page
from core import once
from jobs.views.guards import needs_shell
from schedulers.errors import Refused, SchedulerError
from schedulers.shell.software import Environment, Software, survey
from workspace.files.place import Place
from workspace.files.views.browse import place_of, upload_limits
from workspace.software import builds, changes, environments
from workspace.software.forms import SUGGESTED_IMAGES, BuildForm, ChangeForm, ContainerForm, EnvironmentForm
from workspace.spaces import filling
from workspace.spaces.models import Space

KEEP_SECONDS = 300
MAX_SPACES = 20


@require_http_methods(["GET", "POST"])
@needs_shell
def index(request: Request) -> HttpResponse:
    place = place_of(request)
    context: dict[str, Any] = {"place": place, "clusters": people.shell_clusters_for(request.user)}
    try:
        context["has"] = software = _software(place, fresh="again" in request.POST)
        if "kernel" in request.POST:
            chosen = next((found for found in software.environments if found.path == request.POST["kernel"]), None)
            if chosen is None:
                raise Refused(_("That environment is no longer there."))
            return redirect(builds.start(place, builds.kernel(chosen, software), once.key(request)))
    except SchedulerError as error:
        messages.error(request, str(error))
    return render(request, "software/index.html", context)


@require_http_methods(["GET", "POST"])
@needs_shell
def environment(request: Request) -> HttpResponse:
    return _build(request, EnvironmentForm, "software/environment.html")


@require_http_methods(["GET", "POST"])
@needs_shell
def container(request: Request) -> HttpResponse:
    return _build(request, ContainerForm, "software/container.html", images=SUGGESTED_IMAGES, **upload_limits())


@require_GET
@needs_shell
def suggestions(request: Request) -> HttpResponse:
    """List the environments for a form, the user's own and those of their spaces, and suggest modules and images."""
    place, has = place_of(request), None
    with suppress(SchedulerError):
        has = _software(place)
    spaces = list(Space.objects.offered_to(request.user).filter(cluster=place.cluster.name)[:MAX_SPACES])
    shared = {item.path for space in spaces for item in space.environments}
    own = [each for each in has.environments if each.path not in shared] if has else []
    groups = [(_("Yours"), own), *((_("From %s") % space, space.environments) for space in spaces)]
    context = {
        "has": has,
        "is_unknown": has is None,
        "spaces": spaces,
        "groups": [(title, listed) for title, listed in groups if listed],
        "conda_module": "".join(has.modules_for("conda")) if has else "",
    }
    return render(request, "software/suggestions.html", context)


@require_http_methods(["GET", "POST"])
@needs_shell
def change(request: Request) -> HttpResponse:
    place = place_of(request)
    try:
        has, path = _software(place), request.GET.get("path")
        chosen = next((found for found in has.environments if found.path == path), None)
        if chosen is None:
            raise Refused(_("That environment is no longer there."))
        contents = environments.look(place, chosen)
    except SchedulerError as error:
        messages.error(request, str(error))
        return redirect(reverse("software:index", query={"cluster": place.cluster.name}))
    is_change = request.method == "POST" and not {"rebuild", "delete"} & set(request.POST)
    form, trouble = ChangeForm(chosen, contents.packages, request.POST if is_change else None), None
    try:
        if request.method == "POST" and (not is_change or form.is_valid()):
            return _act_on(request, place, chosen, contents, form)
    except SchedulerError as error:
        trouble = error
    context = {"chosen": chosen, "contents": contents, "users": environments.users(place, chosen), "trouble": trouble}
    return form_page(request, "software/change.html", form=form, **context)


def _act_on(
    request: Request, place: Place, chosen: Environment, contents: environments.Contents, form: ChangeForm
) -> HttpResponse:
    despite, has = request.POST.get("despite", "").split(), _software(place)
    if "delete" in request.POST:
        try:
            environments.delete(place, chosen, despite=despite)
        finally:
            cache.delete(_cache_key(place))
        messages.success(request, _("The environment %s is deleted.") % chosen.name)
        return redirect(reverse("software:index", query={"cluster": place.cluster.name}))
    if obstacle := contents.why_fixed if form.is_bound else contents.why_kept:
        raise Refused(obstacle)
    environments.refuse_if_used(place, chosen, despite)
    recipe = form.recipe(has) if form.is_bound else changes.rebuild(chosen, has)
    return redirect(builds.start(place, recipe, once.key(request)))


def _build(request: Request, form_class: type[BuildForm], template: str, **context: Any) -> HttpResponse:
    space = _space_of(request)
    place, nothing = Place.of(request.user, space.cluster) if space else place_of(request), Software([], [], [], [])
    if request.method == "GET":
        return form_page(request, template, form=form_class(nothing, space=space), place=place, **context)
    try:
        form = form_class(_software(place, fresh=True), request.POST, request.FILES, space=space)
        if form.is_valid():
            if space:
                return redirect(filling.start(request.user, space, form.recipe(), once.key(request)))
            return redirect(builds.start(place, form.recipe(), once.key(request)))
    except SchedulerError as error:
        form = form_class(Software([], [], [], ["conda", "apptainer"]), request.POST, request.FILES, space=space)
        form.add_error(None, str(error))
    return form_page(request, template, form=form, place=place, **context)


def _space_of(request: Request) -> Space | None:
    """Return the space that the address asks to build in."""
    key = request.GET.get("space", "")
    if key and not re.fullmatch("[0-9]{1,15}", key):
        raise Http404
    return filling.target(request.user, int(key)) if key else None


def _software(place: Place, *, fresh: bool = False) -> Software:
    """Return the user's software, cached for some minutes or until one of their jobs ends."""
    key = _cache_key(place)
    found: Software | None = None if fresh else cache.get(key)
    if found is None:
        found = survey(credentials.web_shell(place.cluster), as_user=place.login)
        cache.set(key, found, KEEP_SECONDS)
    return found


def _cache_key(place: Place) -> str:
    last = place.user.jobs.exclude(ended_at=None).order_by("-ended_at").values_list("pk", flat=True).first()
    return f"software:{place.user.pk}:{place.cluster.name}:{last}"
