"""Hand-ins, their grading and their marks together, from an assignment's opening to its deletion."""

import json
import re
from datetime import timedelta

import pytest
from django.core.exceptions import ValidationError
from django.urls import get_resolver

from accounts.models import AuditEvent
from courses import approval, assignments, members
from courses.grading import results
from courses.handin import rules, teams
from courses.marks import leaderboards, marking, sheet, standings
from courses.models import Assignment, Course, Grader, GraderZip, GradingRun, HandInPolicy, HandInRules, Mark
from operations.personal import erasing, exporting
from tests.portal.api.calling import Caller
from tests.support.hand_ins import hours
from tests.support.marking import hand_in, join, plain_course, seat_of, task_of
from tests.support.people import day


@pytest.fixture
def course(app):
    return plain_course()


@pytest.fixture
def ada(course):
    return join(course, "Ada")


@pytest.fixture
def bob(course):
    return join(course, "Bob")


def marks(task, *students):
    lines = sheet.lines([sheet.marked_tasks(task.course).get(pk=task.pk)], students)
    return [line.status if line.points is None else line.points for line in lines]


def out_of(most, score):
    return {"score": score, "results": {"tests": [{"score": score, "max_score": most}]}}


def test_marks_follow_grace_days_and_extensions(course, ada, bob):
    HandInPolicy.objects.create(course=course, grace_days=2)
    first, second = (task_of(course, due_at=hours(due), late_percent=10) for due in (-200, -100))
    hand_in(first, ada, at=hours(-199), score=100)
    for student in (ada, bob):
        hand_in(second, student, at=hours(-50), score=100)
    assert marks(first, ada) + marks(second, ada, bob) == [100, 80, 90]
    rules.extend(first, course.lead, [ada], hours(-198), None)
    rules.extend(second, course.lead, [bob], hours(-75), None)
    assert marks(second, ada, bob) == [90, 100]


def test_a_spoilt_copy_takes_neither_a_mark_nor_grace_days(course, ada, bob):
    HandInPolicy.objects.create(course=course, grace_days=1)
    first = task_of(course, due_at=hours(-200), closes_at=hours(-190), late_percent=10)
    second = task_of(course, due_at=hours(-100), late_percent=10)
    hand_in(first, ada, at=hours(-210), score=70)
    hand_in(first, ada, at=hours(-201), row={"changed_at": hours(-189)}, score=90)
    hand_in(first, bob, at=hours(-201), row={"changed_at": hours(-199)}, score=90)
    hand_in(first, bob, at=hours(-198), row={"first_click_at": hours(-201), "is_excused": True}, score=80)
    for student in (ada, bob):
        hand_in(second, student, at=hours(-99), score=100)
    assert marks(first, ada, bob) + marks(second, ada, bob) == [70, 80, 100, 100]


def test_nobody_gets_zero_before_their_own_due_time(course, ada, bob):
    task, eve = task_of(course, due_at=hours(1), by_team=True), join(course, "Eve")
    teams.put(course, course.lead, "Red", [ada, bob])
    marking.set_up(seat_of(course), task, {"missing_is_zero": True})
    assert marks(task, ada, bob, eve) == ["missing"] * 3
    HandInRules.objects.update(due_at=hours(-1))
    rules.extend(task, course.lead, [ada], hours(1), None)
    assert marks(task, ada, bob, eve) == ["missing", "missing", 0]


def test_the_scale_is_that_of_the_graders_which_gave_the_marks(course, ada, bob):
    task, lead = task_of(course), seat_of(course)
    hand_in(task, lead.member, **out_of(100, 100))
    Grader.objects.update(version=2)
    with pytest.raises(ValidationError, match="scale is not known"):
        marking.set_released(lead, task, True)
    made = hand_in(task, ada, grader_version=2, **out_of(10, 9))
    hand_in(task, bob, grader_version=2, state="failed")
    assert "gives up to 10," in marking.scale_doubt(task)
    hand_in(task, lead.member, grader_version=3, **out_of(100, 100))
    assert "gives up to 10," in marking.scale_doubt(task)
    made.runs.create(state="graded", grader_version=3, **out_of(40, 30))  # It crashed before the other tests.
    assert marking.scale_doubt(task) == ""


def test_no_hidden_test_is_shown_while_anyone_can_hand_in(app, course, ada, bob):
    task, browser = task_of(course, due_at=hours(-2)), app.browser(ada.user)
    tests = [{"name": f"x-{when}", "score": 1, "visibility": when} for when in ("after_due_date", "after_published")]
    made = hand_in(task, ada, score=2, results=results.read(json.dumps({"tests": tests})).model_dump(mode="json"))

    def seen():
        text = browser.get(made.get_absolute_url()).text + "".join(exporting.export(ada.user, by=None))
        return sorted(set(re.findall(r"x-after_(\w+)", text)))

    marking.set_released(seat_of(course), task, True)
    assert seen() == []
    assert "It has no closing time" in app.browser(course.lead).get(f"{task.get_absolute_url()}marks/").text
    Course.objects.update(ends_on=day(-29))
    assert seen() == ["due_date", "published"]
    Course.objects.update(ends_on=day(9))
    HandInRules.objects.update(closes_at=hours(-1))
    rules.extend(task, course.lead, [bob], hours(1), None)
    assert seen() == []
    members.drop(course, course.lead, course.members.filter(pk=bob.pk))
    assert seen() == ["due_date", "published"]


def test_no_route_tells_a_student_of_an_assignment_before_it_opens(app, course, ada):
    task, lead = task_of(course, "Surprise exam"), seat_of(course)
    marking.set_up(lead, task, {"full_score": 100.0})
    leaderboards.set_up(lead, task, {"ranks_by": "highest"})
    marking.set_released(lead, task, True)
    ada.user.notices.all().delete()
    HandInRules.objects.update(opens_at=hours(1))
    browser, api = app.browser(ada.user), Caller(ada.user)
    values, tried = {"course_id": course.pk, "assignment_id": task.pk, "student_id": ada.pk}, 0
    for route in _routes(get_resolver()):
        names = set(re.findall(r"<(?:\w+:)?(\w+)>", route))
        if "course_id" in names and names <= set(values):
            path = "/" + re.sub(r"<(?:\w+:)?(\w+)>", lambda found: str(values[found[1]]), route)
            client = api.client if path.startswith("/api/") else browser
            for method in ("get", "post", "put", "delete") if "assignment_id" in names else ("get",):
                answer, tried = getattr(client, method)(path, content_type="application/json"), tried + 1
                assert "Surprise" not in answer.text, path
                assert "assignment_id" not in names or 400 <= answer.status_code < 500, (method, path)
    assert tried > 100
    assert api("GET grades")["items"] == []
    marking.set_released(lead, task, False)
    with pytest.raises(ValidationError, match="cannot see this assignment"):
        marking.set_released(lead, task, True)


def _routes(resolver, prefix=""):
    for entry in resolver.url_patterns:
        route = prefix + str(entry.pattern)
        yield from _routes(entry, route) if hasattr(entry, "url_patterns") else [route]


def test_erasing_a_teammate_changes_nothing_for_the_others(app, course, ada, bob):
    task, lead = task_of(course, due_at=hours(-50), late_percent=10, by_team=True), seat_of(course)
    team = teams.put(course, course.lead, "Red", [ada, bob])
    rules.extend(task, course.lead, [ada], hours(-1), None)
    made = hand_in(task, ada, bob, team=team, at=hours(-2), score=80, figure=3)
    hand_in(task_of(course), ada, score=1)
    marking.give(lead, task, ada, {"adjustment": 5.0}, to_team=True)
    leaderboards.set_up(lead, task, {"ranks_by": "highest"})
    for student in (ada, bob):
        leaderboards.choose_name(seat_of(student), Assignment.objects.get(pk=task.pk), "Pair")
    erasing.wipe(ada.user)
    assert marks(task, bob) == [85]
    assert [(row.rank, row.name, row.students) for row in standings.standings(lead, task).rows] == [(1, "Pair", [bob])]
    assert (Mark.objects.get().student, GradingRun.objects.get().submission) == (bob.user, made)
    assert ada.email not in str(list(AuditEvent.objects.values()))
    assert "Erased person" in app.browser(bob.user).get(made.get_absolute_url()).text


def test_marks_keep_an_assignment_and_its_rules_but_trials_do_not(course, ada):
    task, lead = task_of(course), seat_of(course)
    hand_in(task, lead.member, state="waiting")
    hand_in(task, ada, row={"frozen_at": None, "failed_at": hours(0)})
    marking.give(lead, task, ada, {"by_hand": 5.0})
    for remove in (rules.remove, assignments.delete):
        with pytest.raises(ValidationError, match="have marks for this"):
            remove(task, course.lead)
    assert (Grader.objects.count(), GradingRun.objects.count()) == (1, 1)
    marking.give(lead, task, ada, {"by_hand": None})
    assignments.delete(task, course.lead)
    assert not Assignment.objects.exists()
    assert AuditEvent.objects.get(action="assignment.deleted").detail == "ML 101: Lab"


def test_the_next_term_gets_each_assignments_own_rules_and_grader(course):
    HandInPolicy.objects.create(course=course, grace_days=4)
    task_of(course, "Essay", grader=False, points=5)
    GraderZip.objects.create(grader=task_of(course, due_at=hours(1), points=7).grader, archive=b"zip")
    terms = {"kind": "course", "title": "Next", "cluster": "trial", "gpu_hours": 9, "gpus": 1}
    terms |= {"starts_on": course.starts_on + timedelta(days=182), "ends_on": day(300)}
    later = approval.ask(course.lead, terms, copy_of=course)
    found = [(str(task), task.rules.points, hasattr(task, "grader")) for task in later.assignments.all()]
    assert (found, HandInPolicy.of(later).grace_days) == ([("Essay", 5, False), ("Lab", 7, True)], 4)
    approval.withdraw(later, course.lead)
    assert GraderZip.objects.count() == 1
