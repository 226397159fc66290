"""End a running session early while its course keeps sessions short. Its owner always gets time to save."""

from datetime import datetime, timedelta

from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts import audit
from accounts.limits.course_limits import SessionCap, session_cap
from accounts.notices import notify
from clusters.site import Cluster
from core import live
from core.live import topics
from jobs import amounts
from jobs.models import Job
from workspace.sessions import sessions
from workspace.sessions.models import WARN_BEFORE, Session


def apply(session: Session, job: Job, cluster: Cluster) -> None:
    """Set, move or call off the session's early end, and stop it once that has come."""
    if session.state == "stopping":
        return
    cap = session_cap(cluster, job.account) if session.state in ("starting", "ready", "outdated") else None
    cut_at = _cut_time(session, job, cap) if cap else None
    if cut_at != session.cut_at:
        _move_cut(session, job, cap, cut_at)
    elif cap and cut_at and cut_at <= timezone.now():
        _cut(session, cap)


def _cut_time(session: Session, job: Job, cap: SessionCap) -> datetime | None:
    """Return None if the session's own limit, or the end of the period, comes first."""
    if job.started_at is None:
        return None
    began, soonest = job.started_at + timedelta(seconds=job.uncounted_seconds), timezone.now() + WARN_BEFORE
    cut_at = max(began + timedelta(minutes=cap.minutes), min(session.cut_at or soonest, soonest))
    return None if cut_at >= cap.until or (job.time_limit and cut_at >= began + job.time_limit) else cut_at


@transaction.atomic
def _move_cut(session: Session, job: Job, cap: SessionCap | None, cut_at: datetime | None) -> None:
    left = cut_at - timezone.now() if cut_at else None
    # An end that is still far off gets the usual warning too, when it is near.
    warned_limit = job.time_limit_minutes if left is not None and left <= WARN_BEFORE else None
    if not Session.objects.filter(pk=session.pk, cut_at=session.cut_at).update(
        cut_at=cut_at, warned_limit=warned_limit
    ):
        return
    session.cut_at, session.warned_limit = cut_at, warned_limit
    live.announce(topics.jobs(session.owner_id))
    path = session.get_absolute_url()
    if cap and left is not None:
        values = {"title": session.title, "left": amounts.format_limit(max(round(left.total_seconds() / 60), 1))}
        body = _("%s Save your work. You can start a new session afterwards.") % _reason(cap)
        notify(session.owner, _("%(title)s ends in %(left)s") % values, body, path=path)
    elif session.state == "ready":
        body = _("It runs until its own time limit after all.")
        notify(session.owner, _("%s will not be ended early") % session.title, body, path=path, mail=False)


@transaction.atomic
def _cut(session: Session, cap: SessionCap) -> None:
    sessions.stop(session, why=_("The portal ended it. %s") % _reason(cap))
    audit.record("session.cut_short", None, session.owner, f"{session.title}, by the {cap.minutes} min of {cap.course}")
    body = _("%s The files that you saved are still there, and you can start a new session.") % _reason(cap)
    notify(session.owner, _("The time of %s is up") % session.title, body, path=session.get_absolute_url())


def _reason(cap: SessionCap) -> str:
    message = _("For now, %(course)s keeps its sessions to %(span)s, so that everyone gets a turn.")
    return message % {"course": cap.course, "span": amounts.format_limit(cap.minutes)}
