"""Describe a job for a problem report."""

from django.utils.translation import gettext as _

from jobs import logs, terminal, wording
from jobs.models import Job
from jobs.secrets import hiding
from schedulers.errors import SchedulerError

TAIL_BYTES = 16 * 1024


def of_job(job: Job) -> dict[str, str]:
    """Return the job's facts, its script and the end of its output, as `accounts.problems.report` takes them."""
    tails = []
    for log in logs.logs_of(job).values():
        try:
            chunk = log.read(0, TAIL_BYTES, follow=True)
            tail = _("This file does not exist.")
            if chunk:
                tail = terminal.plain(hiding.masker_of_job(job).mask_tail(chunk.data, is_cut=chunk.start > 0))
        except SchedulerError as error:
            tail = _("It could not be read: %s") % error
        tails.append(f"==> {log.path} <==\n{tail}")
    facts = [f"{job.name} #{job.remote_id or '–'}", job.cluster, job.nodes, wording.state_label(job), str(job.pk)]
    script = hiding.best_masker(job).mask(job.script)
    return {"job": " · ".join(filter(None, facts)), "script": script, "log_tail": "\n".join(tails)}
