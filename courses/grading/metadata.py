"""Write Gradescope's submission_metadata.json."""

from datetime import datetime
from typing import Any

from courses.handin import lateness
from courses.models import GradingRun, HandInRules, Submission

WITH_RESULTS = 10  # Earlier hand-ins beyond this many are listed with their time and score alone.


def of(submission: Submission) -> dict[str, Any]:
    task = submission.assignment
    rules = HandInRules.objects.filter(assignment=task).first() or HandInRules()
    authors = list(submission.authors.all())
    times = lateness.deadlines(rules, task.extensions.filter(member__in=authors))
    dates = {"release_date": rules.opens_at, "due_date": times.due_at, "late_due_date": times.closes_at}
    return {
        "id": submission.pk.int >> 75,  # Graders expect a number, and this one is exact in JavaScript too.
        "created_at": _moment(submission.handed_in_at),
        "assignment": {
            "id": task.pk,
            "course_id": task.course_id,
            "title": str(task),
            "total_points": str(float(rules.points)),
            "group_submission": rules.by_team,
            "group_size": None,
            **{name: moment and _moment(moment) for name, moment in dates.items()},
        },
        "submission_method": "upload",
        "users": [{"id": author.pk, "name": author.name, "email": author.email} for author in authors],
        "previous_submissions": _earlier(submission),
    }


def _earlier(submission: Submission) -> list[dict[str, Any]]:
    """List the sender's earlier hand-ins that used an attempt, the oldest first."""
    earlier = submission.assignment.submissions.filter(authors=submission.sender_id, uses_attempt=True)
    hand_ins = list(earlier.filter(handed_in_at__lt=submission.handed_in_at).values_list("pk", "handed_in_at"))
    runs = GradingRun.objects.filter(submission__in=[key for key, _at in hand_ins]).exclude(state__in=GradingRun.OPEN)
    scores = dict(runs.values_list("submission", "score"))
    latest = runs.filter(submission__in=[key for key, _at in hand_ins[-WITH_RESULTS:]])
    results = dict(latest.values_list("submission", "results"))
    return [
        {"submission_time": _moment(at), "score": scores.get(key) or 0.0, "results": results.get(key) or {}}
        for key, at in hand_ins
    ]


def _moment(moment: datetime) -> str:
    return moment.isoformat(timespec="microseconds")
