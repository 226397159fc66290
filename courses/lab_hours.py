"""Plan weekly labs and single evenings. Each of the next two weeks is a reservation, so a clock change moves none."""

from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from typing import Any

from django.core.exceptions import ValidationError
from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts import audit
from accounts.models import User
from core.dispatch import enqueue
from courses import members, rights
from courses.models import Course, Evening, LabHour

DAYS_AHEAD = 14
_JUST_NOW = timedelta(minutes=15)  # Someone who means now types a time that has just passed.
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
    planned = [evening for evening in allowed_evenings(course) if evening.ends_at > timezone.now()]
    lab.save()
    fitting = allowed_evenings(course)
    for evening in (evening for evening in planned if evening not in fitting):
        message = _("This leaves no room for the nodes reserved on %s. Give those back first, under Sessions.")
        raise ValidationError(message % evening)
    audit.record("course.lab", by, by, f"{course}: {lab}, {lab.minutes} min, {lab.nodes} of {lab.partition}")
    enqueue("keep_courses")


def allowed(course: Course) -> Iterator[LabHour]:
    """Yield the labs that fit the allowance, which an admin may have lowered since they were added."""
    minutes = course.lab_hours * 60
    for lab in course.labs.all():
        if lab.nodes <= course.lab_nodes and lab.minutes <= minutes:
            minutes -= lab.minutes
            yield lab


def why_not_offered(course: Course) -> str:
    """Return why no evening can be reserved, or nothing."""
    if not (course.config and course.config.provisioning and course.config.provisioning.slurm_account):
        return _("The portal cannot reserve nodes on this cluster. That takes Slurm, and the portal's helper on it.")
    if not (course.lab_nodes and course.lab_hours):
        return _("No nodes may be reserved here. An admin can allow that for a course, under Terms.")
    return ""


@transaction.atomic
def reserve(course: Course, by: User, *, starts_at: datetime, minutes: int, partition: str, nodes: int) -> None:
    """Reserve nodes once, within the nodes and the hours of that week which the admin has allowed."""
    course = members.open_course(course)
    if reason := why_not_offered(course):
        raise ValidationError(reason)
    if starts_at < timezone.now() - min(_JUST_NOW, timedelta(minutes=minutes)):
        raise ValidationError(_("That time has passed. Choose a later one."))
    if not course.starts_on <= starts_at.date() <= course.ends_on:
        raise ValidationError(
            _("Choose a day from %(starts_on)s to %(ends_on)s, the days of the course.") % vars(course)
        )
    place = {"partition": partition, "nodes": nodes}
    evening = Evening(course=course, starts_at=starts_at.astimezone(UTC), minutes=minutes, **place)
    if obstacle := _obstacle(course, evening, list(allowed(course)), allowed_evenings(course)):
        raise ValidationError(obstacle)
    evening.save()
    audit.record("course.reserved", by, by, f"{course}: {evening}, {minutes} min, {nodes} of {partition}")
    enqueue("keep_courses")


@transaction.atomic
def release(course: Course, by: User, evening_id: int) -> None:
    """Give the nodes back. The time for which they were held stays used."""
    evening = rights.locked(course).evenings.filter(pk=evening_id).first()
    if evening is None or evening.ends_at <= timezone.now():
        return
    audit.record("course.released", by, by, f"{course}: {evening}")
    evening.minutes = (timezone.now() - evening.starts_at) // timedelta(minutes=1)
    if evening.minutes > 0:
        evening.save(update_fields=["minutes"])
    else:
        evening.delete()
    enqueue("keep_courses")


def allowed_evenings(course: Course) -> list[Evening]:
    """Return the evenings that fit beside the weekly labs, under the allowance as it is now. The first made counts."""
    labs = list(allowed(course))
    fitting: list[Evening] = []
    for evening in course.evenings.filter(starts_at__gt=timezone.now() - timedelta(days=14)).order_by("pk"):
        if not _obstacle(course, evening, labs, fitting):
            fitting.append(evening)
    return fitting


def coming(course: Course) -> list[tuple[datetime, datetime, LabHour | Evening]]:
    """Return the start and end of each coming lab and evening, and of one that is on now."""
    if course.closed_at:
        return []
    today, last = course.today, course.today + timedelta(days=DAYS_AHEAD)
    found: list[tuple[datetime, datetime, LabHour | Evening]] = []
    found += _labs_between(course, list(allowed(course)), today - timedelta(days=1), last)
    for evening in allowed_evenings(course):
        if _day_of(evening, course) <= min(last, course.ends_on):
            found.append((evening.starts_at, evening.ends_at, evening))
    return sorted((slot for slot in found if slot[1] > timezone.now()), key=lambda slot: slot[0])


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


def _labs_between(
    course: Course, labs: list[LabHour], first: date, last: date
) -> Iterator[tuple[datetime, datetime, LabHour]]:
    for day in (first + timedelta(days=offset) for offset in range((last - first).days + 1)):
        for lab in labs:
            if lab.weekday == day.weekday() and course.starts_on <= day <= course.ends_on:
                starts = datetime.combine(day, lab.starts, course.clock).astimezone(UTC)
                yield starts, starts + timedelta(minutes=lab.minutes), lab


def _obstacle(course: Course, evening: Evening, labs: list[LabHour], others: list[Evening]) -> str:
    """Return why the evening does not fit. It counts in the week, from Monday to Sunday, in which it starts."""
    if evening.nodes > course.lab_nodes:
        return _("The course may reserve %d nodes at once. An admin can allow more.") % course.lab_nodes
    day, week = _day_of(evening, course), timedelta(days=7)
    monday = day - timedelta(days=day.weekday())
    slots = [(starts, ends) for starts, ends, _lab in _labs_between(course, labs, monday - week, monday + 2 * week)]
    slots += [(other.starts_at, other.ends_at) for other in others]
    in_week = (
        ends - starts for starts, ends in slots if monday <= starts.astimezone(course.clock).date() < monday + week
    )
    left = course.lab_hours * 60 - sum(in_week, timedelta()) // timedelta(minutes=1)
    if evening.minutes > left:
        message = _(
            "Of that week's %(hours)d h, %(left)d min are left beside what is planned. An admin can allow more."
        )
        return message % {"hours": course.lab_hours, "left": max(left, 0)}
    for starts, ends in slots:
        if starts < evening.ends_at and evening.starts_at < ends:
            when = f"{starts.astimezone(course.clock):%Y-%m-%d %H:%M}"
            return _("This overlaps the nodes reserved from %s. Choose another time.") % when
    return ""


def _day_of(evening: Evening, course: Course) -> date:
    return evening.starts_at.astimezone(course.clock).date()
