"""Lists the legs of a job from the ledger, and ends a job whose next leg its owner may no longer have."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from accounts import people
from clusters.ledger.prices import Prices
from clusters.ledger.runs import Entry, is_same_run
from clusters.models import PastRun
from clusters.site import Cluster
from core import clock, live
from core.dispatch import enqueue
from core.live import topics
from jobs import cancelling, grant_limits, timing
from jobs.models import Job, JobEvent
from schedulers.errors import Refused
from schedulers.slurm.records import CLOCK_SKEW
from schedulers.types import LIVE_STATES, JobStatus, State

RECOUNT_FOR = timedelta(days=7)  # Accounting may tell of a job's legs this long after its end.
_ENDINGS = {
    "WAS_REQUEUED": gettext_lazy("then requeued"),
    "PREEMPTED": gettext_lazy("then preempted"),
    "NODE_FAIL": gettext_lazy("then its node failed"),
}


@dataclass(frozen=True)
class Leg:
    number: int
    at: datetime
    length: timedelta
    nodes: str
    ending: str
    is_running: bool
    gpu_hours: float


def legs_of(job: Job, task: str = "") -> list[Leg]:
    """Return the legs of the job or of that task, also those that ran while the portal was down."""
    if not job.keeps_going:
        return []
    prices, now = Prices(job.config), timezone.now()
    return [
        Leg(
            number,
            run.started_at or now,
            timing.run_time(run, now) or timedelta(),
            run.nodes,
            str(_ENDINGS.get(run.reason, "")),
            not run.state.is_final,
            prices.of_run(replace(run, ended_at=run.ended_at or now)),
        )
        for number, run in enumerate(_runs(job, task), start=1)
    ]


def timeline(job: Job, legs: list[Leg]) -> list[JobEvent | Leg]:
    """Return the job's events, with its legs in place of the starts and requeues that the portal happened to see."""
    events = list(job.events.select_related("actor"))
    lines: list[JobEvent | Leg] = [event for event in events if not legs or event.kind not in ("started", "requeued")]
    # Slurm gives whole seconds, so a leg may seem to start before its job was sent.
    place = max((index + 1 for index, event in enumerate(events) if event.kind == "queued"), default=0)
    for leg in legs:
        while place < len(lines) and lines[place].at < leg.at:
            place += 1
        lines.insert(place, leg)
        place += 1
    return lines


def recount(cluster: Cluster) -> None:
    """Take the time of earlier legs from the ledger. The queue only shows the legs that a poll happens to meet."""
    is_recent = Q(state__in=LIVE_STATES) | Q(ended_at__gt=timezone.now() - RECOUNT_FOR)
    jobs = Job.objects.filter(is_recent, cluster=cluster.name, total_minutes__isnull=False).defer("script", "typed")
    for job in (job for job in jobs if len(job.records) == 1 and not job.is_array):
        fields = timing.with_runs(job, _runs(job, ""))
        if fields["earlier_runs"] != job.earlier_runs or fields["earlier_seconds"] != job.earlier_seconds:
            Job.objects.filter(pk=job.pk, state=job.state, started_at=job.started_at).update(**fields)
            live.announce(topics.jobs(job.owner_id))


def stop_if_not_allowed(job: Job, cluster: Cluster) -> None:
    """Hold a next leg to the rules for a new job. Slurm would start it unchecked, or leave it waiting for good."""
    if job.cancel_asked_at or not job.keeps_going:
        return
    row = Job.objects.filter(pk=job.pk)
    if not (why := _why_no_next_leg(job, cluster)):
        # A cancel that failed is no longer wanted.
        if job.cancel_error and row.filter(cancel_asked_at=None).update(cancel_error="", cancel_note=""):
            live.announce(topics.jobs(job.owner_id))
    elif any(run.state is State.RUNNING for run in job.statuses):  # Those finish their leg, so that they can save.
        due = row.filter(clock.due("retry_at", cancelling.REPEAT_AFTER), cancel_asked_at=None)
        if due.update(retry_at=timezone.now() + cancelling.REPEAT_AFTER, cancel_note=why):
            enqueue("cancel_waiting_legs", job.pk, lane=(job.cluster, job.login))
    else:
        cancelling.ask_to_cancel(row, why=why)


def cancel_waiting(job_id: str) -> None:
    """Cancel the runs of a sweep that wait. A task can be late, and its owner may have more hours by then."""
    job = Job.objects.live().filter(pk=job_id, cancel_asked_at=None).first()
    if job is None or job.config is None:
        return
    if _why_no_next_leg(job, job.config):
        cancelling.cancel_waiting_runs(job_id)


def _why_no_next_leg(job: Job, cluster: Cluster) -> str:
    """Return why the job's waiting runs may not start. It is empty if they may, or if none waits."""
    if not any(run.state is State.QUEUED for run in job.between_legs):
        return ""
    try:
        if not people.may_act_as(job.owner, job.cluster, job.login):
            raise Refused(_("Your access to this cluster has ended."))
        grant_limits.refuse_beyond_grant(job, cluster)
    except Refused as refusal:
        return _("The portal ended it before its next leg. %s") % refusal
    return ""


def _runs(job: Job, task: str) -> list[JobStatus]:
    latest = next((run for run in job.statuses if run.task == task), None)
    if latest is None:
        return []
    rows = PastRun.objects.filter(cluster=job.cluster, record_id=latest.record_id, user=job.login)
    rows = rows.filter(ended_at__range=(job.created_at - CLOCK_SKEW, (job.ended_at or timezone.now()) + CLOCK_SKEW))
    runs = [run for row in rows.order_by("ended_at") if (run := Entry.of(row).run).started_at and run.nodes]
    if latest.state is not State.QUEUED and latest.started_at and not any(is_same_run(run, latest) for run in runs):
        runs.append(latest)
    return runs
