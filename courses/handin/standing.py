"""Say where a person stands with an assignment: their team, their deadlines, and the attempts that are left."""

from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts.models import User
from courses.handin import lateness
from courses.handin.rules import on_clock
from courses.models import Course, Extension, HandInRules, Member, Submission, Team

STAND_IN_TIME = timedelta(days=2)
_NEVER = datetime.max.replace(tzinfo=UTC)


@dataclass(frozen=True)
class Standing:
    rules: HandInRules
    member: Member
    team: Team | None
    authors: list[Member]
    times: lateness.Deadlines
    attempts: dict[Member, int]  # This is what each author has left. It is empty if there is no limit.
    hand_ins: list[Submission]  # These are the person's own, with the failed ones, oldest first.

    @property
    def attempts_left(self) -> int | None:
        """Attempts belong to people. A team has as many as its member with the fewest, so a new team gains none."""
        return min(self.attempts.values(), default=None)

    @property
    def accepted(self) -> list[Submission]:
        return [submission for submission in self.hand_ins if not submission.failed_at]

    @property
    def last(self) -> Submission | None:
        return next((submission for submission in reversed(self.hand_ins) if not submission.is_superseded), None)

    @property
    def is_closed(self) -> bool:
        return self.times.is_closed(timezone.now())

    @property
    def is_overdue(self) -> bool:
        return bool(self.times.due_at and self.times.due_at < timezone.now())

    def costs_more(self, moment: datetime, earlier: Submission) -> bool:
        """Say whether a hand-in at that moment would be on a later day than the earlier one's click, or too late."""
        zone = self.rules.assignment.course.clock
        is_later_day = self.times.days_late(moment, zone) > self.times.days_late(earlier.handed_in_at, zone)
        return is_later_day or self.times.is_closed(moment)

    def replaced(self, moment: datetime) -> list[Submission]:
        """Return their clicks that still wait for a copy, and whose place and attempt a new hand-in would take."""
        own = (row for row in self.hand_ins if row.is_waiting and row.sender_id == self.member.pk)
        return [row for row in own if not self.costs_more(moment, row)]

    def spoilt(self, moment: datetime) -> Submission | None:
        """Return their last click if its files could not be copied as they were. An upload may stand in for it."""
        last = self.last
        told_at = last and (last.failed_at or (last.frozen_at if last.is_in_doubt and not last.is_upload else None))
        return last if told_at and moment < told_at + STAND_IN_TIME else None

    def refusal(self, moment: datetime, *, is_upload: bool) -> str:
        """Say why a hand-in at that moment is not taken, or return nothing."""
        course, opens_at, closes_at = self.rules.assignment.course, self.rules.opens_at, self.times.closes_at
        if not course.is_open:
            return _("This course has ended.")
        if self.member.is_staff:
            return ""
        if opens_at and moment < opens_at:
            return _("This assignment opens on %s.") % on_clock(course, opens_at)
        if closes_at and moment > closes_at and not (is_upload and self.spoilt(moment)):
            return _("Hand-in closed on %s. Your instructor can give you an extension.") % on_clock(course, closes_at)
        if not self.replaced(moment) and (spent := [author for author, left in self.attempts.items() if not left]):
            who = _("You have") if self.member in spent else _("Your teammate %s has") % spent[0]
            return _("%s no attempts left. Your instructor can give more.") % who
        return ""


def of(rules: HandInRules, member: Member) -> Standing:
    return _standings([(rules, member)])[0]


def of_user(user: User, course: Course | None = None) -> list[Standing]:
    """Return all that the user can see and hand in, in their open courses or in this one, by due time."""
    seats = user.memberships.filter(state=Member.State.ACTIVE, **{"course": course} if course else {})
    members = {seat.course_id: seat for seat in seats.select_related("course") if course or seat.course.is_open}
    has_opened = Q(assignment__template__is_published=True) & ~Q(opens_at__gt=timezone.now())
    is_staff = Q(assignment__course__in=[key for key, member in members.items() if member.is_staff])
    rows = HandInRules.objects.filter(has_opened | is_staff, assignment__course__in=members)
    rows = rows.select_related("assignment__template", "assignment__course").order_by("assignment")
    found = _standings([(rules, members[rules.assignment.course_id]) for rules in rows])
    return sorted(found, key=lambda standing: standing.times.due_at or standing.times.closes_at or _NEVER)


def _standings(pairs: list[tuple[HandInRules, Member]]) -> list[Standing]:
    if not pairs:
        return []
    in_teams = [member for rules, member in pairs if rules.by_team and not member.is_staff]
    teams = {team.course_id: team for team in Team.objects.filter(members__in=in_teams).prefetch_related("members")}
    people = {member for _rules, member in pairs}.union(*(team.members.all() for team in teams.values()))
    tasks = [rules.assignment_id for rules, _member in pairs]
    extensions = list(Extension.objects.filter(assignment__in=tasks, member__in=people))
    links = Submission.authors.through.objects.filter(submission__assignment__in=tasks, member__in=people)
    links = links.select_related("submission").defer("submission__files", "submission__left_out")
    sent = [(link.member_id, link.submission) for link in links.order_by("submission__handed_in_at")]
    used = Counter((row.assignment_id, who) for who, row in sent if row.uses_attempt and not row.is_trial)
    found = []
    for rules, member in pairs:
        task = rules.assignment_id
        team = teams.get(member.course_id) if rules.by_team and not member.is_staff else None
        authors = students_in(team) if team else [member]
        theirs = [row for row in extensions if row.assignment_id == task and row.member_id in {a.pk for a in authors}]
        extra = {row.member_id: row.extra_attempts for row in theirs}
        attempts = {}
        if rules.attempts is not None and not member.is_staff:
            attempts = {a: max(rules.attempts + extra.get(a.pk, 0) - used[task, a.pk], 0) for a in authors}
        own = [row for who, row in sent if (who, row.assignment_id, row.is_trial) == (member.pk, task, member.is_staff)]
        found.append(Standing(rules, member, team, authors, lateness.deadlines(rules, theirs), attempts, own))
    return found


def students_in(team: Team) -> list[Member]:
    """Return who hands in with the team. Someone who was dropped, or has joined the staff, does not."""
    return [member for member in team.members.all() if member.state == Member.State.ACTIVE and not member.is_staff]
