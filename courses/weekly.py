"""Mail a course's instructors a report on the week that has ended."""

from datetime import date, timedelta

from django.db import transaction
from django.template.loader import render_to_string
from django.utils.translation import gettext as _

from courses import at_risk, members, reporting
from courses.models import Course


@transaction.atomic
def send_if_due(course: Course) -> None:
    monday = course.today - timedelta(days=course.today.weekday())
    if course.mailed_on == monday:
        return
    is_claimed = Course.objects.filter(pk=course.pk, mailed_on=course.mailed_on).update(mailed_on=monday)
    first, last = monday - timedelta(days=7), monday - timedelta(days=1)
    was_running = course.starts_on <= last and first <= course.ends_on and not course.closed_at
    if is_claimed and course.mailed_on and course.mails_weekly and was_running:
        context = {
            "course": course,
            "total": reporting.Span([course], first, last).total,
            "burn": reporting.burn(course, reporting.Span([course], date.min, date.max)),
            "needs": at_risk.needs(course),
        }
        subject = _("%(course)s: the week of %(day)s") % {"course": course, "day": first}
        members.notify_instructors(
            course, subject, render_to_string("courses/weekly.txt", context).strip(), "courses:report"
        )
