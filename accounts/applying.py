"""These functions are the applicant's side of a request for access."""

import hashlib
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts import audit, people
from accounts.models import REVIEWING_ROLES, AccessRequest, Grant, Note, SshKey, User
from accounts.notices import notify, notify_role
from clusters.look.models import Look

MAX_OPEN = 5
State = AccessRequest.State


def policy_text() -> str:
    return Look.current().policy or default_policy()


def default_policy() -> str:
    return settings.SITE.access.policy.strip() or _(
        "Use the cluster only for the course or project that you were given access for.\n\n"
        "Keep your account and your keys to yourself.\n\n"
        "Run heavy work as jobs, never on the login node, and end jobs that you no longer need.\n\n"
        "Keep your own copy of anything that you cannot afford to lose."
    )


def policy_version() -> str:
    """Return a digest of the policy's words. Those of the portal's general policy count as none."""
    words = policy_text().split()
    if words == default_policy().split():
        words = settings.SITE.access.policy.split()
    return hashlib.sha256(" ".join(words).encode()).hexdigest()


def has_accepted_policy(user: User) -> bool:
    return user.accepted_policy == policy_version()


@transaction.atomic
def accept_policy(user: User) -> None:
    if not has_accepted_policy(user):
        user.accepted_policy = policy_version()
        user.save(update_fields=["accepted_policy"])
        audit.record("policy.accepted", user, user, f"Version {policy_version()[:12]}")


def obstacle(user: User) -> str:
    """Return what the user must do before they can ask, or an empty string."""
    if settings.SITE.access.require_ssh_key and not SshKey.objects.usable().filter(user=user).exists():
        return _("Add an SSH key before you ask for access.")
    return "" if has_accepted_policy(user) else _("Accept the usage policy before you ask for access.")


@transaction.atomic
def ask(user: User, *, name: str = "", **fields: Any) -> AccessRequest:
    """Create a request. Asking again for the same thing, as a double click does, returns the open request."""
    user = people.locked(user)
    cluster = settings.SITE.cluster(fields["cluster"])
    if cluster is None or not cluster.takes_requests:
        raise ValidationError(_("This cluster takes no requests through the portal. Ask an admin."))
    if problem := obstacle(user):
        raise ValidationError(problem)
    open_requests = user.requests.filter(state__in=AccessRequest.OPEN)
    if duplicate := open_requests.filter(**fields).first():
        return duplicate
    if open_requests.count() >= MAX_OPEN:
        raise ValidationError(_("You have %d open requests. Wait for an answer, or withdraw one.") % MAX_OPEN)
    if name and not user.name:
        user.name = name
        user.save(update_fields=["name"])
    defaults = {"slurm_account": cluster.provisioning.slurm_account if cluster.provisioning else ""}
    request = AccessRequest.objects.create(user=user, **defaults | fields)
    audit.record("request.made", user, user, f"{request.title}: {request.summary}")
    subject = _("%(name)s asks for access: %(title)s") % {"name": user, "title": request.title}
    notify_role(REVIEWING_ROLES, subject, request.summary, path=request.get_absolute_url(), but=user)
    return request


@transaction.atomic
def renew(grant: Grant) -> AccessRequest:
    people.locked(grant.user)
    if pending := grant.requests.filter(state__in=AccessRequest.OPEN).first():
        return pending
    if grant.is_enrolment:
        raise ValidationError(_("This access lasts as long as its course or project does. Ask whoever leads it."))
    if not grant.is_renewable:
        raise ValidationError(_("This access runs until %s. You can renew it nearer the time.") % grant.ends_on)
    access, today = settings.SITE.access, timezone.localdate()
    start = grant.ends_on if grant.is_active else today
    ends_on = min(start + timedelta(days=access.default_days), today + timedelta(days=access.max_days))
    given_directly = {"cluster": grant.cluster, "title": grant.title, "kind": AccessRequest.Kind.PROJECT}
    asked = grant.requests.values("cluster", "title", "kind", "reason", "sponsor", "resources").first()
    details = asked or given_directly
    return ask(grant.user, **{**details, **grant.terms, "ends_on": ends_on}, grant=grant, is_renewal=True)


@transaction.atomic
def answer(request: AccessRequest, text: str) -> None:
    request = lock_open_request(request)
    askers = User.objects.filter(pk__in=request.notes.values("author"), role__in=REVIEWING_ROLES, is_active=True)
    for reviewer in askers.exclude(pk=request.user_id):
        notify(reviewer, _("%s has answered") % request.user, text, path=request.get_absolute_url())
    Note.objects.create(request=request, author=request.user, text=text)
    request.state = State.PENDING
    request.save()
    audit.record("request.answered", request.user, request.user, f"{request.title}: {text}")


@transaction.atomic
def withdraw(request: AccessRequest) -> None:
    request = lock_open_request(request)
    request.state, request.decided_at = State.WITHDRAWN, timezone.now()
    request.save()
    audit.record("request.withdrawn", request.user, request.user, request.title)


def lock_open_request(request: AccessRequest) -> AccessRequest:
    """Lock the applicant and return the request as it is now, if it is open. Call this inside a transaction."""
    people.locked(request.user)
    request = AccessRequest.objects.get(pk=request.pk)
    if not request.is_open:
        raise ValidationError(_("This request is already closed: %s.") % request.get_state_display().lower())
    return request
