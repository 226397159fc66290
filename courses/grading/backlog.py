"""Tell staff and admins how far grading has come, and what holds it up."""

from collections import Counter
from typing import Any

from django.db.models import Max

from courses.models import Assignment, CourseGrading, Grader, GradingRun

LISTED = 50


def of(assignment: Assignment) -> dict[str, Any]:
    """Return the hand-ins' numbers by the state of their latest run, and the first of those that have no result."""
    runs = GradingRun.objects.filter(submission__assignment=assignment)
    latest = runs.filter(pk__in=runs.order_by().values("submission").annotate(last=Max("pk")).values("last"))
    rows = latest.select_related("submission__sender", "submission__team", "job")
    rows = rows.defer("results", "output", "staff_output", "job__script", "job__records")
    settled = latest.exclude(state__in=GradingRun.OPEN)
    return {
        "counts": dict.fromkeys(GradingRun.State.values, 0) | Counter(latest.values_list("state", flat=True)),
        "unfinished": rows.filter(state__in=GradingRun.OPEN).order_by("state", "-faults", "pk")[:LISTED],
        "failed": rows.filter(state=GradingRun.State.FAILED).order_by("-pk")[:LISTED],
        "outdated": settled.exclude(
            grader_version__in=Grader.objects.filter(assignment=assignment).values("version")
        ).count(),
        "fault": CourseGrading.objects.filter(course=assignment.course_id).values_list("fault", flat=True).first(),
    }


def faults() -> list[str]:
    """Return the latest fault of a cluster in each course where one holds up grading."""
    states = {state.course_id: state for state in CourseGrading.objects.select_related("course")}
    runs = GradingRun.objects.filter(state__in=GradingRun.OPEN).exclude(fault="")
    graders = Grader.objects.exclude(state=Grader.State.BROKEN).exclude(fault="")
    found = dict(runs.values_list("submission__assignment__course", "fault"))
    found |= dict(graders.values_list("assignment__course", "fault"))
    causes = ((state.course, state.fault or found.get(key)) for key, state in states.items())
    return [f"{course}: {cause}" for course, cause in causes if cause]
