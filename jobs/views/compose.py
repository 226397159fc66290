"""Serves the job form and the script editor, and switches from one to the other."""

import posixpath
from dataclasses import replace
from typing import Any

from django.core.exceptions import ValidationError
from django.http import Http404, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.http import content_disposition_header
from django.utils.translation import gettext as _
from django.views.decorators.http import require_http_methods, require_POST

from accounts import credentials
from accounts.web import Request
from jobs import efficiency, importing, presets, retrying
from jobs.checks import python_code
from jobs.checks.review import Proposal
from jobs.choices import Choices
from jobs.fields import editor_data
from jobs.forms import DEFAULTS, JobForm
from jobs.models import Job
from jobs.script_form import ScriptForm, read_script, warn_if_encoding_guessed, warn_if_upload_encoding_guessed
from jobs.secrets import rewriting
from jobs.sizing import filling, offers
from jobs.views import drafts
from jobs.views.guards import needs_shell, redirect_unless_slurm
from jobs.views.lookup import earlier_job
from schedulers.errors import Refused, SchedulerError
from schedulers.shell import files
from schedulers.slurm import editing
from schedulers.slurm.script import MAX_SCRIPT_BYTES, refuse_oversize

_LINKED = ("cluster", "account", "gpu", "folder", "after", "environment_kind", "environment", "container")


@require_http_methods(["GET", "POST"])
@redirect_unless_slurm("workloads:new")
def new(request: Request) -> HttpResponse:
    if request.method == "GET":
        earlier = earlier_job(request)
        return _form_page(request, _initial_form(request, earlier), refusal=_refusal_of(earlier))
    if "from_editor" in request.POST:
        return _editor_to_form(request)
    is_change = drafts.wants_a_change(request)
    form = JobForm(request.user, request.POST, lenient=is_change)
    if not form.is_valid():
        return _form_page(request, form)
    proposal = importing.proposal_of(form)
    try:
        refuse_oversize(proposal.script)
        if is_change:
            script, shown = drafts.apply_change(request, proposal)
            return _form_page(request, _changed_form(request, form, proposal, script), **({} if form.locked else shown))
        if "save" in request.POST:
            saved = presets.save(request.user, form.cleaned_data["name"] or _("My template"), form.typed())
            return redirect("jobs:template", saved.pk)
    except SchedulerError as error:
        return _form_page(request, form, trouble=error)
    except ValidationError as error:
        return _form_page(request, form, trouble=error.messages[0])
    if "download" in request.POST:
        return script_download(proposal.script, form.cleaned_data["name"] or "job")
    outcome = drafts.submit(request, proposal, form.typed())
    return _form_page(request, form, **outcome) if isinstance(outcome, dict) else outcome


@require_POST
@needs_shell
def preview(request: Request) -> HttpResponse:
    form, context = JobForm(request.user, request.POST, lenient=True), {}
    form.is_valid()
    if "pick" in request.POST and (needed := form.cleaned_data.get("gpu_memory")):
        data = request.POST.copy()
        data["partition"] = ""
        offer = Choices(request.user, data).smallest_with(needed)
        if offer:
            data["gpu"], data["gpus"] = offer.stock.type.key, "1"
            form = JobForm(request.user, data, lenient=True)
        context = {"picked": offer, "needed": needed}
    redraw = bool(context) or form.shape != request.POST.get("_shape")
    return render(request, "jobs/preview_update.html", {"form": form, "redraw": redraw, **context, **_preview(form)})


@require_http_methods(["GET", "POST"])
@redirect_unless_slurm("workloads:publish")
def paste(request: Request) -> HttpResponse:
    if request.method == "GET":
        return _initial_editor(request)
    if "from_form" in request.POST:
        return _form_to_editor(request)
    form = ScriptForm(request.user, request.POST, request.FILES, lenient="open" in request.POST)
    if not form.is_valid():
        return drafts.page(request, "jobs/paste.html", form)
    proposal = drafts.proposal_of(request, form)
    if "open" in request.POST or form.cleaned_data["upload"]:
        warn_if_upload_encoding_guessed(request)
        return _editor_page(request, replace(proposal, script=form.cleaned_data["upload"] or proposal.script))
    if drafts.wants_a_change(request):
        try:
            script, shown = drafts.apply_change(request, proposal)
            return _editor_page(request, replace(proposal, script=script), **shown)
        except SchedulerError as error:
            return drafts.page(request, "jobs/paste.html", form, trouble=error)
    outcome = drafts.submit(request, proposal)
    return drafts.page(request, "jobs/paste.html", form, **outcome) if isinstance(outcome, dict) else outcome


def script_download(script: str, name: str, *, is_yaml: bool = False) -> HttpResponse:
    ending, kind = ("yaml", "application/yaml") if is_yaml else ("sh", "text/x-shellscript")
    disposition = content_disposition_header(True, f"{''.join(filter(str.isprintable, name))}.{ending}") or ""
    return HttpResponse(script, content_type=f"{kind}; charset=utf-8", headers={"Content-Disposition": disposition})


def _initial_form(request: Request, earlier: Job | None) -> JobForm:
    """Return the form as it opens. A link may pick the hardware and the software, never the command."""
    if earlier and earlier.config and "resized" in request.GET and (report := efficiency.report(earlier)):
        script = editing.set_options(retrying.unchanged(earlier), report.changes)
        return importing.form_for(Proposal(request.user, earlier.config, script, earlier.folder))
    typed: dict[str, Any] = DEFAULTS | {name: request.GET[name] for name in _LINKED if name in request.GET}
    if earlier and earlier.typed:
        typed = retrying.typed_again(earlier)
    elif "template" in request.GET:
        preset = presets.find(request.user, request.GET["template"])
        if preset is None:
            raise Http404
        typed |= ({} if preset.key in presets.shipped() else {"sampled": ""}) | preset.typed | {"template": preset.key}
        offers = Choices(request.user, request.GET).offers
        cards = [key for key, offer in offers.items() if not offer.stock.type.is_slice and offer.most > 1]
        typed |= {"gpu": cards[0]} if preset.wants_cards and cards else {}
    else:
        return _new_form(request, typed)
    return JobForm(request.user, importing.form_data(typed), lenient=True)


def _new_form(request: Request, typed: dict[str, Any]) -> JobForm:
    """Return a form that starts with a size which this person may ask for."""
    form = JobForm(request.user, importing.form_data(typed), lenient=True)
    if form.size in form.sizes[:1]:
        return form
    return JobForm(request.user, importing.form_data(typed | form.first_size()), lenient=True)


def _changed_form(request: Request, form: JobForm, proposal: Proposal, script: str) -> JobForm:
    if script == proposal.script:
        return form
    if request.POST.get("fix", "").startswith(offers.CODE) and not form.locked:
        return filling.form_with(form, replace(proposal, script=script))
    changed = importing.form_for(replace(proposal, script=script))
    code = request.POST.get("fix", "").partition(":")[0]
    if form.locked and code in (rewriting.CODE, python_code.CODE):  # Only these two fields change.
        moved = {name: changed.typed().get(name, []) for name in ("command", "secrets")}
        return JobForm(request.user, importing.form_data(form.typed() | moved), lenient=True)
    return form if form.locked else changed


def _editor_to_form(request: Request) -> HttpResponse:
    editor = ScriptForm(request.user, request.POST, lenient=True)
    if not editor.is_valid():
        return drafts.page(request, "jobs/paste.html", editor)
    proposal = drafts.proposal_of(request, editor)
    if not proposal.script.strip():
        linked = {"cluster": proposal.cluster.name, "folder": proposal.folder}
        return redirect(reverse("jobs:new", query={name: value for name, value in linked.items() if value}))
    return _form_page(request, importing.form_for(proposal))


def _form_to_editor(request: Request) -> HttpResponse:
    form = JobForm(request.user, request.POST, lenient=True)
    if not form.is_valid():
        return _form_page(request, form)
    proposal = importing.proposal_of(form)
    linked = {"cluster": proposal.cluster.name, "folder": request.POST.get("folder", "")}
    blank = _new_form(request, DEFAULTS | linked)
    if proposal.script == importing.proposal_of(blank).script:  # Then they have come to paste their own.
        proposal = replace(proposal, script="", folder=proposal.folder or blank.cleaned_data.get("folder", ""))
    return _editor_page(request, proposal)


def _initial_editor(request: Request) -> HttpResponse:
    earlier = earlier_job(request)
    linked = {name: request.GET.get(name, "") for name in ("cluster", "folder")}
    blank = drafts.proposal_of(request, ScriptForm(request.user, linked))
    if earlier and earlier.config:
        again = Proposal(request.user, earlier.config, retrying.unchanged(earlier), earlier.folder)
        return _editor_page(request, again, refusal=_refusal_of(earlier))
    if path := request.GET.get("file", "").replace("\0", ""):
        try:
            shell = credentials.web_shell(blank.cluster)
            chunk = files.read(shell, path, as_user=blank.login, offset=0, length=MAX_SCRIPT_BYTES + 1)
            if chunk is None:
                raise Refused(_("%s does not exist.") % path)
            blank = replace(blank, script=read_script(chunk.data), folder=posixpath.dirname(path))
            warn_if_encoding_guessed(request, chunk.data)
        except SchedulerError as error:
            return _editor_page(request, blank, trouble=error)
        except ValidationError as error:
            return _editor_page(request, blank, trouble=error.messages[0])
    return _editor_page(request, blank)


def _editor_page(request: Request, proposal: Proposal, **context: Any) -> HttpResponse:
    data = {"cluster": proposal.cluster.name, "folder": proposal.folder}
    form = ScriptForm(request.user, data | editor_data("script", proposal.script), lenient=True)
    return drafts.page(request, "jobs/paste.html", form, **context)


def _form_page(request: Request, form: JobForm, **context: Any) -> HttpResponse:
    return drafts.page(request, "jobs/new.html", form, **_preview(form), **context)


def _refusal_of(job: Job | None) -> Refused | None:
    return Refused(job.note, **job.refusal) if job and job.refusal else None


def _preview(form: JobForm) -> dict[str, Any]:
    recipe, script = form.recipe(), importing.proposal_of(form).script
    return {
        "recipe": recipe,
        "script": script,
        "kept": importing.kept_options(form, script),
        "runs": importing.runs_of(script),
        "choices": form.choices,
        "gpu_words": form.choices.offer.stock.type.count_of(recipe.gpus) if form.choices.offer else "",
    }
