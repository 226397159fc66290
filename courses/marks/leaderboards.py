"""Set up an assignment's leaderboard, and let students choose the names under which they are on it."""

from typing import Any

from anyascii import anyascii
from django.core.exceptions import PermissionDenied, ValidationError
from django.db import transaction
from django.urls import reverse
from django.utils.translation import gettext as _

from accounts import audit
from accounts.models import User
from accounts.notices import notify
from core import live
from core.live import topics
from courses import rights
from courses.marks import marking, standings
from courses.marks.standings import Party
from courses.models import Assignment, Entrant, GradingRun, Leaderboard, Member
from courses.rights import Seat

SETTINGS = ("ranks_by", "heading", "gpu_type", "least_score", "takes_late")


def gpu_types(task: Assignment) -> list[str]:
    """Return the types on which hand-ins have been timed."""
    runs = GradingRun.objects.filter(submission__assignment=task, seconds__isnull=False).exclude(gpu_type="")
    return list(runs.order_by("gpu_type").values_list("gpu_type", flat=True).distinct())


@transaction.atomic
def set_up(seat: Seat, task: Assignment, changes: dict[str, Any]) -> None:
    """Change what `changes` has of SETTINGS. Turning it off keeps the names."""
    marking.require_instructor(seat)
    rights.locked(task.course)
    board = Leaderboard.objects.filter(assignment=task).first() or Leaderboard(assignment_id=task.pk)
    before = {name: getattr(board, name) for name in SETTINGS}
    vars(board).update(changes)
    if board.is_on and (problem := obstacle(task, board)):
        raise ValidationError(problem)
    if changed := marking.differences(before, before | changes):
        board.save()
        marking.record(seat, "leaderboard.set_up", task, changed)


@transaction.atomic
def choose_name(seat: Seat, task: Assignment, name: str) -> None:
    """Agree to be listed under this name. A team is listed once all its members have chosen the same."""
    if seat.member is None or seat.is_staff:
        raise PermissionDenied
    rights.locked(task.course)
    party = standings.parties(task).get(seat.member.pk) if standings.is_on(task) else None
    if party is None:
        raise ValidationError(_("This assignment has no leaderboard."))
    if party.names.get(seat.member.pk) == name:
        return
    if not _plain(name):
        raise ValidationError(_("A name needs at least one letter or digit."))
    if _plain(name) in _taken(task, seat.user, party):
        raise ValidationError(_("That name, or one very like it, is someone else's. Choose another."))
    if name not in party.names.values():
        subject = _("%(name)s suggests a name for your team on a leaderboard") % {"name": seat.member}
        body = _("Your team is listed for %(task)s as “%(name)s” once all of you have chosen that name.")
        _notify(task, party, subject, body % {"task": task, "name": name}, but=seat.user, mail=False)
    task.entrants.update_or_create(student=seat.user, defaults={"name": name, "team_id": party.team_id})
    marking.record(seat, "leaderboard.joined", task, f"as {name}")


@transaction.atomic
def leave(seat: Seat, task: Assignment) -> None:
    if task.entrants.filter(student=seat.user).delete()[0]:
        marking.record(seat, "leaderboard.left", task)


@transaction.atomic
def reset_name(seat: Seat, task: Assignment, student: Member) -> None:
    """Take a student, or their team, off the leaderboard until they choose a name again."""
    if not seat.is_staff:
        raise PermissionDenied
    rights.locked(task.course)
    party = standings.parties(task).get(student.pk) if standings.is_on(task) else None
    if party is None or not party.names:
        return
    for entrant in task.entrants.filter(student__in=[member.user_id for member in party.members]):
        audit.record("leaderboard.reset", seat.user, entrant.student, f"{task} in {task.course}: {entrant.name}")
        entrant.delete()
    subject = _("The staff have reset your name on the leaderboard of %s") % task
    _notify(task, party, subject, _("Choose another name to be listed again."))
    live.announce(topics.assignment(task.pk))


def obstacle(task: Assignment, board: Leaderboard) -> str:
    """Say why the leaderboard can rank no new hand-in, or return nothing."""
    if not (hasattr(task, "rules") and hasattr(task, "grader")):
        return _("A leaderboard ranks what a grader measures. Give the assignment rules and a grader first.")
    if not (task.grader.gives_time if board.is_timed else task.grader.gives_figure):
        return _("The grader cannot measure it. Its zip needs leaderboard/run, and leaderboard/score for a figure.")
    if board.is_timed and board.least_score is None:
        return _("Give the least score, so that a quick but wrong hand-in cannot win. With 0, every time is ranked.")
    return ""


def _taken(task: Assignment, user: User, party: Party) -> set[str]:
    """Return other parties' names, and the real names and addresses of everyone else in the course."""
    others = Entrant.objects.filter(assignment=task).exclude(student=user)
    chosen = (others.exclude(team=party.team_id) if party.team_id else others).values_list("name", flat=True)
    people = task.course.members.exclude(pk__in=[member.pk for member in party.members])
    real = (name for names in people.values_list("name", "email", "user__name") for name in names if name)
    own = {_plain(member.name) for member in party.members}  # Two students can have the same name.
    return set(map(_plain, chosen)) | (set(map(_plain, real)) - own)


def _plain(name: str) -> str:
    """Drop what does not tell two names apart: case, accents, spaces and punctuation."""
    return "".join(filter(str.isalnum, anyascii(name).lower()))


def _notify(
    task: Assignment, party: Party, subject: str, body: str, but: User | None = None, mail: bool = True
) -> None:
    path = reverse("courses:leaderboard", args=[task.course_id, task.pk])
    for member in party.members:
        if member.user and member.user != but:
            notify(member.user, subject, body, path=path, mail=mail)
