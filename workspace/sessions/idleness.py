"""Count an idle session down and end it. A missing reading is never taken for idleness."""

from datetime import datetime, timedelta

from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts.notices import notify
from clusters import connections, polling
from clusters.site import Cluster
from core import live
from core.live import topics
from jobs import amounts
from jobs.models import Job
from monitor import gpu_use
from schedulers.readings import sampling
from workspace.sessions import sessions
from workspace.sessions.models import Session

BUSY_CORES = 0.5


def update_countdown(session: Session, job: Job, cluster: Cluster, idle_seconds: float | None) -> None:
    """Start, stop or finish the countdown. `idle_seconds` is the time since a kernel or the user did anything."""
    site, now = cluster.interactive, timezone.now()
    span = timedelta(minutes=site.idle_minutes)
    is_quiet = bool(span) and min(timedelta(seconds=idle_seconds or 0), now - session.kept_at) >= span
    is_idle = False
    with polling.log_scheduler_errors(cluster):
        is_idle = is_quiet and _did_no_work(job, cluster, now - span, now)
    if not is_idle:
        cancel_countdown(session)
        return
    with transaction.atomic():
        unkept = Session.objects.filter(pk=session.pk, kept_at=session.kept_at, was_idle=False)
        countdown = timedelta(minutes=site.countdown_minutes)
        values = {
            "title": session.title,
            "span": amounts.format_duration(span),
            "countdown": amounts.format_duration(countdown),
        }
        unkept.filter(idle_ends_at__gt=now + countdown).update(idle_ends_at=now + countdown)  # The clock was set back.
        if unkept.filter(idle_ends_at=None).update(idle_ends_at=now + countdown):
            subject = _("%(title)s is idle, and ends in %(countdown)s") % values
            body = _("Nothing has happened in it for %(span)s. To keep it, use it or press “Keep it running”.") % values
        elif unkept.filter(idle_ends_at__lte=now).update(was_idle=True):
            sessions.stop(session, why=_("The portal ended it, because the session had been idle."))
            subject = _("%(title)s was ended, because it was idle") % values
            body = _("What it held is free for others again. The files that you saved are still there.")
        else:
            return
        notify(session.owner, subject, body, path=session.get_absolute_url())


def cancel_countdown(session: Session) -> None:
    if Session.objects.filter(pk=session.pk).exclude(idle_ends_at=None).update(idle_ends_at=None):
        live.announce(topics.jobs(session.owner_id))


def _did_no_work(job: Job, cluster: Cluster, since: datetime, now: datetime) -> bool:
    if not job.statuses:
        return False
    run, period = job.statuses[0], (since.timestamp(), now.timestamp())
    sampled = sampling.read(connections.shell(cluster), run, 2**17)
    if not gpu_use.is_idle(sampled, *period, field="cores", below=BUSY_CORES):
        return False
    if not run.gpus:
        return True
    source = gpu_use.prometheus(cluster)
    exported = source.busiest_of_all(*period).get(run.record_id, []) if source else []
    return gpu_use.is_idle(exported or sampled, *period)
