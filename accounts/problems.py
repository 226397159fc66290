"""These functions carry a problem report from a user to the admins' inbox, and the answer back."""

from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts import audit, people
from accounts.models import ProblemReport, Role, User
from accounts.notices import notify, notify_role
from core import masking


@transaction.atomic
def report(user: User, text: str, *, job: str = "", script: str = "", log_tail: str = "") -> ProblemReport:
    text = masking.mask(text)
    people.locked(user)
    if duplicate := user.reports.filter(text=text, job=job, closed_at=None).first():
        return duplicate
    created = ProblemReport.objects.create(user=user, text=text, job=job, script=script, log_tail=log_tail)
    notify_role([Role.ADMIN], _("%s reports a problem") % user, text, path=created.get_absolute_url())
    return created


@transaction.atomic
def close(problem: ProblemReport, answer: str, *, by: User) -> bool:
    """Answer the report. Return False if another admin was first."""
    if not ProblemReport.objects.filter(pk=problem.pk, closed_at=None).update(answer=answer, closed_at=timezone.now()):
        return False
    audit.record("report.answered", by, problem.user, f"{problem}: {answer}")
    notify(problem.user, _("An answer to your report: %s") % problem, answer, path=problem.get_absolute_url())
    return True
