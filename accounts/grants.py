"""These functions give, change and end grants, and warn people before a grant expires."""

from datetime import timedelta
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts import audit, people
from accounts.models import AccessRequest, Grant, Note, User, Withdrawal
from accounts.notices import notify
from accounts.provisioning import schedule_provisioning, withdrawals

PAGE = "/access/"


def give(request: AccessRequest) -> Grant:
    grant = request.grant or Grant(user=request.user, cluster=request.cluster, title=request.title)
    vars(grant).update(request.terms, ended_at=None, warned_days=None)
    start(grant)
    return grant


def start(grant: Grant) -> None:
    grant.save()
    withdrawals.cancel(grant.user, Withdrawal.Kind.GRANT, grant.title)
    schedule_provisioning(grant.user)


@transaction.atomic
def change(grant: Grant, terms: dict[str, Any], *, by: User) -> None:
    if grant.is_enrolment:
        raise ValidationError(_("These terms are those of %s. Change them there, under Courses.") % grant.title)
    people.locked(grant.user)
    grant.refresh_from_db()
    before, old_terms = grant.summary, grant.terms
    warned = grant.warned_days if terms["ends_on"] == grant.ends_on else None
    Grant.objects.filter(pk=grant.pk).update(**terms, warned_days=warned)
    grant.refresh_from_db()
    _update_open_renewal(grant, {name: value for name, value in grant.terms.items() if value != old_terms[name]}, by)
    audit.record("grant.changed", by, grant.user, f"{grant.title}: from {before} to {grant.summary}")
    notify(grant.user, _("Your access has changed: %s") % grant.title, grant.summary, path=PAGE)
    schedule_provisioning(grant.user)


def _update_open_renewal(grant: Grant, changes: dict[str, Any], by: User) -> None:
    """Copy the changes to an open renewal, whose old terms would undo them. Its earlier approvals lapse."""
    for renewal in grant.requests.filter(state__in=AccessRequest.OPEN) if changes else ():
        vars(renewal).update(changes, ends_on=max(renewal.ends_on, grant.ends_on), version=renewal.version + 1)
        renewal.save()
        renewal.votes.filter(approves=True).delete()
        text = _("Changed the present access to: %(grant)s. The renewal now asks for: %(renewal)s.")
        Note.objects.create(
            request=renewal, author=by, text=text % {"grant": grant.summary, "renewal": renewal.summary}
        )


def _decline_open_renewal(grant: Grant, by: User) -> None:
    for renewal in grant.requests.filter(state__in=AccessRequest.OPEN):
        renewal.state, renewal.decided_at = AccessRequest.State.DECLINED, timezone.now()
        renewal.save()
        Note.objects.create(request=renewal, author=by, text=_("Ended the access that this request would renew."))
        audit.record("request.declined", by, grant.user, f"{renewal.title}: its grant was ended")


@transaction.atomic
def end(grant: Grant, *, by: User | None, why: str = "grant.expired") -> None:
    people.locked(grant.user)
    # With the date in the condition, a grant that was renewed a moment ago is not ended.
    if Grant.objects.filter(pk=grant.pk, ended_at=None, ends_on=grant.ends_on).update(ended_at=timezone.now()):
        audit.record("grant.withdrawn" if by else why, by, grant.user, grant.title)
        if by:
            _decline_open_renewal(grant, by)
        withdrawals.start(grant.user, Withdrawal.Kind.GRANT, grant.title, only_on=grant.cluster)
        body = _("Your files are kept.")
        body += "" if grant.is_enrolment else " " + _("You can ask to renew it with one click.")
        notify(grant.user, _("Your access has ended: %s") % grant.title, body, path=PAGE)
        schedule_provisioning(grant.user)


def warn_and_expire() -> None:
    today = timezone.localdate()
    for grant in Grant.objects.filter(ended_at=None, ends_on__lt=today).select_related("user"):
        end(grant, by=None)
    for days in sorted(settings.SITE.access.warn_days):  # The nearest goes first, so a late start sends only one.
        due = Grant.objects.active().filter(ends_on__lte=today + timedelta(days=days)).exclude(warned_days__lte=days)
        for grant in due.filter(user__is_active=True).select_related("user"):
            with transaction.atomic():
                if due.filter(pk=grant.pk).update(warned_days=days):
                    subject = _("Your access ends on %(date)s: %(title)s") % {"date": grant.ends_on, "title": grant}
                    renew = _("To keep it, ask to renew it. That takes one click.")
                    copy = _("Before then, download the files that you want to keep.")
                    notify(grant.user, subject, copy if grant.is_enrolment else renew, path=PAGE)
