"""These routes ask for access, and decide on requests."""

from datetime import date, datetime
from typing import Any, Literal

from django.core.exceptions import PermissionDenied, ValidationError
from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from django.utils.translation import gettext as _
from ninja import Field, Schema

from accounts import applying, reviewing
from accounts.forms.access import AskForm, TermsForm
from accounts.models import AccessRequest, Grant
from accounts.web import Request, limit_rate
from portal.api.common import Id, Input, Line, Named, Prose, TextIn, area, cleaned, paged

router = area("requests")


class PolicyIn(Input):
    version: str


class PolicyOut(Schema):
    text: str
    version: str
    is_accepted: bool


class RequestIn(Input):
    kind: Literal["course", "project"]
    cluster: Line
    title: Line
    sponsor: Line = Field(description="The instructor, or your supervisor.")
    gpus: int = 1
    ends_on: date
    reason: Prose = Field("", description="Needed for a project.")
    resources: Prose = ""
    name: Line = Field("", description="Your full name, if the portal does not have it.")


class TermsIn(Input):
    gpus: int | None = None
    hours: int | None = None
    ends_on: date | None = None
    slurm_account: Line = ""
    qos: Line = ""


class VoteIn(Input):
    approves: bool
    version: int = Field(description="Of the terms that you read.")
    reason: Prose = Field("", description="Needed to decline. The applicant reads it.")


class TermsOut(Schema):
    id: int
    cluster: str
    title: str
    gpus: int = Field(description="At once.")
    hours: int | None = Field(description="The longest job. Null for the cluster's own limit.")
    ends_on: date
    slurm_account: str
    qos: str
    created_at: datetime


class GrantOut(TermsOut):
    is_active: bool
    is_renewable: bool


class RequestOut(TermsOut):
    state: str = Field(description="pending, question, approved, declined or withdrawn.")
    applicant: Named = Field(alias="user")
    kind: str
    sponsor: str
    reason: str
    resources: str
    version: int


class NoteOut(Schema):
    author: Named
    text: str
    at: datetime


class RequestDetail(RequestOut):
    notes: list[NoteOut]


@router.get("policy", response=PolicyOut)
def get_policy(request: Request) -> dict[str, Any]:
    is_accepted = applying.has_accepted_policy(request.user)
    return {"text": applying.policy_text(), "version": applying.policy_version(), "is_accepted": is_accepted}


@router.post("policy/accept", response={204: None})
def accept_policy(request: Request, body: PolicyIn) -> None:
    if body.version != applying.policy_version():
        raise ValidationError(_("That is not the present version of the policy. Read it again."))
    applying.accept_policy(request.user)


@router.get("requests", response=list[RequestOut])
@paged
def list_requests(
    request: Request, show: Literal["own", "waiting_for_me", "everyone"] = "own"
) -> QuerySet[AccessRequest]:
    """All but your own are for reviewers."""
    if show != "own" and not request.user.is_reviewer:
        raise PermissionDenied
    found = {"own": request.user.requests.all(), "waiting_for_me": reviewing.waiting_for(request.user)}
    return found.get(show, AccessRequest.objects.all()).select_related("user")


@router.post("requests", response={201: RequestOut})
def ask_for_access(request: Request, body: RequestIn) -> AccessRequest:
    """Accept the policy first. Asking again for the same gives the request that is open."""
    fields = cleaned(AskForm(request.user, body.kind, dict(body)))
    limit_rate(request, "access_request")
    return applying.ask(request.user, kind=body.kind, **fields)


@router.get("requests/{request_id}", response=RequestDetail)
def get_request(request: Request, request_id: Id) -> AccessRequest:
    return _request_to_review(request, request_id) if request.user.is_reviewer else _own_request(request, request_id)


@router.patch("requests/{request_id}", response=RequestOut)
def change_request_terms(request: Request, request_id: Id, body: TermsIn) -> AccessRequest:
    """For reviewers. What is left out stays. Earlier approvals lapse."""
    item, changes = _request_to_review(request, request_id), body.model_dump(exclude_unset=True)
    form = TermsForm(item, item.terms | changes)
    cleaned(form)
    if any(form.terms[name] != value for name, value in changes.items()):
        raise ValidationError(_("The portal does not set Slurm accounts on this cluster."))
    reviewing.change_terms(item, request.user, form.terms)
    return _request_to_review(request, request_id)


@router.post("requests/{request_id}/answer", response=RequestOut)
def answer_request(request: Request, request_id: Id, body: TextIn) -> AccessRequest:
    """The applicant's message to the reviewers."""
    item = _own_request(request, request_id)
    limit_rate(request, "message")
    applying.answer(item, body.text)
    return _own_request(request, request_id)


@router.post("requests/{request_id}/withdraw", response=RequestOut)
def withdraw_request(request: Request, request_id: Id) -> AccessRequest:
    applying.withdraw(_own_request(request, request_id))
    return _own_request(request, request_id)


@router.post("requests/{request_id}/vote", response=RequestOut)
def vote_on_request(request: Request, request_id: Id, body: VoteIn) -> AccessRequest:
    """For reviewers. It is decided once a quorum agrees."""
    item = _request_to_review(request, request_id)
    return reviewing.vote(item, request.user, approves=body.approves, version=body.version, reason=body.reason.strip())


@router.post("requests/{request_id}/question", response=RequestOut)
def question_request(request: Request, request_id: Id, body: TextIn) -> AccessRequest:
    """For reviewers."""
    reviewing.ask_question(_request_to_review(request, request_id), request.user, body.text)
    return _request_to_review(request, request_id)


@router.get("grants", response=list[GrantOut])
@paged
def list_grants(request: Request) -> QuerySet[Grant]:
    return request.user.grants.all()


@router.post("grants/{grant_id}/renew", response={201: RequestOut})
def renew_grant(request: Request, grant_id: Id) -> AccessRequest:
    grant = get_object_or_404(request.user.grants, pk=grant_id)
    limit_rate(request, "access_request")
    return applying.renew(grant)


def _own_request(request: Request, request_id: int) -> AccessRequest:
    return get_object_or_404(request.user.requests, pk=request_id)


def _request_to_review(request: Request, request_id: int) -> AccessRequest:
    if not request.user.is_reviewer:
        raise PermissionDenied
    return get_object_or_404(AccessRequest, pk=request_id)
