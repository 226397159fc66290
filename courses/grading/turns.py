"""Choose which hand-ins are graded next."""

from collections import Counter
from datetime import UTC, datetime

from django.db.models import Max, QuerySet

from core import clock
from courses.grading.collecting import LAST_RETRY
from courses.models import Course, Grader, GradingRun

_NEVER = datetime.min.replace(tzinfo=UTC)
_PARTY = ("submission__team", "submission__sender")


def due_runs() -> QuerySet[GradingRun]:
    waiting = GradingRun.objects.filter(clock.due("retry_at", LAST_RETRY), state=GradingRun.State.WAITING)
    return waiting.filter(submission__assignment__grader__state=Grader.State.READY)


def next_runs(course: Course, room: int) -> list[int]:
    """Return the keys of up to `room` runs. A student or a team has one at a time, and they take turns.

    Whoever was served longest ago is next, and a regrade comes after every new hand-in.
    """
    runs, task = GradingRun.objects.filter(submission__assignment__course=course), "submission__assignment"
    running = list(runs.filter(state=GradingRun.State.RUNNING).values_list(task, *_PARTY))
    busy, taken = {_party(*row[1:]) for row in running}, Counter(row[0] for row in running)
    served: dict[object, datetime] = {}
    for team, sender, last in runs.filter(is_regrade=False).order_by().values_list(*_PARTY).annotate(Max("sent_at")):
        served[_party(team, sender)] = max(last or _NEVER, served.get(_party(team, sender), _NEVER))
    due = due_runs().filter(submission__assignment__course=course).order_by("submission__handed_in_at", "pk")
    waiting = due.values_list("pk", "is_regrade", task, f"{task}__grader__at_once", *_PARTY)
    chosen: list[int] = []
    for key, _is_regrade, assignment, at_once, *who in sorted(
        waiting, key=lambda row: (row[1], served.get(_party(*row[4:]), _NEVER))
    ):
        if len(chosen) < room and _party(*who) not in busy and (at_once is None or taken[assignment] < at_once):
            chosen.append(key)
            busy.add(_party(*who))
            taken[assignment] += 1
    return chosen


def _party(team: int | None, sender: int) -> tuple[str, int]:
    return ("team", team) if team else ("student", sender)
