"""Stops one run, and lets the others of its sweep go on."""

from django.utils.translation import gettext as _

from accounts.notices import notify
from clusters import polling
from core import live
from core.live import topics
from jobs import cancelling, logs, remote_calls, summary
from jobs.models import Job, JobEvent
from schedulers.errors import Refused


def stop_run(job: Job, task: str, *, why: str = "") -> bool:
    """Ask for the run to be stopped, and return False if it had already ended. Raises SchedulerError.

    `why` is a sentence for the owner, where it was not their wish.
    """
    if not (task or job.is_array):
        return bool(cancelling.ask_to_cancel(Job.with_shell.filter(pk=job.pk), why=why))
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
    if why:
        Job.with_shell.filter(pk=job.pk).update(cancel_note=why)
    live.announce(topics.jobs(job.owner_id))
    polling.poll_soon(job.cluster)
    return True


def stop_stuck_run(job: Job, task: str) -> None:
    """Stop a run whose legs begin anew, and tell its owner once. Raises SchedulerError."""
    if job.cancel_asked_at or job.events.filter(kind="run_stopped", reason=task).exists():
        return
    stopped = _("The portal stopped run %s.") % task if task else _("The portal stopped it.")
    cause = _(
        "Three legs in a row began at the same step and at about the same loss, so each one's work was lost. "
        "Have the program save a checkpoint of its own, and load it when it starts."
    )
    if stop_run(job, task, why=(why := f"{stopped} {cause}")):
        path = job.get_absolute_url() + (f"?task={task}" if task else "")
        notify(job.owner, _("%s: each leg began anew") % job.name, why, path=path)
