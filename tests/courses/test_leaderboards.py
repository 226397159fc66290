"""Who is on a leaderboard, in which place, and under which name."""

from datetime import timedelta

import pytest
from django.core.exceptions import ValidationError

from accounts.models import Notice
from core import live
from core.live import topics
from courses import members
from courses.marks import leaderboards, sheet, standings
from courses.models import Grader, HandInRules, Team
from tests.portal.api.calling import Caller
from tests.support.forms import Form
from tests.support.hand_ins import hours
from tests.support.marking import hand_in, join, plain_course, seat_of, task_of


class Board:
    def __init__(self, course):
        self.course, self.lead, self.pk = course, seat_of(course), task_of(course).pk
        self.url = f"/courses/{course.pk}/assignments/{self.pk}/leaderboard/"
        self.set(ranks_by="highest")

    @property
    def task(self):
        return sheet.tasks_open_to(self.lead).get(pk=self.pk)

    def set(self, **settings):
        leaderboards.set_up(self.lead, self.task, settings)

    def name(self, student, name):
        leaderboards.choose_name(seat_of(student), self.task, name)

    def entrant(self, name, **run):
        self.name(student := join(self.course, f"Real {name}son"), name)
        return student, hand_in(self.task, student, **run)

    def ranks(self):
        live.announce(topics.grading(self.course.pk))  # These tests change runs and teams with no service.
        rows = standings.standings(self.lead, self.task).rows
        return [(row.rank, row.name, row.figure) for row in rows if row.rank]


@pytest.fixture
def board(app):
    return Board(plain_course())


def test_each_is_there_once_with_their_best_and_equals_share_a_rank(board):
    owl, _first = board.entrant("Owl", figure=0.5)
    board.entrant("Fox", figure=0.9)
    board.entrant("Elk", figure=0.7)
    board.entrant("Nan", results={"leaderboard": [{"name": "Score", "value": 1.0}]}, score=100)
    hand_in(board.task, owl, figure=0.9000000001)
    hand_in(board.task, owl, figure=0.6)
    hand_in(board.task, board.lead.member, figure=1)
    assert board.ranks() == [(1, "Fox", 0.9), (1, "Owl", 0.9), (3, "Elk", 0.7)]
    board.set(ranks_by="lowest")
    assert board.ranks() == [(1, "Owl", 0.5), (2, "Elk", 0.7), (3, "Fox", 0.9)]


def test_times_are_compared_on_one_gpu_type_and_only_if_the_work_is_right(board):
    with pytest.raises(ValidationError, match="quick but wrong"):
        board.set(ranks_by="time")
    board.set(ranks_by="time", least_score=10.0)
    board.entrant("Owl", seconds=9.0, gpu_type="t4", score=10)
    board.entrant("Cheat", seconds=0.1, gpu_type="t4", score=2)
    fox, _made = board.entrant("Fox", seconds=1.0, gpu_type="a100", score=10)
    assert board.ranks() == [(1, "Owl", 9)]
    assert "another type of GPU" in standings.standings(seat_of(fox), board.task).own.left_out
    board.set(gpu_type="a100")
    assert board.ranks() == [(1, "Fox", 1)]


def test_regrades_late_hand_ins_and_dropped_students(board):
    owl, made = board.entrant("Owl", figure=5)
    regrade = made.runs.create(state="running")
    [row] = standings.standings(board.lead, board.task).rows
    assert (row.figure, row.is_regrading) == (5, True)
    made.runs.filter(pk=regrade.pk).update(state="graded", figure=3)
    assert board.ranks() == [(1, "Owl", 3)]
    made.runs.create(state="failed")
    assert board.ranks() == []

    HandInRules.objects.update(due_at=hours(-5), closes_at=hours(-2))
    hand_in(board.task, owl, at=hours(-4), figure=9)  # It is late, though that costs nothing here.
    hand_in(
        board.task, owl, at=hours(-3), row={"changed_at": hours(-1)}, figure=99
    )  # Its files are from after closing.
    assert board.ranks() == []
    extension = board.task.extensions.create(member=owl, due_at=hours(-4) + timedelta(minutes=1))
    HandInRules.objects.update(closes_at=hours(-3.5))
    assert board.ranks() == [(1, "Owl", 9)]
    extension.delete()
    board.set(takes_late=True)
    assert board.ranks() == [(1, "Owl", 9)]
    members.drop(board.course, board.course.lead, board.course.members.filter(pk=owl.pk))
    assert board.ranks() == []


def test_staff_and_students_are_told_when_the_grader_measures_nothing(app, board):
    Grader.objects.update(gives_time=False, gives_figure=False)
    owl, _made = board.entrant("Owl", score=10)
    assert "The grader cannot measure it" in app.browser(board.course.lead).get(board.url).text
    assert "Its grading gave no figure" in app.browser(owl.user).get(board.url).text
    board.set(ranks_by="nothing")
    for ranks_by in ("lowest", "time"):
        with pytest.raises(ValidationError, match="cannot measure it"):
            board.set(ranks_by=ranks_by, least_score=0.0)


def test_nobody_is_listed_unasked_and_only_staff_see_who_is_who(app, board):
    owl, _made = board.entrant("Owl", figure=1)
    hand_in(board.task, shy := join(board.course, "Shy Person"), figure=123.5)
    viewer, route = join(board.course, "A Viewer").user, f"GET {board.url.strip('/')}"
    shown = app.browser(viewer).get(board.url).text + str(Caller(viewer)(route))
    assert [word for word in ("Owl", "Owlson", owl.email, "Shy", "123.5") if word in shown] == ["Owl"]
    assert Caller(viewer)(route)["rows"][0]["handed_in_at"] is None
    assert "Your best is 123.5." in app.browser(shy.user).get(board.url).text
    rows = Caller(board.course.lead)(route)["rows"]
    assert [(row["rank"], row["students"][0]["name"]) for row in rows] == [(None, "Shy Person"), (1, "Real Owlson")]
    Form(app.browser(owl.user), board.url, "Leave the leaderboard").send()
    assert board.ranks() == []


def test_a_name_is_unique_and_can_be_changed_and_reset(app, board):
    owl, _made = board.entrant("Night Owl", figure=1)
    fox, _made = board.entrant("Fox", figure=2)
    for name in ("night_öwl", "Real Night Owlson", "TESS teacher", owl.email):
        with pytest.raises(ValidationError, match="someone else's"):
            board.name(fox, name)
    with pytest.raises(ValidationError, match="at least one letter"):
        board.name(fox, "…")
    board.name(fox, "Real Foxson")
    assert board.ranks() == [(1, "Real Foxson", 2), (2, "Night Owl", 1)]
    Form(app.browser(join(board.course, "Tom", "assistant").user), board.url, "Reset the name").send()
    assert board.ranks() == [(1, "Night Owl", 1)]
    assert "reset your name" in Notice.objects.get(user=fox.user).subject


def test_a_team_is_listed_once_all_its_members_agree(board):
    HandInRules.objects.update(by_team=True)
    ada, bob, eve = (join(board.course, name) for name in ("Ada", "Bob", "Eve"))
    hand_in(board.task, ada, figure=9)  # It is from before the team.
    (team := Team.objects.create(course=board.course, name="Ada and Bob")).members.set([ada, bob])
    hand_in(board.task, ada, bob, team=team, figure=1)
    hand_in(board.task, bob, ada, team=team, figure=2)
    board.name(ada, "Pair")
    assert board.ranks() == []
    assert "“Pair”" in Notice.objects.get(user=bob.user).body
    with pytest.raises(ValidationError, match="someone else's"):
        board.name(eve, "Pair")
    board.name(bob, "Pair")
    assert board.ranks() == [(1, "Pair", 2)]
    team.members.set([ada, eve])
    hand_in(board.task, bob, figure=5)
    assert board.ranks() == []
    board.name(eve, "Pair")
    board.name(bob, "Alone")
    assert board.ranks() == [(1, "Alone", 5), (2, "Pair", 2)]


def test_open_pages_share_one_ranking_of_each_announcement(app, board, monkeypatch):
    (owl, _made), (fox, _made) = board.entrant("Owl", figure=1.5), board.entrant("Fox", figure=2.5)
    calls, rank = [], standings._rank
    monkeypatch.setattr(standings, "_rank", lambda task: calls.append(task) or rank(task))

    def refreshed(student):
        return app.browser(student.user).get(board.url, headers={"HX-Request": "true"}).text

    assert "You are number 2, as Owl" in refreshed(owl)
    assert "You are number 1, as Fox" in refreshed(fox)
    assert len(calls) == 1
    hand_in(board.task, owl, figure=3.5)
    assert "You are number 2, as Fox" in refreshed(fox)
    members.drop(board.course, board.course.lead, board.course.members.filter(pk=owl.pk))
    assert "You are number 1, as Fox" in refreshed(fox)


def test_the_api_sets_it_up_and_takes_names(board):
    lead, route = Caller(board.course.lead), board.url.strip("/")
    hand_in(board.task, ada := join(board.course, "Ada"), figure=0.25)
    assert lead(f"PATCH {route}", {"heading": "Loss"})["ranks_by"] == "highest"
    answer = Caller(ada.user)(f"PUT {route}/name", {"name": "  Owl "})
    assert (answer["heading"], answer["own_name"], answer["rows"][0]["is_own"]) == ("Loss", "Owl", True)
    lead(f"DELETE {route}/names/{ada.pk}")
    assert board.ranks() == []
    lead(f"PATCH {route}", {"ranks_by": "nothing"})
    assert lead(f"GET {route}")["rows"] == []
