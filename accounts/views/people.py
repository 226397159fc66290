"""Admins manage people and their accounts on these pages."""

from django.conf import settings
from django.contrib import messages
from django.core.exceptions import BadRequest
from django.db.models import Count, Prefetch, Q, QuerySet
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from django.views.decorators.http import require_GET, require_http_methods

from accounts import administering, limits, linking, provisioning
from accounts.audit import any_column_contains
from accounts.forms.access import TermsForm
from accounts.models import Account, Drift, Grant, Role, User
from accounts.provisioning import withdrawals
from accounts.web import Request, for_admins, form_page, page_of, query, show_validation_errors, submitted
from core.dispatch import enqueue
from core.live import topics

SHOWS = [*Role.choices, ("suspended", gettext_lazy("Suspended"))]


@require_GET
@for_admins
def index(request: Request) -> HttpResponse:
    rows = searched(request).annotate(key_count=Count("keys"))
    return render(request, "accounts/people.html", {"page": page_of(request, rows), "views": SHOWS})


def searched(request: Request) -> QuerySet[User]:
    """Return the people who fit the page's search, each with their `active_grants`."""
    rows = User.objects.all()
    for word in query(request).split()[:8]:
        named = any_column_contains(("name", "email", "cluster_username"), word)
        rows = rows.filter(named | Q(pk__in=Grant.objects.filter(title__icontains=word).values("user")))
    if show := query(request, "show"):
        rows = rows.filter(is_active=False) if show == "suspended" else rows.filter(role=show)
    active = Prefetch("grants", Grant.objects.active(), to_attr="active_grants")
    return rows.prefetch_related(active).order_by("name", "email", "pk")


@require_http_methods(["GET", "POST"])
@for_admins
def detail(request: Request, user_id: int) -> HttpResponse:
    person = get_object_or_404(User, pk=user_id)
    if request.method == "POST":
        with show_validation_errors(request):
            _apply_action(request, person)
            return redirect("accounts:person", person.pk)
    return form_page(
        request,
        "accounts/person_accounts.html" if request.htmx else "accounts/person.html",
        person=person,
        roles=Role.choices,
        events=person.audit_events.all()[:8],
        can_link=linking.can_link(person) and not settings.SITE.is_trial,
        can_unlink=linking.can_unlink(person),
        withdrawals=withdrawals.pending(person),
        mail_error=person.notices.values_list("mail_error", flat=True).first(),
    )


def _apply_action(request: Request, person: User) -> None:
    def given(name: str) -> str:
        return request.POST.get(name, "")[:5000].replace("\0", "").strip()

    match given("action"):
        case "role":
            administering.set_role(person, given("role"), by=request.user)
        case "suspend":
            administering.suspend(person, given("reason"), by=request.user)
        case "restore":
            administering.restore(person, by=request.user)
            messages.success(request, _("They can sign in again. Their old API tokens stay revoked."))
        case "link":
            administering.link_account(person, given("username"), by=request.user)
        case "unlink":
            administering.unlink_account(person, by=request.user)
        case "reset_second_factor":
            administering.reset_second_factor(person, by=request.user)
        case "end_standing_access":
            administering.end_standing_access(person, by=request.user)
        case "retry":
            provisioning.schedule_provisioning(person)
        case _:
            raise BadRequest


@require_http_methods(["GET", "POST"])
@for_admins
def grant(request: Request, grant_id: int) -> HttpResponse:
    item = get_object_or_404(Grant, pk=grant_id)
    is_ending = "end" in request.POST
    form = TermsForm(item, None if is_ending else submitted(request))
    if is_ending or form.is_valid():
        with show_validation_errors(request, None if is_ending else form):
            if is_ending:
                administering.end_grant(item, by=request.user)
            else:
                administering.change_grant(item, form.terms, by=request.user)
            return redirect("accounts:person", item.user_id)
    return form_page(request, "accounts/grant.html", item=item, form=form, gaps=limits.gaps_of(item))


@require_http_methods(["GET", "POST"])
@for_admins
def accounts(request: Request) -> HttpResponse:
    if request.method == "POST":
        enqueue("reconcile")
        messages.success(request, _("The check has started. Whatever it finds appears below."))
        return redirect("accounts:cluster_accounts")
    context = {
        "topics": [topics.ACCOUNTS],
        "stuck": Account.objects.filter(failures__gt=0).select_related("user")[:50],
        "in_hand": Account.objects.filter(failures=0).exclude(due_at=None).count(),
        "page": page_of(request, Drift.objects.select_related("account__user")),
    }
    return render(
        request, "accounts/account_faults.html" if request.htmx else "accounts/cluster_accounts.html", context
    )
