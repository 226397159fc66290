"""Form a course's teams. A person is in one at most, and a change never touches what has been handed in."""

from collections.abc import Collection

from django.core.exceptions import PermissionDenied, ValidationError
from django.db import transaction
from django.db.models import Q, QuerySet
from django.urls import reverse
from django.utils.translation import gettext as _

from accounts import audit
from accounts.models import User
from accounts.notices import notify
from core import live
from core.live import topics
from courses import members, rights
from courses.handin import standing
from courses.models import Course, HandInPolicy, Member, Team


def visible_teams(seat: rights.Seat) -> QuerySet[Team]:
    """Return all teams for the staff, and for a student their own and those that have invited them."""
    teams = seat.course.teams.prefetch_related("members", "invited").order_by("name", "pk")
    return teams if seat.oversees else teams.filter(Q(members=seat.member) | Q(invited=seat.member)).distinct()


def students(course: Course) -> QuerySet[Member]:
    """Return its students, with those who have yet to accept their invitation."""
    return course.members.filter(role=Member.Role.STUDENT, state__in=[Member.State.ACTIVE, Member.State.INVITED])


def by_address(course: Course, addresses: Collection[str]) -> list[Member]:
    wanted = {address.lower() for address in addresses}
    found = list(students(course).filter(email__in=wanted))
    if unknown := sorted(wanted - {member.email for member in found}):
        raise ValidationError(_("No student of this course has the address %s.") % ", ".join(unknown[:10]))
    return found


@transaction.atomic
def put(course: Course, by: User, name: str, people: list[Member]) -> Team:
    """For the staff: make the team of this name, or add to it. People leave the teams that they were in."""
    members.open_course(course)
    team = course.teams.filter(name__iexact=name).first() or course.teams.create(name=name)
    _move([member for member in people if member not in team.members.all()], team, by)
    return team


@transaction.atomic
def take_out(team: Team, by: User, people: list[Member]) -> None:
    """For the staff. A team whose last member goes is deleted."""
    rights.locked(team.course)
    _move(list(team.members.filter(pk__in=[member.pk for member in people])), None, by)


@transaction.atomic
def start(seat: rights.Seat, name: str) -> Team:
    member, _size = _free_to_change(seat)
    _refuse_second_team(member)
    if seat.course.teams.filter(name__iexact=name).exists():
        raise ValidationError(_("Another team has that name. Choose another."))
    _move([member], team := seat.course.teams.create(name=name), seat.user)
    return team


@transaction.atomic
def invite(seat: rights.Seat, team: Team, address: str) -> None:
    member, size = _free_to_change(seat)
    if member not in team.members.all():
        raise PermissionDenied
    [guest], present = by_address(seat.course, [address]), _present(team)
    if guest in present or team.invited.filter(pk=guest.pk).exists():
        return
    if len(present) + team.invited.count() >= size:
        raise ValidationError(_("A team has %d people at most, with those who are invited.") % size)
    team.invited.add(guest)
    _tell(guest, _("%(who)s invites you to the team %(team)s") % {"who": member, "team": team})
    live.announce(topics.deadlines(team.course_id))


@transaction.atomic
def accept(seat: rights.Seat, team: Team) -> None:
    member, size = _free_to_change(seat)
    if not team.invited.filter(pk=member.pk).exists():
        raise ValidationError(_("That invitation is no longer open."))
    _refuse_second_team(member)
    if len(present := _present(team)) >= size:
        raise ValidationError(_("A team has %d people at most, and this one is full.") % size)
    _lock([member], team)
    for other in present:
        _refuse_if_under_way(other)
    _move([member], team, seat.user)


@transaction.atomic
def leave(seat: rights.Seat, team: Team) -> None:
    member, _size = _free_to_change(seat)
    _move(list(team.members.filter(pk=member.pk)), None, seat.user)


def end_invitation(seat: rights.Seat, team: Team, member_id: int) -> None:
    """Decline one's own invitation, or take back one of one's team's."""
    if not (seat.oversees or (seat.member and (seat.member.pk == member_id or seat.member in team.members.all()))):
        raise PermissionDenied
    team.invited.remove(member_id)
    live.announce(topics.deadlines(team.course_id))


def _present(team: Team) -> list[Member]:
    return list(students(team.course).filter(teams=team))


def _free_to_change(seat: rights.Seat) -> tuple[Member, int]:
    if seat.member is None or seat.is_staff:
        raise PermissionDenied
    size = HandInPolicy.of(members.open_course(seat.course)).team_size
    if size is None:
        raise ValidationError(_("In this course the staff form the teams."))
    _lock([seat.member], None)
    _refuse_if_under_way(seat.member)
    return seat.member, size


def _refuse_second_team(member: Member) -> None:
    if member.teams.exists():
        raise ValidationError(_("You are in a team already. Leave it first."))


def _refuse_if_under_way(member: Member) -> None:
    """Otherwise a student could bring along a graded hand-in or an extension, or join a team for the sake of one."""
    extended = set(member.extensions.values_list("assignment", flat=True))
    for now in standing.of_user(member.user, member.course) if member.user else []:
        if now.rules.by_team and not now.is_closed and (now.accepted or now.rules.assignment_id in extended):
            message = _("Work on %s has been handed in or extended, so until it closes only the staff change teams.")
            raise ValidationError(message % now.rules.assignment)


def _lock(people: list[Member], team: Team | None) -> list[Team]:
    """Take the locks that a hand-in takes, in its order, and return the teams that these people are in."""
    list(Member.objects.select_for_update(no_key=True).filter(pk__in=[member.pk for member in people]))
    theirs = list(Team.objects.filter(members__in=people).distinct())
    list(Team.objects.select_for_update(no_key=True).filter(pk__in=[row.pk for row in (*theirs, team) if row]))
    return theirs


def _move(people: list[Member], team: Team | None, by: User) -> None:
    for old in _lock(people, team):
        old.members.remove(*people)
        if not old.members.exists():
            old.delete()
    if team:
        team.members.add(*people)
        team.invited.remove(*people)
    for member in people:
        change = f"joins {team}" if team else "leaves their team"
        audit.record("hand_in.team", by, member.user or by, f"{member.course}: {member.email} {change}")
        if member.user != by:
            _tell(member, _("You are in the team %s") % team if team else _("You are no longer in a team"))
        live.announce(topics.deadlines(member.course_id), topics.hand_ins(member.course_id))


def _tell(member: Member, subject: str) -> None:
    if member.user:
        notify(member.user, subject, str(member.course), path=reverse("courses:teams", args=[member.course_id]))
