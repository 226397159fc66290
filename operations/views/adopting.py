"""On these pages an admin adopts a cluster's users, and hands its accounts over and back."""

from dataclasses import asdict
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.contrib import messages
from django.core import signing
from django.core.exceptions import BadRequest
from django.core.paginator import Paginator
from django.http import Http404, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone
from django.utils.translation import gettext as _
from django.views.decorators.http import require_http_methods

from accounts import audit, identities
from accounts.models import Adoption, Resident, User
from accounts.web import PAGE_SIZE, Request, for_admins, form_page, page_of, query, submitted
from clusters import snapshots
from clusters.site import Cluster
from courses.models import Course
from operations.adopting import enrolling, following, handover
from operations.adopting.forms import HandoverForm, ListForm
from schedulers.errors import SchedulerError

_SALT = "operations.adopting"


@require_http_methods(["GET", "POST"])
@for_admins
def index(request: Request) -> HttpResponse:
    clusters = following.clusters()
    cluster = next((other for other in clusters if other.name == query(request, "cluster")), next(iter(clusters), None))
    form = ListForm(submitted(request), request.FILES or None)
    context: dict[str, Any] = {"clusters": clusters, "cluster": cluster, "form": form}
    if cluster is None:
        return form_page(request, "operations/adopt.html", **context)
    try:
        if "draft" in request.POST:
            found = following.adopt_on_worker(cluster.name, request.user.pk, _unsigned(request.POST["draft"]), False)
            messages.success(request, _("Adopted. People who can sign in and run jobs: %d.") % len(found.admitted))
            return redirect(request.get_full_path())
        if form.is_valid():
            return _preview(request, cluster, form)
    except SchedulerError as error:
        messages.error(request, str(error))
    return form_page(request, "operations/adopt.html", **context, **_as_adopted(request, cluster))


def _preview(request: Request, cluster: Cluster, form: ListForm) -> HttpResponse:
    listing = form.cleaned_data["file"]
    listed = listing and list(map(asdict, listing.people))
    found = following.adopt_on_worker(cluster.name, request.user.pk, listed, True)
    context = {"cluster": cluster, "found": found, "listing": listing, "shown": PAGE_SIZE}
    context |= {"has_addresses": listing and any(person.email for person in listing.people)}
    draft = signing.dumps(listed, salt=_SALT, compress=True)
    return render(request, "operations/adopt_preview.html", context | {"draft": draft})


def _as_adopted(request: Request, cluster: Cluster) -> dict[str, Any]:
    adoption = Adoption.objects.filter(cluster=cluster.name).first()
    if adoption is None:
        return {}
    everyone, word = Resident.objects.filter(cluster=cluster.name), query(request)
    context = {"adoption": adoption, "admitted": everyone.admitted().count(), "domain": identities.link_domain(cluster)}
    context |= {"history_from": snapshots.state(cluster).history_from}
    if query(request, "show") == "projects":
        courses = {course.account: course for course in Course.objects.filter(cluster=cluster.name)}
        matching = (row for row in adoption.projects if word.lower() in f"{row['account']} {row['title']}".lower())
        projects = [row | {"course": courses.get(row["account"])} for row in matching]
        shown = Paginator(projects, PAGE_SIZE).get_page(request.GET.get("page"))
        read_only = handover.why_read_only(cluster)
        obstacles = {} if read_only else handover.obstacles(cluster, [row["account"] for row in shown])
        for project in shown:
            project["obstacle"] = obstacles.get(project["account"])
        return context | {"shows_projects": True, "page": shown, "read_only": read_only}
    page = page_of(request, everyone.filter(audit.any_column_contains(("username", "name"), word)))
    linked = User.objects.filter(account_existed=True, cluster_username__in=[row.username for row in page])
    holders = {user.cluster_username: user for user in linked}
    for row in page:
        row.holder = holders.get(row.username)
    return context | {"page": page}


@require_http_methods(["GET", "POST"])
@for_admins
def account(request: Request) -> HttpResponse:
    """Show what handing an account over or back would change, and then do it."""
    cluster, name = settings.SITE.cluster(query(request, "cluster")), query(request, "account")
    adoption = cluster and Adoption.objects.filter(cluster=cluster.name).first()
    if not (cluster and adoption and name):
        return redirect("operations:adopt")
    project = next((row for row in adoption.projects if row["account"] == name), None)
    course, context = handover.project_of(cluster, name), {"cluster": cluster, "account": name}
    if not (project or course):
        raise Http404
    try:
        if course:
            return _hand_back(request, cluster, course, context)
        if not (problem := handover.obstacle(cluster, name)):
            return _hand_over(request, cluster, project or {}, context)
    except SchedulerError as error:
        problem = str(error)
    return form_page(request, "operations/hand_over.html", problem=problem, **context)


def _hand_over(request: Request, cluster: Cluster, project: dict[str, Any], context: dict[str, Any]) -> HttpResponse:
    name = project["account"]
    present, members = handover.show_on_worker(cluster.name, name), enrolling.members_of(cluster, name)
    together = int(present.account["GrpTRES"].rpartition("=")[2])
    initial = {
        "title": project["title"],
        "lead": next((user.cluster_username for user in members if user.cluster_username in project["leads"]), None),
        "ends_on": timezone.localdate() + timedelta(days=settings.SITE.access.max_days),
        "gpus": together if together > 0 else settings.SITE.access.max_gpus,
        "all_gpus": together if together > 0 else None,
    }
    form = HandoverForm(members, submitted(request), initial)
    if not form.is_valid():
        return form_page(request, "operations/hand_over.html", form=form, **context)
    terms = dict(form.cleaned_data)
    lead, changes = terms.pop("lead"), handover.changes_of_handing_over(cluster, name, present, terms)
    if _has_seen(request, seen := _digest(changes, terms, lead.pk)):
        course = handover.hand_over(cluster, name, request.user, lead, terms)
        messages.success(request, _("The account %s is now a project in the portal.") % name)
        return redirect(course)
    return render(request, "operations/hand_over.html", context | {"form": form, "changes": changes, "seen": seen})


def _hand_back(request: Request, cluster: Cluster, course: Course, context: dict[str, Any]) -> HttpResponse:
    changes = handover.changes_of_handing_back(handover.show_on_worker(cluster.name, course.account))
    if _has_seen(request, seen := _digest(changes)):
        handover.hand_back_on_worker(cluster.name, course.account, request.user.pk)
        messages.success(request, _("The account %s is handed back.") % course.account)
        return redirect("operations:adopt")
    return form_page(request, "operations/hand_back.html", course=course, changes=changes, seen=seen, **context)


def _digest(*shown: object) -> str:
    return signing.Signer(salt=_SALT).signature(repr(shown))


def _has_seen(request: Request, digest: str) -> bool:
    """Say whether the admin has confirmed these very changes."""
    if request.POST.get("seen", digest) != digest:
        messages.warning(request, _("Nothing was done, because this differs from what you saw. Read it again."))
    return request.POST.get("seen") == digest


def _unsigned(draft: str) -> Any:
    try:
        return signing.loads(draft, salt=_SALT)
    except signing.BadSignature as error:
        raise BadRequest("The form is damaged. Open its page again.") from error
