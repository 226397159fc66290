"""Say what it costs a person that a hand-in came when it did. Nothing of it is stored, so a new due time mends it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from django.db.models import F, Q, prefetch_related_objects
from django.utils import timezone

from courses.models import Course, Extension, HandInPolicy, HandInRules, Member, Submission

COPIED_AT_ONCE = timedelta(minutes=2)
# These are the columns of a hand-in that its lateness is worked out from.
TIMED_BY = (
    *("assignment", "is_trial", "is_upload", "is_excused"),
    *("handed_in_at", "frozen_at", "changed_at", "first_click_at"),
)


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


def last_deadlines(rules: HandInRules) -> Deadlines:
    """Return those of the student with the longest extension."""
    given = Extension.objects.filter(assignment=rules.assignment_id).exclude(member__state=Member.State.DROPPED)
    return deadlines(rules, given)


def is_over(rules: HandInRules) -> bool:
    """Say whether nobody can hand in any more."""
    return not rules.assignment.course.is_open or last_deadlines(rules).is_closed(timezone.now())


def with_time_left(rules: HandInRules) -> set[int]:
    """Return the ids of the members for whom it is not yet due."""
    now, usual, people = timezone.now(), rules.due_at or rules.closes_at, rules.assignment.course.members
    if usual and usual >= now:
        return set(people.values_list("pk", flat=True))
    extended = Extension.objects.filter(assignment=rules.assignment_id, due_at__gte=now).values("member")
    has_time = Q(pk__in=extended) | Q(teams__members__in=extended) if rules.by_team else Q(pk__in=extended)
    return set(people.filter(has_time).values_list("pk", flat=True))


def assess(submissions: list[Submission]) -> dict[tuple[Submission, Member], Lateness]:
    """Return how late each hand-in of one assignment is, for each of its authors."""
    if not submissions:
        return {}
    prefetch_related_objects(submissions, "authors")
    pairs = [(submission, author) for submission in submissions for author in submission.authors.all()]
    found = HandInRules.objects.filter(assignment=submissions[0].assignment_id)
    if (rules := found.select_related("assignment__course").first()) is None:
        return dict.fromkeys(pairs, Lateness())
    assessed = assess_by_id(rules, {row: [author.pk for author in row.authors.all()] for row in submissions})
    return {(submission, author): assessed[submission.pk, author.pk] for submission, author in pairs}


def assess_by_id(rules: HandInRules, authors: Mapping[Submission, list[int]]) -> dict[tuple[UUID, int], Lateness]:
    """Do what `assess` does for a caller that has the authors' ids, which is much quicker for a whole class."""
    timer = _Timer(rules.assignment.course)
    timed = [(submission.pk, ids, timer.time(rules, submission, ids)) for submission, ids in authors.items()]
    grace = grace_days_for(rules, {member_id for _key, ids, late in timed if late.days for member_id in ids})
    return {
        (key, member_id): _priced(rules, late, grace[member_id]) if late.days else late
        for key, ids, late in timed
        for member_id in ids
    }


def grace_days_for(rules: HandInRules, member_ids: Collection[int]) -> dict[int, int]:
    """Return, by member, the grace days that they may use here. Those due earlier have taken theirs first."""
    if not (member_ids and rules.due_at and rules.late_percent):
        return dict.fromkeys(member_ids, 0)
    left = dict.fromkeys(member_ids, HandInPolicy.of(rules.assignment.course).grace_days)
    if any(left.values()):
        for (earlier, member_id), days in _late_days_before(rules, member_ids).items():
            left[member_id] -= min(days, _usable(earlier, left[member_id]))
    return {member_id: _usable(rules, days) for member_id, days in left.items()}


def _priced(rules: HandInRules, late: Lateness, grace_days: int) -> Lateness:
    if late.is_after_closing:
        return late
    free = min(late.days, grace_days)
    return replace(late, grace_days=free, penalty=min((late.days - free) * rules.late_percent / 100, 1.0))


def _usable(rules: HandInRules, left: int) -> int:
    return left if rules.max_grace_days is None else min(left, rules.max_grace_days)


def _late_days_before(rules: HandInRules, member_ids: Collection[int]) -> dict[tuple[HandInRules, int], int]:
    """Return how late each person's last hand-in was, for the assignments that were due before this one, in order."""
    course, links = rules.assignment.course, Submission.authors.through.objects
    is_earlier = Q(due_at__lt=rules.due_at) | Q(due_at=rules.due_at, assignment__lt=rules.assignment_id)
    # Where lateness is free, no grace day is wasted on it.
    costly = HandInRules.objects.filter(is_earlier, assignment__course=course, late_percent__gt=0)
    if not (earlier := {row.assignment_id: row for row in costly}):
        return {}
    due = F("assignment__rules__due_at")
    late = Submission.objects.filter(Q(handed_in_at__gt=due) | Q(changed_at__gt=due), assignment__in=earlier)
    late = late.filter(is_trial=False, failed_at=None, pk__in=links.filter(member__in=member_ids).values("submission"))
    authors: dict[UUID, list[int]] = defaultdict(list)
    for key, member_id in links.filter(submission__in=late).values_list("submission", "member"):
        authors[key].append(member_id)
    timer, days = _Timer(course), dict[tuple[HandInRules, int], int]()
    for submission in late.only(*TIMED_BY).order_by(due, "assignment", "handed_in_at"):
        theirs, ids = earlier[submission.assignment_id], authors[submission.pk]
        if not (found := timer.time(theirs, submission, ids)).is_after_closing:
            days |= {(theirs, member_id): found.days for member_id in ids if member_id in member_ids}
    return days


class _Timer:
    """It times a course's hand-ins against their authors' deadlines, and leaves the price of late days open."""

    def __init__(self, course: Course) -> None:
        rows = Extension.objects.filter(assignment__course=course)
        self._zone, self._extensions = course.clock, {(row.assignment_id, row.member_id): row for row in rows}

    def time(self, rules: HandInRules, submission: Submission, author_ids: list[int]) -> Lateness:
        if submission.is_trial:
            return Lateness()
        found = (self._extensions.get((rules.assignment_id, member_id)) for member_id in author_ids)
        times, moment = deadlines(rules, filter(None, found)), submission.counts_from
        days, is_closed = times.days_late(moment, self._zone), times.is_closed(moment)
        if is_closed and submission.is_in_doubt:
            return Lateness(days, penalty=1.0, is_after_closing=True)
        seen_at = moment if submission.is_upload else (submission.frozen_at or moment) - COPIED_AT_ONCE
        was_copied_late = times.days_late(seen_at, self._zone) > days or (times.is_closed(seen_at) and not is_closed)
        return Lateness(days, was_copied_late=was_copied_late)
