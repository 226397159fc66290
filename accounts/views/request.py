"""These views show one request to its applicant and its reviewers, and take their actions."""

from typing import Any

from django.conf import settings
from django.contrib import messages
from django.core.exceptions import ValidationError
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.utils.translation import gettext as _
from django.views.decorators.http import require_GET, require_POST

from accounts import applying, limits, reviewing
from accounts.forms.access import TermsForm, TextForm, VoteForm
from accounts.models import AccessRequest
from accounts.web import Request, for_reviewers, form_page, limit_rate, show_validation_errors


@require_GET
def detail(request: Request, request_id: int) -> HttpResponse:
    visible = AccessRequest.objects.all() if request.user.is_reviewer else request.user.requests.all()
    return _page(request, get_object_or_404(visible, pk=request_id))


@require_POST
def answer(request: Request, request_id: int) -> HttpResponse:
    item, form = get_object_or_404(request.user.requests, pk=request_id), _answer_form(request.POST)
    if form.is_valid():
        with show_validation_errors(request, form):
            limit_rate(request, "message")
            applying.answer(item, form.cleaned_data["text"])
            return redirect(item)
    return _page(request, item, answer_form=form)


@require_POST
def withdraw(request: Request, request_id: int) -> HttpResponse:
    item = get_object_or_404(request.user.requests, pk=request_id)
    with show_validation_errors(request):
        applying.withdraw(item)
    return redirect(item)


@require_POST
@for_reviewers
def review(request: Request, request_id: int) -> HttpResponse:
    item, form = get_object_or_404(AccessRequest, pk=request_id), VoteForm(request.POST)
    if form.is_valid():
        with show_validation_errors(request, form):
            action, text = request.POST.get("action"), form.cleaned_data["text"]
            if action in ("approve", "decline"):
                version = form.cleaned_data["version"]
                item = reviewing.vote(item, request.user, approves=action == "approve", version=version, reason=text)
                messages.success(request, _("Your vote is counted.") if item.is_open else item.get_state_display())
            elif text:
                reviewing.ask_question(item, request.user, text)
            else:
                raise ValidationError(_("Type your question first."))
            return redirect(item)
    item.refresh_from_db()
    form.data = {"text": request.POST.get("text"), "version": item.version}  # The page shows the present terms.
    return _page(request, item, vote_form=form)


@require_POST
@for_reviewers
def terms(request: Request, request_id: int) -> HttpResponse:
    item = get_object_or_404(AccessRequest, pk=request_id)
    form = TermsForm(item, request.POST)
    if form.is_valid():
        with show_validation_errors(request, form):
            reviewing.change_terms(item, request.user, form.terms)
            return redirect(item)
    return _page(request, item, terms_form=form)


def _answer_form(data: Any) -> TextForm:
    return TextForm(_("Message to the reviewers"), data)


def _page(request: Request, item: AccessRequest, **forms: Any) -> HttpResponse:
    is_own = item.user == request.user
    votes = list(reviewing.counted_votes(item).select_related("reviewer"))
    blank: dict[str, Any] = {}
    if item.is_open and is_own:
        blank = {"answer_form": _answer_form(None)}
    elif item.is_open:
        blank = {"vote_form": VoteForm(initial={"version": item.version}), "terms_form": TermsForm(item, None)}
    return form_page(
        request,
        "accounts/request_progress.html" if request.htmx else "accounts/request.html",
        item=item,
        is_own=is_own,
        notes=item.notes.select_related("author"),
        votes=[] if is_own else votes,
        approvals=sum(vote.approves for vote in votes),
        is_deadlocked=not is_own and reviewing.is_deadlocked(item),
        gaps=limits.gaps_of(item) if item.is_open and not is_own else [],
        quorum=settings.SITE.access.quorum,
        account=item.user.accounts.filter(cluster=item.cluster).first() if item.state == "approved" else None,
        **blank | forms,
    )
