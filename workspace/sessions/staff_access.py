"""Let the staff of the course that a session is charged to into it, for as long as its owner says."""

from dataclasses import dataclass
from datetime import timedelta

from django.core.exceptions import ValidationError
from django.db import transaction
from django.urls import reverse
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts import audit
from accounts.limits import course_limits
from accounts.models import User
from accounts.notices import notify
from core import clock, live
from core.live import topics
from jobs import amounts
from workspace.sessions.models import Invitation, Session, Visit

MINUTES = (15, 30, 60, 120)
NOTE_PRESENCE_EVERY = timedelta(seconds=10)


@dataclass(frozen=True)
class Access:
    """This is what a session's owner is shown: whom they can let in, and who has come."""

    course: str
    invitation: Invitation | None
    visits: list[Visit]
    minutes: tuple[int, ...] = MINUTES

    @property
    def lifetime(self) -> float | None:
        """Return how long a page may show this. Nobody announces that a visitor has closed their tab."""
        return NOTE_PRESENCE_EVERY.total_seconds() if self.invitation else None


def access_to(session: Session) -> Access | None:
    """Return None for a session that is not up, or that nobody could be let into."""
    staff = _staff(session) if session.state == "ready" else None
    if not (staff and staff.user_ids):
        return None
    invitation = session.invitations.open().first()
    visits = list(invitation.visits.select_related("visitor")) if invitation else []
    return Access(staff.course, invitation, visits)


@transaction.atomic
def invite(session: Session, minutes: int) -> None:
    """Let the staff in. An invitation that is open stays as it is, so that an old page cannot prolong it."""
    Session.objects.select_for_update(no_key=True).get(pk=session.pk)
    staff = _staff(session)
    if minutes not in MINUTES:
        raise ValidationError(_("Choose one of these times, in minutes: %s.") % ", ".join(map(str, MINUTES)))
    if session.state != "ready":
        raise ValidationError(_("This session is not running, so nobody can be let in."))
    if not (staff and staff.user_ids):
        raise ValidationError(_("Only a session that is charged to a course of yours can be opened to its staff."))
    expire(session)
    if session.invitations.filter(ended_at=None).exists():
        raise ValidationError(_("The staff can come in already. To choose another time, end their access first."))
    session.invitations.create(ends_at=timezone.now() + timedelta(minutes=minutes))
    values = {"owner": session.owner, "course": staff.course, "span": amounts.format_limit(minutes)}
    audit.record("session.opened_to_staff", session.owner, session.owner, f"{_label(session)}, for {minutes} min")
    subject = _("%(owner)s lets you into their session for %(span)s") % values
    body = _("It is charged to %(course)s. In it you act as them on the cluster, and they see that you came.") % values
    for user in User.objects.filter(pk__in=staff.user_ids):
        notify(user, subject, body, path=entrance(session), mail=False)


def entrance(session: Session) -> str:
    view = {"http": "interactive:open", "vnc": "interactive:screen"}.get(session.protocol, "interactive:terminal")
    return reverse(view, args=[session.pk])


@transaction.atomic
def end(session: Session, by: User | None, why: str) -> None:
    """End the staff's access. The proxy then finds their passes gone, and cuts what they have open."""
    for invitation in session.invitations.filter(ended_at=None):
        unended = Invitation.objects.filter(pk=invitation.pk, ended_at=None)
        if unended.update(ended_at=min(timezone.now(), invitation.ends_at)):
            session.passes.filter(visit__invitation=invitation).delete()
            audit.record("session.closed_to_staff", by, session.owner, f"{_label(session)}: {why}")
            live.announce(*map(topics.person, invitation.visits.values_list("visitor", flat=True)))


def expire(session: Session) -> None:
    """Record that the time has run out. Access ends on time even if this is late."""
    if session.invitations.filter(ended_at=None, ends_at__lte=timezone.now()).exists():
        end(session, None, "the time ran out")


def visit(session: Session, user: User) -> Visit | None:
    """Return the user's visit to someone else's session, or None if they may not come in. The first is reported."""
    invitation = session.invitations.open().first()
    if invitation is None or not _is_staff(session, user.pk):
        return None
    with transaction.atomic():
        found, is_new = invitation.visits.get_or_create(visitor=user)
        if is_new:
            audit.record("session.entered", user, session.owner, _label(session))
            subject = _("%(visitor)s has come into %(title)s") % {"visitor": user, "title": session.title}
            body = _("You can end the staff's access on the session's page.")
            notify(session.owner, subject, body, path=session.get_absolute_url(), mail=False)
    return found


def was_invited(session: Session, user: User) -> bool:
    """Say whether the user knows of the session, from a visit or from the notice of an invitation."""
    has_visited = session.invitations.filter(visits__visitor=user).exists()
    return has_visited or (session.invitations.exists() and _is_staff(session, user.pk))


def continue_visit(session: Session, found: Visit) -> bool:
    """Say whether the visit may go on, and note that the visitor is still there."""
    if not (found.invitation.is_open and _is_staff(session, found.visitor_id)):
        return False
    if clock.age(found.seen_at) > NOTE_PRESENCE_EVERY:
        Visit.objects.filter(pk=found.pk).update(seen_at=timezone.now())
    return True


def _staff(session: Session) -> course_limits.CourseStaff | None:
    if session.job is None or session.config is None:
        return None
    return course_limits.staff_for(session.owner_id, session.config, session.job.account)


def _is_staff(session: Session, user_id: int) -> bool:
    staff = _staff(session)
    return bool(staff and user_id in staff.user_ids)


def _label(session: Session) -> str:
    job = session.job
    return f"{session.title} (job {job.remote_id} of {job.account} on {session.cluster})" if job else session.title
