"""Stops one run, and lets the others of its sweep go on."""

from django.utils.translation import gettext as _

from clusters import polling
from core import live
from core.live import topics
from jobs import cancelling, logs, remote_calls, summary
from jobs.models import Job, JobEvent
from schedulers.errors import Refused


def stop_run(job: Job, task: str) -> bool:
    """Ask for the run to be stopped, and return False if it had already ended. Raises SchedulerError."""
    if not (task or job.is_array):
        return bool(cancelling.ask_to_cancel(Job.with_shell.filter(pk=job.pk)))
    index = int(task) if task.isdecimal() and len(task) < 10 else -1
    if (known := summary.by_task(job.statuses).get(index)) is None:
        raise Refused(_("This job has no such run."))
    if known.state.is_final or job.missing_since:  # The id of a job that has left the queue may be another's by now.
        return False
    cluster = logs.cluster_of(job)
    backend = remote_calls.web_backend(cluster)
    now = summary.by_task(backend.look(job.remote_id, as_user=job.login)).get(index)
    if now is None or now.state.is_final:
        return False
    backend.cancel(f"{job.remote_id}_{index}", as_user=job.login)
    JobEvent.objects.get_or_create(job=job, kind="run_stopped", reason=str(index))
    live.announce(topics.jobs(job.owner_id))
    polling.poll_soon(job.cluster)
    return True
