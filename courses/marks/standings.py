"""Rank an assignment's students or teams. The figures are those that grading took outside the student's process."""

import math
import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from django.shortcuts import get_object_or_404
from django.utils.translation import gettext as _

from core.live import topics
from core.models import Topic
from courses.marks import results
from courses.marks.results import HandIn
from courses.models import Assignment, Leaderboard, Member, Team
from courses.rights import Seat


@dataclass(eq=False)
class Party:
    """A party is a team as it is now, or a student alone. Each enrolled student is in exactly one."""

    team_id: int | None
    members: list[Member] = field(default_factory=list)
    names: dict[int, str] = field(default_factory=dict)  # Each member who has agreed to a name is here, by id.
    best: HandIn | None = None
    figure: float | None = None
    rank: int | None = None
    left_out: str = ""  # This says why their newest hand-in is not ranked.

    @property
    def name(self) -> str:
        """Return the name that all its members have agreed to. Without one, it is not listed."""
        chosen = {self.names.get(member.pk, "") for member in self.members}
        return chosen.pop() if len(chosen) == 1 else ""

    @property
    def handed_in_at(self) -> datetime | None:
        return self.best.submission.handed_in_at if self.best else None


@dataclass(frozen=True)
class Row:
    """A row is a party as one viewer may see it."""

    rank: int | None
    name: str
    figure: float | None
    is_regrading: bool
    is_own: bool
    students: list[Member]  # Only staff are given these, and the time, by which a classmate could tell who it is.
    handed_in_at: datetime | None


@dataclass(frozen=True)
class Standings:
    gpu_type: str
    rows: list[Row]
    own: Party | None


Ranking = tuple[str, dict[int, Party], list[Party]]  # The GPU type, each student's party, and the parties in order.


class _Kept(NamedTuple):
    began_at: float
    announced: object
    ranking: Ranking


KEPT_SECONDS = 60
_KEPT: dict[int, _Kept] = {}
_RANKING = threading.Lock()


def board_of(task: Assignment) -> Leaderboard:
    return getattr(task, "leaderboard", None) or Leaderboard(assignment_id=task.pk)


def is_on(task: Assignment) -> bool:
    return hasattr(task, "rules") and board_of(task).is_on


def parties(task: Assignment) -> dict[int, Party]:
    """Return each enrolled student's party, by the student's id. Agreeing to a name holds for one team only."""
    links = Team.members.through.objects.filter(team__course=task.course_id)
    team_of = dict(links.values_list("member", "team")) if task.rules.by_team else {}
    entrants = task.entrants.values_list("student", "team", "name")
    agreed: dict[tuple[int | None, int | None], str] = {(user, team): name for user, team, name in entrants}
    teams: dict[int, Party] = {}
    found = {}
    for student in results.students_of(task.course).only("course", "name", "email", "user"):
        team_id = team_of.get(student.pk)
        party = found[student.pk] = teams.setdefault(team_id, Party(team_id)) if team_id else Party(None)
        party.members.append(student)
        if name := agreed.get((student.user_id, team_id)):
            party.names[student.pk] = name
    return found


def standings(seat: Seat, task: Assignment) -> Standings:
    """Return those who are listed, best first. Staff also get those who are not, with no rank."""
    gpu_type, party_of, ranked = _shared_ranking(task)
    own = party_of.get(seat.member.pk) if seat.member else None
    if seat.is_staff:  # A name can need a reset before it has a figure.
        ranked = [*ranked, *(party for party in dict.fromkeys(party_of.values()) if party.names and not party.best)]
    rows = [
        Row(
            party.rank,
            party.name,
            party.figure,
            bool(party.best and party.best.is_waiting),
            party is own,
            party.members if seat.is_staff else [],
            party.handed_in_at if seat.is_staff else None,
        )
        for party in ranked
        if party.rank or seat.is_staff
    ]
    return Standings(gpu_type, rows, own)


def _shared_ranking(task: Assignment) -> Ranking:
    """Rank the class once for all the pages that an announcement has reached, however fast the announcements come."""
    asked_at, announced = time.monotonic(), _last_announcement(task)
    with _RANKING:
        for key in [key for key, kept in _KEPT.items() if asked_at - kept.began_at > KEPT_SECONDS]:
            del _KEPT[key]
        kept = _KEPT.get(task.pk)
        if kept is None or (kept.announced != announced and kept.began_at < asked_at):
            began_at, announced = time.monotonic(), _last_announcement(task)
            current = get_object_or_404(Assignment, pk=task.pk)  # The caller's may be older than that announcement.
            kept = _KEPT[task.pk] = _Kept(began_at, announced, _rank(current))
        return kept.ranking


def _last_announcement(task: Assignment) -> object:
    news = Topic.objects.filter(name__in=[topics.RESTART, *results.topics_of(task)]).order_by("-version")
    return news.values_list("version", "announced_at").first() or object()


def _rank(task: Assignment) -> Ranking:
    board, party_of = board_of(task), parties(task)
    entered = _entered(task, party_of)
    timed = Counter(each.result.gpu_type for each in entered if each.result and _figure(board, each) is not None)
    gpu_type = board.gpu_type or min(timed, key=lambda kind: (-timed[kind], kind), default="")
    ranked = _choose_best(board, gpu_type, entered)
    rank, previous = 0, None
    for place, party in enumerate((party for party in ranked if party.name), 1):
        party.rank = rank = rank if party.figure == previous else place
        previous = party.figure
    return gpu_type if board.is_timed else "", party_of, ranked


def _entered(task: Assignment, party_of: dict[int, Party]) -> dict[HandIn, Party]:
    """Return whose each hand-in is, oldest first. A team's stays with the team when its members change."""
    teams = {party.team_id: party for party in party_of.values() if party.team_id}
    found = {}
    for hand_in in results.hand_ins([task]):
        alone = party_of.get(hand_in.author_ids[0]) if len(hand_in.author_ids) == 1 else None
        if task.rules.by_team and hand_in.submission.team_id:
            party = teams.get(hand_in.submission.team_id)
        else:
            party = alone if alone and alone.team_id is None else None
        if party and any(author_id in party_of for author_id in hand_in.author_ids):
            found[hand_in] = party
    return found


def _choose_best(board: Leaderboard, gpu_type: str, entered: dict[HandIn, Party]) -> list[Party]:
    """Give each party its best hand-in, and return those that have one in order. Of equals the earlier is first."""
    sign = -1 if board.ranks_by == Leaderboard.RanksBy.HIGHEST else 1
    assessed = results.lateness_of(entered).items()
    late = {
        key for (key, _author), found in assessed if found.is_after_closing or (found.days and not board.takes_late)
    }
    eligible = []
    for hand_in, party in entered.items():
        party.left_out = _("It was late.") if hand_in.submission.pk in late else _obstacle(board, gpu_type, hand_in)
        if not party.left_out and (figure := _figure(board, hand_in)) is not None:
            eligible.append((figure, hand_in, party))
    ranked = []
    for figure, hand_in, party in sorted(eligible, key=lambda entry: sign * entry[0]):
        if party.best is None:
            party.best, party.figure = hand_in, figure
            ranked.append(party)
    return ranked


def _obstacle(board: Leaderboard, gpu_type: str, hand_in: HandIn) -> str:
    if hand_in.result is None or _figure(board, hand_in) is None:
        return _("It is being graded.") if hand_in.is_waiting else _("Its grading gave no figure.")
    if board.is_timed and hand_in.result.gpu_type != gpu_type:
        return _("It was timed on another type of GPU. Ask the staff to grade it again.")
    if board.least_score and (hand_in.score or 0) < board.least_score:
        return _("It did not pass enough of the tests.")
    return ""


def _figure(board: Leaderboard, hand_in: HandIn) -> float | None:
    """Return the figure as it is shown, so that two which look the same are tied."""
    if hand_in.result is None or hand_in.has_failed:
        return None
    value = hand_in.result.seconds if board.is_timed else hand_in.result.figure
    if value is None or not math.isfinite(value):
        return None
    if board.is_timed:
        return round(value, 3)
    return float(round(value) if abs(value) >= 10**6 else f"{value:.6g}")
