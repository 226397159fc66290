"""An admin does one thing to many people. Each person has a transaction of their own, and a line in the report.

An act returns what it did. If it changed nothing it raises a ValidationError that says why.
"""

from collections.abc import Callable, Iterable
from datetime import date
from typing import Any

from django.core.exceptions import PermissionDenied, ValidationError
from django.db import transaction
from django.urls import reverse
from django.utils.translation import gettext as _

from accounts import administering
from accounts.models import Grant, Role, User
from core.outcomes import Outcome

Act = Callable[..., str]


def apply(act: Act, chosen: Iterable[User], *, by: User, **details: Any) -> list[Outcome]:
    outcomes = []
    for person in chosen:
        url = reverse("accounts:person", args=[person.pk])
        try:
            with transaction.atomic():
                words = act(administering.lock_other_person(person, by), by, **details)
        except ValidationError as error:
            outcomes.append(Outcome(str(person), "unchanged", " ".join(error.messages), url))
        except PermissionDenied:
            outcomes.append(Outcome(str(person), "unchanged", _("You are no longer an admin."), url))
        else:
            outcomes.append(Outcome(str(person), "done", words, url))
    return outcomes


def grant(person: User, by: User, **terms: Any) -> str:
    given = administering.give_grant(person, terms, by=by)
    return _("Granted: %s. Their page shows how far their account is.") % given.summary


def set_last_day(person: User, by: User, *, title: str, ends_on: date) -> str:
    grants = [grant for grant in _active_grants(person, title) if not grant.is_enrolment]
    if not grants:
        raise ValidationError(_("They have no such grant of their own. A course's dates are set under Courses."))
    if not (grants := [grant for grant in grants if grant.ends_on != ends_on]):
        raise ValidationError(_("That was their last day already."))
    for grant in grants:
        administering.change_grant(grant, grant.terms | {"ends_on": ends_on}, by=by)
    return _("%(titles)s: now until %(day)s.") % {"titles": ", ".join(map(str, grants)), "day": ends_on.isoformat()}


def end_access(person: User, by: User, *, title: str) -> str:
    """End the grants with this title. With no title, end them all, and standing access too."""
    ended = []
    for grant in _active_grants(person, title):
        administering.end_grant(grant, by=by)
        ended.append(grant.title)
    if person.standing_access and not title:
        administering.end_standing_access(person, by=by)
        ended.append(_("Standing access"))
    if not ended:
        raise ValidationError(_("They have no such grant."))
    return _("Ended: %s.") % ", ".join(ended)


def set_role(person: User, by: User, *, role: str) -> str:
    if person.role == role:
        raise ValidationError(_("They had that role already."))
    administering.set_role(person, role, by=by)
    return _("Changed from %(old)s to %(new)s.") % {"old": Role(person.role).label, "new": Role(role).label}


def suspend(person: User, by: User, *, reason: str) -> str:
    if not person.is_active:
        raise ValidationError(_("They were suspended already."))
    administering.suspend(person, reason, by=by)
    return _("Suspended. Their page shows anything that a cluster has yet to confirm.")


def restore(person: User, by: User) -> str:
    if person.is_active:
        raise ValidationError(_("They were not suspended."))
    administering.restore(person, by=by)
    return _("Restored. Their old API tokens stay revoked.")


def _active_grants(person: User, title: str) -> list[Grant]:
    grants = Grant.objects.active().filter(user=person)
    return list(grants.filter(title=title) if title else grants)
