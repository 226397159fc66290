"""Say what it costs a person that a hand-in came when it did. Nothing of it is stored, so a new due time mends it."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from django.db.models import F, Q, prefetch_related_objects

from courses.models import Course, Extension, HandInPolicy, HandInRules, Member, Submission

COPIED_AT_ONCE = timedelta(minutes=2)


class Deadlines(NamedTuple):
    due_at: datetime | None
    closes_at: datetime | None

    def is_closed(self, moment: datetime) -> bool:
        return bool(self.closes_at and moment > self.closes_at)

    def days_late(self, moment: datetime, zone: ZoneInfo) -> int:
        """Count the days that have begun. One ends at the due time on the course's clock, so it may have 25 hours."""
        if self.due_at is None or moment <= self.due_at:
            return 0
        due, days = self.due_at.astimezone(zone), max((moment - self.due_at).days, 1)
        while moment > (due + timedelta(days=days)).astimezone(UTC):
            days += 1
        return days


@dataclass(frozen=True)
class Lateness:
    days: int = 0
    grace_days: int = 0  # These many of the days cost nothing.
    penalty: float = 0.0
    is_after_closing: bool = False  # Its files date from then, so it earns nothing unless an instructor excuses it.
    was_copied_late: bool = False  # The click was in time, but the portal saw the files only well after the due time.

    @property
    def is_late(self) -> bool:
        return bool(self.days or self.is_after_closing)

    @property
    def percent(self) -> float:
        return round(100 * self.penalty, 2)


def deadlines(rules: HandInRules, extensions: Iterable[Extension]) -> Deadlines:
    """Apply the latest of a team's extensions. The closing time moves by as much as the due time does."""
    usual = rules.due_at or rules.closes_at
    extended = max((extension.due_at for extension in extensions if extension.due_at), default=None)
    if not (usual and extended and extended > usual):
        return Deadlines(rules.due_at, rules.closes_at)
    return Deadlines(rules.due_at and extended, rules.closes_at and rules.closes_at + (extended - usual))


def penalties(submissions: list[Submission]) -> dict[tuple[Submission, Member], float]:
    """Return the part of the mark, from 0 to 1, that each author loses. These hand-ins are of one assignment."""
    return {pair: lateness.penalty for pair, lateness in assess(submissions).items()}


def assess(submissions: list[Submission]) -> dict[tuple[Submission, Member], Lateness]:
    """Return how late each hand-in of one assignment is, for each of its authors."""
    if not submissions:
        return {}
    prefetch_related_objects(submissions, "authors")
    pairs = [(submission, author) for submission in submissions for author in submission.authors.all()]
    found = HandInRules.objects.filter(assignment=submissions[0].assignment_id)
    if (rules := found.select_related("assignment__course").first()) is None:
        return dict.fromkeys(pairs, Lateness())
    course = rules.assignment.course
    extensions, grace = _Extensions(course), grace_days_for(rules, {author for _submission, author in pairs})
    assessed = {}
    for submission, author in pairs:
        times, moment = extensions.deadlines(rules, submission), submission.counts_from
        days = times.days_late(moment, course.clock)
        free = min(days, grace[author.pk])
        is_after_closing = submission.is_in_doubt and times.is_closed(moment)
        penalty = 1.0 if is_after_closing else min((days - free) * rules.late_percent / 100, 1.0)
        seen_at = (submission.frozen_at or moment) - COPIED_AT_ONCE
        was_copied_late = times.days_late(seen_at, course.clock) > days or (
            times.is_closed(seen_at) and not times.is_closed(moment)
        )
        lateness = Lateness(days, free, penalty, is_after_closing, was_copied_late and not submission.is_upload)
        assessed[submission, author] = Lateness() if submission.is_trial else lateness
    return assessed


def grace_days_for(rules: HandInRules, people: set[Member]) -> dict[int, int]:
    """Return, by member, the grace days that they may use here. Those due earlier have taken theirs first."""
    course = rules.assignment.course
    left = dict.fromkeys((member.pk for member in people), HandInPolicy.of(course).grace_days)
    if rules.due_at and any(left.values()):
        for (earlier, member_id), days in _late_days_before(rules, people).items():
            left[member_id] -= min(days, _usable(earlier, left[member_id]))
    return {member_id: _usable(rules, days) for member_id, days in left.items()}


def _usable(rules: HandInRules, left: int) -> int:
    if not rules.late_percent:  # Lateness is free here, so no grace day is wasted on it.
        return 0
    return left if rules.max_grace_days is None else min(left, rules.max_grace_days)


def _late_days_before(rules: HandInRules, people: set[Member]) -> dict[tuple[HandInRules, int], int]:
    """Return how late each person's last hand-in was, for the assignments that were due before this one, in order."""
    course, due = rules.assignment.course, F("assignment__rules__due_at")
    is_earlier = Q(assignment__rules__due_at__lt=rules.due_at) | Q(
        assignment__rules__due_at=rules.due_at, assignment__lt=rules.assignment_id
    )
    theirs = Submission.authors.through.objects.filter(member__in=people).values("submission")
    late = Submission.objects.filter(is_earlier, Q(handed_in_at__gt=due) | Q(changed_at__gt=due), pk__in=theirs)
    late = late.filter(is_trial=False).exclude(frozen_at=None).defer("files", "left_out")
    extensions, days = _Extensions(course), defaultdict[tuple[HandInRules, int], int](int)
    for submission in late.select_related("assignment__rules").prefetch_related("authors").order_by(due, "assignment"):
        earlier = submission.assignment.rules
        count = extensions.deadlines(earlier, submission).days_late(submission.counts_from, course.clock)
        for author in people.intersection(submission.authors.all()):
            days[earlier, author.pk] = max(days[earlier, author.pk], count)
    return days


class _Extensions:
    def __init__(self, course: Course) -> None:
        rows = Extension.objects.filter(assignment__course=course)
        self._rows = {(row.assignment_id, row.member_id): row for row in rows}

    def deadlines(self, rules: HandInRules, submission: Submission) -> Deadlines:
        found = (self._rows.get((rules.assignment_id, author.pk)) for author in submission.authors.all())
        return deadlines(rules, filter(None, found))
