"""This page takes a problem report to the admins or, if it is about a course's job, to that course's staff."""

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext as _
from django.views.decorators.http import require_http_methods

from accounts import problems
from accounts.forms.access import TextForm
from accounts.web import Request, form_page, limit_rate, show_validation_errors, submitted
from courses.help import questions
from jobs import attachments
from jobs.models import Job
from jobs.secrets import hiding
from jobs.views.lookup import own_job


@require_http_methods(["GET", "POST"])
def report(request: Request) -> HttpResponse:
    picked = (request.POST if request.method == "POST" else request.GET).get("job")
    job = own_job(request, picked) if picked else None
    recent = list(Job.with_shell.visible_to(request.user).for_lists()[:20])
    jobs = recent if job is None or job in recent else [job, *recent]
    seats = questions.seats_for(request.user, jobs)
    form = TextForm(_("What went wrong?"), submitted(request), rows=6, help_text=_("What you did, and what you saw."))
    if form.is_valid():
        with show_validation_errors(request, form):
            limit_rate(request, "message")
            text = form.cleaned_data["text"]
            if job and (seat := seats.get(job)):
                question = questions.ask(seat, text, job=job)
                messages.success(request, questions.sent_words(seat.course))
                return redirect(question)
            text = hiding.masked_message(request.user, text)
            made = problems.report(request.user, text, **(attachments.of_job(job) if job else {}))
            messages.success(request, _("Your report is with the admins. You will be told when they answer."))
            return redirect(made)
    offered = [(each, seats[each].course if each in seats else None) for each in jobs]
    return form_page(request, "jobs/report.html", form=form, picked=job, jobs=offered, has_courses=bool(seats))
