"""These functions are the reviewers' side. A request is approved, or declined, once a quorum has voted that way."""

from typing import Any

from django.conf import settings
from django.core.exceptions import PermissionDenied, ValidationError
from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts import applying, audit, grants, people
from accounts.models import REVIEWING_ROLES, AccessRequest, Note, User, Vote
from accounts.notices import notify, notify_role

State = AccessRequest.State


def waiting_for(reviewer: User) -> QuerySet[AccessRequest]:
    """Return the requests that need this vote. One still undecided when all have voted goes back to them all."""
    pending = AccessRequest.objects.filter(state=State.PENDING).exclude(user=reviewer)
    has_voted = Exists(Vote.objects.filter(request=OuterRef("pk"), reviewer=reviewer))
    return pending.filter(~has_voted | ~_has_voters_left())


def is_deadlocked(request: AccessRequest) -> bool:
    return AccessRequest.objects.filter(~_has_voters_left(), pk=request.pk, state=State.PENDING).exists()


def _has_voters_left() -> Exists:
    votes = Vote.objects.filter(request=OuterRef(OuterRef("pk")), reviewer=OuterRef("pk"))
    return Exists(people.with_role(*REVIEWING_ROLES).filter(~Exists(votes)).exclude(pk=OuterRef("user")))


def counted_votes(request: AccessRequest) -> QuerySet[Vote]:
    """Return the votes of present reviewers. The vote of someone who has since left does not count."""
    return request.votes.filter(reviewer__is_active=True, reviewer__role__in=REVIEWING_ROLES)


@transaction.atomic
def vote(request: AccessRequest, reviewer: User, *, approves: bool, version: int, reason: str = "") -> AccessRequest:
    """Record a vote, replacing the reviewer's earlier one. `version` is that of the terms which they saw."""
    request = _lock_for_review(request, reviewer)
    if approves:
        _check_can_approve(request, version)
    elif not reason:
        raise ValidationError(_("Give a reason. The applicant will read it."))
    was_deadlocked = is_deadlocked(request)
    Vote.objects.update_or_create(request=request, reviewer=reviewer, defaults={"approves": approves, "reason": reason})
    action = "vote.approve" if approves else "vote.decline"
    audit.record(action, reviewer, request.user, f"{request.title}: {request.summary}. {reason}".strip())
    agreeing = counted_votes(request).filter(approves=approves)
    if agreeing.count() < settings.SITE.access.quorum:
        if not was_deadlocked and is_deadlocked(request):
            subject = _("Everyone has voted, and it is undecided: %s") % request.title
            body = _("It needs %d votes that agree. Change a vote, or have an admin make another reviewer.")
            body %= settings.SITE.access.quorum
            notify_role(REVIEWING_ROLES, subject, body, path=request.get_absolute_url(), but=request.user)
        return request
    request.state, request.decided_at = State.APPROVED if approves else State.DECLINED, timezone.now()
    reasons = [cast for cast in agreeing.select_related("reviewer") if cast.reason]
    Note.objects.bulk_create(Note(request=request, author=cast.reviewer, text=cast.reason) for cast in reasons)
    if approves:
        request.grant = grants.give(request)
    request.save()
    audit.record(f"request.{request.state}", reviewer, request.user, f"{request.title}: {request.summary}")
    subject = _("Your request was approved: %s") if approves else _("Your request was declined: %s")
    body = "\n\n".join([request.summary] * approves + [cast.reason for cast in reasons])
    notify(request.user, subject % request.title, body, path=request.get_absolute_url())
    return request


@transaction.atomic
def ask_question(request: AccessRequest, reviewer: User, text: str) -> None:
    request = _lock_for_review(request, reviewer)
    Note.objects.create(request=request, author=reviewer, text=text)
    request.state = State.QUESTION
    request.save()
    audit.record("request.questioned", reviewer, request.user, f"{request.title}: {text}")
    notify(request.user, _("A question about your request: %s") % request.title, text, path=request.get_absolute_url())


@transaction.atomic
def change_terms(request: AccessRequest, reviewer: User, terms: dict[str, Any]) -> None:
    """Change the terms, and drop the approvals that were given to the old ones."""
    request = _lock_for_review(request, reviewer)
    if terms == request.terms:
        return
    before = request.summary
    vars(request).update(terms, version=request.version + 1)
    request.save()
    request.votes.filter(approves=True).delete()
    Note.objects.create(request=request, author=reviewer, text=_("Changed the terms to: %s.") % request.summary)
    audit.record("request.changed", reviewer, request.user, f"{request.title}: from {before} to {request.summary}")


def _lock_for_review(request: AccessRequest, reviewer: User) -> AccessRequest:
    if not reviewer.is_reviewer:
        raise PermissionDenied
    if reviewer.pk == request.user_id:
        raise ValidationError(_("Nobody decides their own request. Another reviewer must."))
    return applying.lock_open_request(request)


def _check_can_approve(request: AccessRequest, version: int) -> None:
    if version != request.version:
        raise ValidationError(_("Another reviewer has just changed the terms. Read them, then vote again."))
    if request.ends_on < timezone.localdate():
        raise ValidationError(_("Its end date has passed. Change the terms first."))
    if not request.user.is_active:
        raise ValidationError(_("The applicant is suspended. An admin must restore them first."))
