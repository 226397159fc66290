"""These tags show what is due, and the way to hand it in, on other pages."""

from datetime import datetime, timedelta
from typing import Any

from django import template
from django.utils import timezone

from accounts.models import User
from courses import rights
from courses.handin import lateness, rules, standing
from courses.models import Assignment, Course

register = template.Library()
MOST_ON_HOME = 8
OVERDUE_ON_HOME = timedelta(days=14)


@register.simple_tag
def due_soon(user: User) -> list[standing.Standing]:
    """Return what a student has ahead of them, and what they have lately missed but can still hand in."""

    def is_current(now: standing.Standing) -> bool:
        if not now.times.due_at or not now.is_overdue:
            return bool(now.times.due_at or not now.accepted)
        return not now.accepted and timezone.now() - now.times.due_at < OVERDUE_ON_HOME

    theirs = (now for now in standing.of_user(user) if not (now.member.is_staff or now.is_closed))
    return list(filter(is_current, theirs))[:MOST_ON_HOME]


@register.simple_tag
def due_in(user: User, course: Course) -> list[standing.Standing]:
    return standing.of_user(user, course)


@register.simple_tag
def hand_in_state(seat: rights.Seat, task: Assignment) -> dict[str, Any]:
    """Return what the assignment's page shows about handing in, which is nothing if it has no rules."""
    task_rules, member = rules.rules_of(task), seat.member
    if task_rules is None or member is None:
        return {}
    now, moment = standing.of(task_rules, member), timezone.now()
    assessed = lateness.assess(now.hand_ins)
    return {
        "now": now,
        "hand_ins": [(row, assessed[row, member]) for row in reversed(now.accepted)],
        "refusal": now.refusal(moment, is_upload=False),
        "takes_upload": not now.refusal(moment, is_upload=True),
        "grace_days": lateness.grace_days_for(task_rules, {member.pk})[member.pk],
    }


@register.filter
def on_clock(moment: datetime, course: Course) -> str:
    return rules.on_clock(course, moment)


@register.filter
def by_path(reasons: dict[str, str]) -> list[tuple[str, str]]:
    """A template's `reasons.items` would find a file that is called "items"."""
    return sorted(reasons.items())
