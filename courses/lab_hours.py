"""Plan weekly lab hours. Each lab of the next two weeks has its own reservation, so a clock change moves none."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

from django.core.exceptions import ValidationError
from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts import audit
from accounts.models import User
from core.dispatch import enqueue
from courses import rights
from courses.models import Course, LabHour

DAYS_AHEAD = 14
_MINUTES_PER_WEEK = 7 * 24 * 60


@transaction.atomic
def add(course: Course, by: User, **fields: Any) -> None:
    course, lab = rights.locked(course), LabHour(course=course, **fields)
    others = list(course.labs.all())
    if lab.nodes > course.lab_nodes:
        raise ValidationError(_("A lab may reserve %d nodes here. An admin can allow more.") % course.lab_nodes)
    if lab.minutes + sum(other.minutes for other in others) > course.lab_hours * 60:
        raise ValidationError(_("Labs may take %d hours a week here. An admin can allow more.") % course.lab_hours)
    for other in others:
        gap = _minute_of_week(lab) - _minute_of_week(other)
        if gap % _MINUTES_PER_WEEK < other.minutes or -gap % _MINUTES_PER_WEEK < lab.minutes:
            raise ValidationError(_("This overlaps the lab on %s. Choose another time.") % other)
    lab.save()
    audit.record("course.lab", by, by, f"{course}: {lab}, {lab.minutes} min, {lab.nodes} of {lab.partition}")
    enqueue("keep_courses")


def allowed(course: Course) -> Iterator[LabHour]:
    """Yield the labs that fit the allowance, which an admin may have lowered since they were added."""
    minutes = course.lab_hours * 60
    for lab in course.labs.all():
        if lab.nodes <= course.lab_nodes and lab.minutes <= minutes:
            minutes -= lab.minutes
            yield lab


def coming(course: Course) -> list[tuple[datetime, datetime, LabHour]]:
    """Return the start and end of each coming lab, and of one that is on now."""
    days, found = [course.today + timedelta(days=offset) for offset in range(-1, DAYS_AHEAD + 1)], []
    for lab in () if course.closed_at else allowed(course):
        for day in (day for day in days if day.weekday() == lab.weekday):
            starts = datetime.combine(day, lab.starts, course.clock).astimezone(timezone.get_fixed_timezone(0))
            ends = starts + timedelta(minutes=lab.minutes)
            if course.starts_on <= day <= course.ends_on and ends > timezone.now():
                found.append((starts, ends, lab))
    return sorted(found, key=lambda slot: slot[0])


def reservations(course: Course) -> list[dict[str, Any]]:
    return [
        {
            "starts": int(starts.timestamp()),
            "ends": int(ends.timestamp()),
            "nodes": lab.nodes,
            "partition": lab.partition,
        }
        for starts, ends, lab in coming(course)
    ]


def _minute_of_week(lab: LabHour) -> int:
    return lab.weekday * 1440 + lab.starts.hour * 60 + lab.starts.minute
