"""Serves what the job form and the script editor share: the checks, their fixes, the dry run and submitting."""

import hashlib
import json
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

from django.contrib import messages
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils.translation import gettext as _
from django.views.decorators.http import require_POST

from accounts.web import Request, limit_rate
from core import once
from jobs import forecast, importing, submission
from jobs.checks import mending
from jobs.checks.review import Proposal, apply_fix, fill_in, fix_all, review, review_without_waiting
from jobs.fields import under_home
from jobs.forms import JobForm
from jobs.script_form import ScriptForm, SubmitForm
from jobs.secrets import moving
from jobs.sizing import offers
from jobs.views.guards import needs_shell
from schedulers.errors import Refused, SchedulerError
from schedulers.slurm.script import normalise, refuse_oversize

_ANSWER = "_answer-"  # The browser keeps no draft of a field whose name starts with _, and an answer may be a token.


def proposal_of(request: Request, form: SubmitForm) -> Proposal:
    if isinstance(form, JobForm):
        return importing.proposal_of(form)
    assert isinstance(form, ScriptForm)
    form.is_valid()
    given = form.cleaned_data
    cluster = next((offered for offered in form.clusters if offered.name == given.get("cluster")), form.clusters[0])
    return Proposal(request.user, cluster, given.get("script", ""), under_home(given.get("folder", ""), ""))


def wants_a_change(request: Request) -> bool:
    return any(name in request.POST for name in ("fix", "sooner", "mend", "undo"))


def answers(request: HttpRequest) -> dict[str, str]:
    """Return what was typed for the script's placeholders, by their keys."""
    return {name.removeprefix(_ANSWER): request.POST[name] for name in request.POST if name.startswith(_ANSWER)}


def apply_change(request: Request, proposal: Proposal) -> tuple[str, dict[str, Any]]:
    """Return the script after the clicked button, and what the page shows of the change."""
    if "undo" in request.POST:
        return _script_before(request.POST["undo"]), {}
    if "mend" not in request.POST:
        return _after_one_fix(request, proposal), {}
    if request.POST["mend"] == "all":
        mended = fix_all(proposal, answers(request))
    else:
        mended = mending.Mended(fill_in(proposal, answers(request)))
    lines = mending.difference(proposal.script, mended.script)
    shown = {"lines": lines, "is_cut": len(lines) == mending.MAX_SHOWN_LINES, "fixes": mended.fixes}
    return mended.script, {"mended": shown | {"before": json.dumps(proposal.script)}}


def _script_before(sent: str) -> str:
    """Read the script that the Undo button carries. It is JSON, since a browser changes the line ends of plain text."""
    with suppress(ValueError, RecursionError):
        if isinstance(script := json.loads(sent), str):
            refuse_oversize(script)
            return script.encode(errors="replace").decode()
    raise Refused(_("The earlier script did not arrive whole, so nothing was undone."))


def _after_one_fix(request: Request, proposal: Proposal) -> str:
    """Return the script after the clicked fix, or the clicked option that would start it sooner."""
    if request.POST.get("fix", "").startswith(offers.CODE):
        return offers.take(proposal, request.POST["fix"])
    if "fix" in request.POST:
        return apply_fix(proposal, request.POST["fix"])
    clicked = (option.script for option in forecast.options(proposal) if option.key == request.POST["sooner"])
    return next(clicked, proposal.script)


def submit(request: Request, proposal: Proposal, typed: Any = None) -> HttpResponse | dict[str, Any]:
    """Return a redirect to the new job, or else what the page must show.

    It never waits for the cluster. If the page's own check had not come back, the worker makes it before sending.
    """
    needs_checks, receipt = False, request.POST.get("_checked")
    if "anyway" not in request.POST and receipt not in _clean_receipts(proposal):
        found = review_without_waiting(proposal)
        if found.holds_back or (found.is_partial and receipt == _receipt(proposal, "problems")):
            shown = replace(found, is_partial=False) if found.problems else None
            return {"review": shown, "held_back": True, "stores_token": moving.warns_of_storing(found.problems)}
        needs_checks = found.is_partial
    cluster, script = proposal.cluster.name, normalise(proposal.script)
    try:
        job = submission.request_job(
            user=request.user,
            cluster_name=cluster,
            script=script,
            key=once.key(request),
            folder=proposal.folder,
            typed=typed,
            needs_checks=needs_checks,
            allow_tokens=request.POST.get("anyway") == "with-tokens",
            allow_unmovable=allows_unmovable(request),
        )
    except Refused as error:
        return {"refusal": error}
    if job.notice:
        messages.info(request, job.notice)
    return redirect(job)


def allows_unmovable(request: Request) -> bool:
    """Return whether the pressed button said that it stores a token. One may have been typed since a plain "anyway"."""
    return request.POST.get("anyway") == "with-unmovable"


def _receipt(proposal: Proposal, verdict: object) -> str:
    """Return the digest that the page's check leaves in the form, to say what it found in exactly this job."""
    job = (proposal.user.pk, proposal.cluster.name, proposal.folder, proposal.script)
    return hashlib.sha256(ascii((job, verdict)).encode()).hexdigest()


def _clean_receipts(proposal: Proposal) -> list[str]:
    """Return the valid receipts of a clean check, newest first. They spare a second check for 20 to 40 seconds."""
    period = time.time() // 20
    return [_receipt(proposal, period), _receipt(proposal, period - 1)]


def page(request: Request, template: str, form: SubmitForm, **context: Any) -> HttpResponse:
    refusal = context.get("refusal")
    if isinstance(refusal, Refused) and refusal.field == submission.CHECKS:
        context["held_back"] = True
    if isinstance(refusal, Refused) and refusal.field in form.fields and refusal.field not in form.errors:
        form.add_error(refusal.field, str(refusal))
    is_rejected = request.method == "POST" and (refusal or form.errors or context.get("held_back"))
    return render(request, template, {"form": form, **context}, status=422 if is_rejected else 200)


@require_POST
@needs_shell
def check(request: Request) -> HttpResponse:
    form = posted_form(request)
    proposal = proposal_of(request, form)
    found = None if form.is_blank else review(proposal)
    receipt = ""
    if found and not found.is_partial:
        receipt = _receipt(proposal, "problems") if found.holds_back else _clean_receipts(proposal)[0]
    size = offers.find(proposal) if found and not getattr(form, "locked", None) else None
    return render(request, "jobs/checks.html", {"form": form, "review": found, "receipt": receipt, "right_size": size})


@require_POST
@needs_shell
def dry_run(request: Request) -> HttpResponse:
    form = posted_form(request)
    context: dict[str, Any] = {"form": form}
    try:
        limit_rate(request, "dry_run")
        context["forecast"] = forecast.forecast(proposal_of(request, form))
    except ValidationError as error:
        context["problem"] = error.messages[0]
    except SchedulerError as error:
        context["problem"] = error
    return render(request, "jobs/forecast.html", context)


def posted_form(request: Request) -> SubmitForm:
    if "script" in request.POST or "script_exact" in request.POST:
        return ScriptForm(request.user, request.POST, lenient=True)
    return JobForm(request.user, request.POST, lenient=True)
