"""Fetches the script, the output files' names and the diagnosis of a job from a shell, when someone looks at it."""

from dataclasses import asdict

from django.core.cache import cache
from django.utils import timezone
from django.utils.translation import gettext as _

from clusters import connections, snapshots
from core import live
from core.live import topics
from core.worker_calls import WorkerCall
from jobs import logs, transitions
from jobs.diagnosis import examining
from jobs.models import Job
from schedulers.errors import SchedulerError, Unavailable
from schedulers.slurm import origin
from schedulers.types import State

ASK_AGAIN_SECONDS = 20


def opened(job: Job) -> Job:
    """Return the job with all that its page shows. If Slurm cannot be asked now, `opening_error` says why."""
    if not job.from_shell or (job.origin and not (job.awaits_diagnosis or _may_ask_again(job))):
        return job
    try:
        if snapshots.state(logs.cluster_of(job)).error:
            raise Unavailable(_("The cluster is not answering."))
        open_job(job.cluster, job.login, str(job.pk))
    except SchedulerError as error:
        job.opening_error = error
        return job
    return Job.with_shell.filter(pk=job.pk).first() or job


def _is_partial(job: Job) -> bool:
    return bool(job.origin and job.origin.get("is_partial"))


def _may_ask_again(job: Job) -> bool:
    """An open page fetches its parts many times, and each try may wait for a slurmdbd that is down."""
    return _is_partial(job) and cache.add(f"open-job:{job.pk}", True, ASK_AGAIN_SECONDS)


@WorkerCall
def open_job(_cluster_name: str, _login: str, job_id: str) -> None:
    rows = Job.with_shell.filter(pk=job_id)
    if (job := rows.first()) is None:
        return
    if job.origin is None or _is_partial(job):
        # A job that has vanished is dated by when it was missed, which can be long after its end.
        is_lost = job.missing_since or job.state == State.UNKNOWN
        alive_at = (job.started_at or job.submitted_at) if is_lost else job.ended_at
        shell = connections.shell(logs.cluster_of(job))
        text, found = origin.read(shell, job.remote_id, as_user=job.login, alive_at=alive_at)
        stored = asdict(found.over(origin.Origin(**job.origin or {})))
        if (text or job.script, stored) != (job.script, job.origin):
            rows.update(script=text or job.script, origin=stored)
            live.announce(topics.jobs(job.owner_id))
    if job.awaits_diagnosis:
        examine_at = timezone.now() if transitions.has_output_to_examine(job, State(job.state), {}) else None
        if rows.filter(state=job.state, is_examined=False).update(is_examined=True, examine_at=examine_at):
            examining.examine(job_id)
