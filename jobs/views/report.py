"""Lets a user report a problem, with a job's details attached."""

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext as _
from django.views.decorators.http import require_http_methods

from accounts import problems
from accounts.forms.access import TextForm
from accounts.web import Request, form_page, limit_rate, show_validation_errors, submitted
from jobs import logs, terminal, wording
from jobs.models import Job
from jobs.views.lookup import own_job
from schedulers.errors import SchedulerError

TAIL_BYTES = 16 * 1024


@require_http_methods(["GET", "POST"])
def report(request: Request) -> HttpResponse:
    picked = (request.POST if request.method == "POST" else request.GET).get("job")
    job = own_job(request, picked) if picked else None
    form = TextForm(_("What went wrong?"), submitted(request), rows=6, help_text=_("What you did, and what you saw."))
    if form.is_valid():
        with show_validation_errors(request, form):
            limit_rate(request, "message")
            made = problems.report(request.user, form.cleaned_data["text"], **(_attachments(job) if job else {}))
            messages.success(request, _("Your report is with the admins. You will be told when they answer."))
            return redirect(made)
    recent = list(Job.with_shell.visible_to(request.user).for_lists()[:20])
    jobs = recent if job is None or job in recent else [job, *recent]
    return form_page(request, "jobs/report.html", form=form, picked=job, jobs=jobs)


def _attachments(job: Job) -> dict[str, str]:
    tails = []
    for log in logs.logs_of(job).values():
        try:
            chunk = log.read(0, TAIL_BYTES, follow=True)
            tail = terminal.plain(chunk.data) if chunk else _("This file does not exist.")
        except SchedulerError as error:
            tail = _("It could not be read: %s") % error
        tails.append(f"==> {log.path} <==\n{tail}")
    facts = [f"{job.name} #{job.remote_id or '–'}", job.cluster, job.nodes, wording.state_label(job), str(job.pk)]
    return {"job": " · ".join(filter(None, facts)), "script": job.script, "log_tail": "\n".join(tails)}
