"""Stops one run, and lets the others of its sweep go on."""

from django.db import transaction
from django.utils.translation import gettext as _

from accounts.notices import notify
from clusters import polling
from core import live
from core.live import topics
from jobs import cancelling, logs, remote_calls, summary
from jobs.curves.sources import Run
from jobs.events import record_event
from jobs.models import Job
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
    if not job.events.filter(kind="run_stopped", reason=str(index)).exists():
        record_event(job, "run_stopped", reason=str(index))
    if why:
        Job.with_shell.filter(pk=job.pk).update(cancel_note=why)
    live.announce(topics.jobs(job.owner_id))
    polling.poll_soon(job.cluster)
    return True


def answer_repeats(job: Job, task: str, run: Run) -> None:
    """Tell the owner of a run whose legs seem to begin anew, and stop it if that is proven. Raises SchedulerError."""
    if job.cancel_asked_at or job.events.filter(kind="run_stopped", reason=task).exists():
        return
    advice = _("Have the program save a checkpoint of its own, and load it when it starts.")
    logs_read = [source.repeats for source in run.sources.values() if source.repeats]
    if any(log.is_proven for log in logs_read):
        stopped = _("The portal stopped run %s.") % task if task else _("The portal stopped it.")
        cause = _(
            "Three legs in a row printed the very same losses from the same step on, so each one's work was lost."
        )
        if stop_run(job, task, why=(why := f"{stopped} {cause} {advice}")):
            _tell_once(job, task, "legs_repeated", _("%s: each leg began anew"), why)
    elif not any(log.is_replaying for log in logs_read):  # Otherwise its next few losses will tell.
        doubt = _(
            "Three legs in a row began at the same step and at about the same loss. That is fine if each leg does "
            "new work, such as another fold, so the portal lets it go on. If not, each leg's work is lost."
        )
        _tell_once(job, task, "legs_begin_anew", _("%s: each leg seems to begin anew"), f"{doubt} {advice}")


@transaction.atomic
def _tell_once(job: Job, task: str, kind: str, title: str, text: str) -> None:
    """A sweep gets one notice of each kind, for the first run that calls for it."""
    if job.events.filter(kind=kind).exists():
        return
    record_event(job, kind)
    subject, path = job.name, job.get_absolute_url()
    if task:
        subject, path = f"{subject}, {_('run')} {task}", f"{path}?task={task}"
        text += " " + _("Look at the sweep's other runs too, because you get this notice only once.")
    notify(job.owner, title % subject, text, path=path)
    live.announce(topics.jobs(job.owner_id))
