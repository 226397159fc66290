"""Follows each session from its job's start to its end. None of it asks the scheduler anything."""

from datetime import datetime, timedelta

from django.conf import settings
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts import people
from accounts.notices import notify
from clusters import connections, polling, snapshots
from clusters.dispatch import enqueue
from clusters.queries import written_once
from clusters.site import Cluster
from interactive import catalog, idleness, reaching, scripts, sessions
from interactive.models import Session
from jobs import amounts
from jobs.models import Job
from schedulers.errors import SchedulerError
from schedulers.shell import Shell
from schedulers.shell.tunnels import NotListening

LEASE = timedelta(seconds=60)
SOON, SLOWLY, ROUTINE = timedelta(), timedelta(seconds=5), timedelta(seconds=30)
EAGER_FOR = timedelta(seconds=90)
AHEAD_OF_THE_POLLER = timedelta(seconds=15)
_due = written_once(lambda now: Session.objects.filter(look_at__lte=now).only("pk")[:500])


def sweep() -> None:
    _adopt_copies()
    now = timezone.now()
    for session in _due(now):
        if Session.objects.filter(pk=session.pk, look_at__lte=now).update(look_at=now + LEASE):
            enqueue("look_at_session", session.pk)


def look(session_id: str) -> None:
    session = Session.objects.select_related("job", "owner").filter(pk=session_id).first()
    if session is None:
        return
    if session.state == "ended" or session.config is None:
        sessions.close(session)
        return
    trouble = ""
    try:
        _look(session, session.config)
    except SchedulerError as error:
        trouble = str(error)
        idleness.call_off(session)
        if isinstance(error, NotListening) and not session.job:
            sessions.close(session)
    _warn_of_the_limit(session)
    unended = Session.objects.filter(pk=session.pk).exclude(look_at=None)
    unended.update(
        trouble=trouble, look_at=timezone.now() + _pause(session, has_just_failed=bool(trouble and not session.trouble))
    )


def look_soon(session_id: object) -> None:
    """After a connection to it has ended or failed."""
    Session.objects.filter(pk=str(session_id), look_at__gt=timezone.now()).update(look_at=timezone.now())


def _look(session: Session, cluster: Cluster) -> None:
    shell, job = connections.shell(cluster), session.job
    if session.state == "waiting" and job:
        if session.is_ready:  # Requeued.
            _save(session, is_ready=False, report=None, idle_ends_at=None, was_warned=False)
        is_just_sent = job.submitted_at and timezone.now() - job.submitted_at < AHEAD_OF_THE_POLLER
        if is_just_sent and job.remote_id and _reread(session, cluster):
            polling.poll_soon(cluster.name)  # It has started, and the poller might not ask for some seconds.
        return
    if session.state == "stopping":
        return
    if (session.protocol == "ssh" or not job) and people.cluster_for(session.owner, cluster.name) is None:
        _withdraw(session, shell)
        return
    if snapshots.state(cluster).error:  # Each try might hold a worker for a time-out.
        idleness.call_off(session)
        return
    if session.report is None or session.trouble:
        _reread(session, cluster)
    if (target := reaching.target_of(session)) is None:
        if not job and not _is_fresh(session):
            sessions.close(session)
        return
    status = target.status(
        shell, [key.line for key in session.owner.keys.usable()] if session.protocol == "ssh" else []
    )
    if status.is_up and not session.is_ready:
        _save(session, is_ready=True, kept_at=timezone.now())
    if job and session.is_ready:
        idleness.judge(session, job, cluster, status.idle_seconds)


def _withdraw(session: Session, shell: Shell) -> None:
    """Only this cuts SSH, which does not pass the proxy. The agent is told too, as the account may be shut already."""
    target = reaching.target_of(session)
    if session.job:
        sessions.stop(session)
    else:
        sessions.close(session)
    if target:
        target.open("stop", shell).close()


def _reread(session: Session, cluster: Cluster) -> bool:
    """True if there is a new report. The last may have been left by an earlier job with the same number."""
    report = reaching.read_report(connections.shell(cluster), session)
    is_new = report is not None and report != session.report
    if is_new and session.job:
        _save(session, report=report, is_ready=False)
    return is_new


def _is_fresh(session: Session) -> bool:
    return timezone.now() - ((session.job and session.job.started_at) or session.created_at) < EAGER_FOR


def _pause(session: Session, *, has_just_failed: bool) -> timedelta:
    if session.state != "ready":
        return SOON if _is_fresh(session) else SLOWLY
    site = session.config.interactive if session.config else None
    brief = timedelta(minutes=min(site.idle_minutes or 60, site.countdown_minutes) / 2) if site else ROUTINE
    return min(SLOWLY if has_just_failed else ROUTINE, brief)


def _warn_of_the_limit(session: Session) -> None:
    left = session.job and session.job.time_left
    unwarned = Session.objects.filter(pk=session.pk, was_warned=False)
    if left and session.state == "ready" and session.is_nearly_over and unwarned.update(was_warned=True):
        subject = _("%(title)s ends in %(left)s") % {"title": session.title, "left": amounts.say_time(left)}
        notify(session.owner, subject, _("Its time is nearly up. Save your work."), path=session.get_absolute_url())


@written_once
def _copies(since: datetime) -> QuerySet[Job]:
    return Job.objects.live().filter(created_at__gt=since, session=None, script__contains=scripts.START)[:50]


def _adopt_copies() -> None:
    """A session's job that is run again, or sent as an edited copy, is a session too, within the limit."""
    for job in _copies(timezone.now() - timedelta(minutes=10)):
        cluster = settings.SITE.cluster(job.cluster)
        app = cluster and catalog.offered(cluster).get(scripts.app_in(job.script))
        if cluster and app and catalog.allows_minutes(cluster, job.time_limit_minutes):
            sessions.adopt(job, app)


def _save(session: Session, **changes: object) -> None:
    vars(session).update(changes)
    Session.objects.filter(pk=session.pk).update(**changes)
