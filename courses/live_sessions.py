"""Show the sessions that are charged to a course, stop one, and keep them short for a while."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Prefetch, Q
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts import audit
from accounts.models import User
from accounts.notices import notify
from courses import members
from courses.models import Course, ShortSessions
from jobs import wording
from workspace.sessions import sessions
from workspace.sessions.models import Invitation, Session, SessionQuerySet

SHORTEST_MINUTES = 10
LONGEST_PERIOD = timedelta(days=7)


@dataclass(frozen=True)
class Overview:
    running: list[Session]  # Those that are open to staff come first, and then the longest unused.
    waiting: list[Session]  # The longest wait comes first.
    gpus: str  # These are held by the running ones.

    @property
    def quiet(self) -> int:
        return sum(bool(session.quiet_for) for session in self.running)


def charged(course: Course) -> SessionQuerySet:
    """Return the course's sessions. Until the scheduler has named a job's account, its form's choice counts."""
    is_charged = Q(job__account=course.account) | Q(job__account="", typed__account__0=course.account)
    found = Session.objects.filter(is_charged, cluster=course.cluster, created_at__gte=course.counts_from)
    invitations = Prefetch("invitations", Invitation.objects.open(), to_attr="open_invitations")
    rows = found.select_related("job", "owner").defer("job__script", "job__typed", "job__usage", "job__records")
    return rows.prefetch_related(invitations)


def overview(course: Course) -> Overview:
    live = list(charged(course).live().order_by("created_at"))
    waiting = [session for session in live if session.state == "waiting"]
    running = [session for session in live if session.state != "waiting"]
    running.sort(key=lambda session: (not vars(session)["open_invitations"], -(session.quiet_for or timedelta())))
    jobs = [session.job for session in running if session.job and session.job.started_at]
    held = sum((Counter(job.gpus) for job in jobs), Counter[str]())
    words = [wording.gpu_words(course.config, held), wording.gpu_words(None, {}, shards=sum(j.shards for j in jobs))]
    return Overview(running, waiting, ", ".join(filter(None, words)))


@transaction.atomic
def stop(course: Course, session: Session, by: User, reason: str) -> None:
    Session.objects.select_for_update(no_key=True).get(pk=session.pk)
    if not charged(course).live().filter(pk=session.pk, job__cancel_asked_at=None).exists():
        raise ValidationError(_("This session has ended or is being stopped already, so nothing was done."))
    values = {"course": course, "reason": reason, "name": by, "title": session.title}
    sessions.stop(session, why=_("It was stopped for %(course)s, with this reason: %(reason)s") % values)
    audit.record("session.stopped", by, session.owner, f"{session.title} in {course}: {reason}")
    body = _("Their reason: %(reason)s\n\nIt was charged to %(course)s. The files that you saved are still there.")
    subject = _("%(name)s is stopping your session %(title)s") % values
    notify(session.owner, subject, body % values, path=session.get_absolute_url())


@transaction.atomic
def shorten(course: Course, by: User, *, starts_at: datetime, ends_at: datetime, minutes: int) -> None:
    """Keep the course's sessions to `minutes` for a period. `workspace.sessions.shortening` carries it out."""
    course = members.open_course(course)
    if minutes < SHORTEST_MINUTES:
        raise ValidationError(_("Give each session at least %d minutes.") % SHORTEST_MINUTES)
    if ends_at <= max(starts_at, timezone.now()):
        raise ValidationError(_("The period must end after it starts, and in the future."))
    if ends_at - starts_at > LONGEST_PERIOD:
        raise ValidationError(_("A period can last %d days. Add another for the next deadline.") % LONGEST_PERIOD.days)
    if ends_at - timezone.now() > timedelta(days=(course.lapses_on - course.today).days + 1):
        raise ValidationError(_("The period ends after the course does. Choose earlier days."))
    period, is_new = course.short_sessions.get_or_create(starts_at=starts_at, ends_at=ends_at, minutes=minutes)
    if is_new:
        audit.record("session.shortened", by, by, f"{course}: {period}")
        _look_now(course)


@transaction.atomic
def lift(period: ShortSessions, by: User) -> None:
    if period.delete()[0]:
        audit.record("session.shortening_lifted", by, by, f"{period.course}: {period}")
        _look_now(period.course)


def _look_now(course: Course) -> None:
    live = charged(course).live().values("pk")
    Session.objects.filter(pk__in=live, is_ready=True, look_at__isnull=False).update(look_at=timezone.now())
