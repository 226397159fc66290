"""These routes carry problem reports to the admins, and their answers back."""

from datetime import datetime

from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from django.utils.translation import gettext as _
from ninja import Field, Schema

from accounts import problems
from accounts.models import ProblemReport
from accounts.web import Request, limit_rate
from jobs.secrets import hiding
from portal.api.common import Id, Named, TextIn, area, paged, require_admin

router = area("requests")


class ProblemOut(Schema):
    id: int
    reporter: Named = Field(alias="user")
    text: str
    job: str = Field(description="The job that it is about, in words.")
    answer: str
    created_at: datetime
    closed_at: datetime | None


@router.get("", response=list[ProblemOut])
@paged
def list_problems(request: Request) -> QuerySet[ProblemReport]:
    """Those that you have reported or, for an admin, everyone's."""
    found = ProblemReport.objects.all() if request.user.is_admin else request.user.reports.all()
    return found.select_related("user").defer("script", "log_tail")


@router.post("", response={201: ProblemOut})
def report_problem(request: Request, body: TextIn) -> ProblemReport:
    limit_rate(request, "message")
    return problems.report(request.user, hiding.masked_message(request.user, body.text))


@router.post("/{report_id}/answer", response=ProblemOut)
def answer_problem(request: Request, report_id: Id, body: TextIn) -> ProblemReport:
    """For admins."""
    require_admin(request)
    if not problems.close(get_object_or_404(ProblemReport, pk=report_id), body.text, by=request.user):
        raise ValidationError(_("It has been answered already."))
    return ProblemReport.objects.get(pk=report_id)
