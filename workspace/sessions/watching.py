"""Follow each session from its job's start to its end. None of it asks the scheduler anything."""

from datetime import timedelta

from django.conf import settings
from django.db.models import F
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts import people
from accounts.notices import notify
from clusters import connections, polling, snapshots
from clusters.site import Cluster
from core import clock, live
from core.dispatch import enqueue
from core.live import topics
from jobs import amounts
from jobs.models import Job
from schedulers.errors import SchedulerError
from schedulers.shell import Shell
from schedulers.shell.tunnels import NotListening
from schedulers.types import Purpose
from workspace.sessions import agent_client, catalog, idleness, scripts, sessions, shortening, staff_access
from workspace.sessions.models import Session

LOST_AFTER = timedelta(seconds=20)  # A look that has not ended by then, as with a killed worker, is asked for again.
SOON, SLOWLY, ROUTINE = timedelta(), timedelta(seconds=5), timedelta(seconds=30)
EAGER_FOR = timedelta(seconds=90)
AHEAD_OF_THE_POLLER = timedelta(seconds=15)


def sweep() -> None:
    _adopt_copies()
    _expedite_unlinked()
    due = Session.objects.filter(clock.due("look_at", ROUTINE))
    for session_id, *lane in due.order_by("look_at").values_list("pk", "cluster", "login")[:500]:
        if due.filter(pk=session_id).update(look_at=timezone.now() + LOST_AFTER):
            enqueue("look_at_session", session_id, lane=lane)


def look(session_id: str) -> None:
    session = Session.objects.select_related("job", "owner").filter(pk=session_id).first()
    if session is None:
        return
    if session.state == "ended" or session.config is None:
        sessions.close(session)
        return
    if session.job:  # These come first, so that a login that hangs cannot delay them.
        staff_access.expire(session)
        shortening.apply(session, session.job, session.config)
        _warn_of_the_limit(session, session.job)
    try:
        trouble = _look(session, session.config)
    except SchedulerError as error:
        trouble = str(error)
        idleness.cancel_countdown(session)
        if isinstance(error, NotListening) and not session.job:
            sessions.close(session)
    pause = _pause(session, session.config, has_just_failed=bool(trouble and not session.trouble))
    unended = Session.objects.filter(pk=session.pk).exclude(look_at=None)
    unended.update(trouble=trouble, look_at=timezone.now() + pause)
    if trouble != session.trouble:
        live.announce(topics.jobs(session.owner_id))


def look_soon(session_id: object) -> None:
    """Ask for an early look at a session, after a connection to it has ended or failed."""
    Session.objects.filter(pk=str(session_id), look_at__gt=timezone.now()).update(look_at=timezone.now())


def _look(session: Session, cluster: Cluster) -> str:
    """Return why the session cannot be reached, or nothing."""
    shell, job = connections.shell(cluster), session.job
    if people.login_name(session.owner, cluster) != session.login:
        _revoke(session, shell, _("The portal ended it, because its Unix account is no longer yours."))
        return ""
    if session.state == "stopping":
        return ""
    if session.state == "waiting" and job:
        _look_at_waiting(session, job, cluster)
        return ""
    if (session.protocol == "ssh" or not job) and people.cluster_for(session.owner, cluster.name) is None:
        _revoke(session, shell, _("The portal ended it, because your access to the cluster has ended."))
        return ""
    if session.state == "paused":  # Its agent is frozen too, and the time is not its owner's idleness.
        sessions.keep_alive(session)
        return ""
    if snapshots.state(cluster).error:  # Each try might hold a worker for a time-out.
        idleness.cancel_countdown(session)
        return session.trouble
    if session.state == "outdated":
        _abandon_outdated(session)
    if job and (session.report is None or session.trouble or session.state == "outdated"):
        _reread(session, cluster)
    if (target := agent_client.target_of(session)) is None:
        if session.report or _is_fresh(session):
            return ""
        if not job:
            sessions.close(session)
        return _("Its job has not reported in. A login script may hang, or the node may not share your home folder.")
    keys = [key.line for key in session.owner.keys.usable()] if session.protocol == "ssh" else []
    status = target.status(shell, keys)
    if status.is_up and not session.is_ready:
        sessions.save(session, is_ready=True, kept_at=timezone.now())
    if job:
        active_at = None if status.idle_seconds is None else timezone.now() - timedelta(seconds=status.idle_seconds)
        Session.objects.filter(pk=session.pk).update(active_at=active_at)
        idleness.update_countdown(session, job, cluster, status.idle_seconds)
    if status.is_up or (not session.is_ready and _is_fresh(session)):
        return ""
    return _("%s takes no connections. The job's output may say why.") % session.title


def _look_at_waiting(session: Session, job: Job, cluster: Cluster) -> None:
    if session.is_ready:  # The job was requeued.
        sessions.save(session, is_ready=False, report=None, idle_ends_at=None, warned_limit=None)
    if not session.has_agent and not snapshots.state(cluster).error:
        agent_client.install(connections.shell(cluster), session.login)
        sessions.save(session, has_agent=True)
    if clock.age(job.submitted_at) < AHEAD_OF_THE_POLLER and job.remote_id and _reread(session, cluster):
        polling.poll_soon(cluster.name)  # It has started, and the poller might not ask for some seconds.


def _abandon_outdated(session: Session) -> None:
    """Give up on an agent that cannot encrypt. Its job is left to run, since it may be at work."""
    if not session.job:
        sessions.close(session)
    elif session.is_ready:
        sessions.save(session, is_ready=False, idle_ends_at=None)
        subject = _("%s can no longer be opened") % session.title
        body = _("It began before the portal was upgraded. Its job goes on until you stop it or its time is up.")
        notify(session.owner, subject, body, path=session.get_absolute_url())


def _revoke(session: Session, shell: Shell, why: str) -> None:
    """End a session, which alone cuts SSH: that bypasses the proxy. Tell the agent too, as the account may be shut."""
    target = agent_client.target_of(session, even_if_stopping=True)
    if session.job:
        sessions.stop(session, why=why)
    else:
        sessions.close(session)
    if target:
        target.stop(shell)


def _reread(session: Session, cluster: Cluster) -> bool:
    """Read the report, and say whether it is new. The last may be from an earlier job with the same number."""
    report = agent_client.read_report(connections.shell(cluster), session)
    if report is None or report["secret"] == (session.report or {}).get("secret"):
        return False
    if session.report:  # The job was run anew, perhaps between two polls.
        sessions.save(session, warned_limit=None, idle_ends_at=None)
    sessions.save(session, report=report, is_ready=False)
    return True


def _is_fresh(session: Session) -> bool:
    return clock.age((session.job and session.job.started_at) or session.created_at) < EAGER_FOR


def _pause(session: Session, cluster: Cluster, *, has_just_failed: bool) -> timedelta:
    if session.state != "ready" and (session.state != "outdated" or _is_fresh(session)):
        return SOON if _is_fresh(session) and session.state != "paused" else SLOWLY
    site = cluster.interactive
    brief = timedelta(minutes=min(site.idle_minutes or 60, site.countdown_minutes) / 2)
    return min(SLOWLY if has_just_failed else ROUTINE, brief)


def _warn_of_the_limit(session: Session, job: Job) -> None:
    """Warn once of each time limit, so that a session that is extended is warned again."""
    left = session.time_left
    if not (left and session.state in ("ready", "outdated") and session.is_nearly_over):
        return
    unwarned = Session.objects.filter(pk=session.pk).exclude(warned_limit=job.time_limit_minutes)
    if unwarned.update(warned_limit=job.time_limit_minutes):
        live.announce(topics.jobs(session.owner_id))
        subject = _("%(title)s ends in %(left)s") % {"title": session.title, "left": amounts.format_duration(left)}
        notify(session.owner, subject, _("Its time is nearly up. Save your work."), path=session.get_absolute_url())


def _adopt_copies() -> None:
    """Make a session of a session's job that is run again, or sent as an edited copy, if it is within the limit."""
    recent = Job.objects.live().filter(created_at__gt=timezone.now() - timedelta(minutes=10))
    for job in recent.filter(session=None, purpose=Purpose.SESSION):
        cluster = settings.SITE.cluster(job.cluster)
        app = cluster and catalog.offered(cluster).get(scripts.app_in(job.script))
        if cluster and app and catalog.allows_minutes(cluster, job.time_limit_minutes):
            sessions.adopt(job, app)


def _expedite_unlinked() -> None:
    """Look at once at each session whose Unix account has been unlinked."""
    watched = Session.objects.filter(look_at__isnull=False, is_ready=True)
    for session in watched.filter(login=F("owner__unlinked_username")).only("owner"):
        sessions.save(session, is_ready=False, look_at=timezone.now())
