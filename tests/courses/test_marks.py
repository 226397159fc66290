"""Marks, from a grader's score to what a student, a spreadsheet and a learning platform get."""

import csv
import io
import json
from datetime import timedelta

import pytest
from django.core.exceptions import PermissionDenied, ValidationError
from django.db import connection
from django.test.utils import CaptureQueriesContext
from openpyxl import load_workbook

from accounts.models import AuditEvent, Notice
from courses import assignments, members
from courses.marks import marking, released, sheet
from courses.models import Assignment, HandInPolicy, HandInRules, Leaderboard, Mark
from operations.personal import exporting
from tests.portal.api.calling import Caller
from tests.support.forms import Form
from tests.support.hand_ins import hours
from tests.support.marking import hand_in, join, plain_course, seat_of, task_of

pytestmark = pytest.mark.filterwarnings("ignore:StreamingHttpResponse must consume")


@pytest.fixture
def course(app):
    return plain_course()


@pytest.fixture
def task(course):
    return task_of(course)


@pytest.fixture
def ada(course):
    return join(course, "Ada Lovelace")


@pytest.fixture
def lead(course):
    return seat_of(course)


@pytest.fixture
def late(task):
    """Give the time that is so many days late. Each costs 10 %."""
    HandInRules.objects.filter(assignment=task).update(due_at=(due_at := hours(-240)), late_percent=10)
    return lambda days: due_at + timedelta(days=days - 0.5)


def mark(task, student):
    """Give the points or, with none, the status."""
    line = marking.line_of(sheet.marked_tasks(task.course).get(pk=task.pk), student)
    return line.status if line.points is None else line.points


def sent(task):
    return {each.member.name: each.points for each in released.marks_of(task)}


def page(task, rest=""):
    return f"/courses/{task.course_id}/assignments/{task.pk}/marks/{rest}"


def test_the_score_is_scaled_then_penalised_then_adjusted(task, ada, lead, late):
    hand_in(task, ada, score=19)
    hand_in(task, ada, at=late(2), score=15)
    assert mark(task, ada) == 12
    marking.set_up(lead, task, {"full_score": 20.0})
    assert mark(task, ada) == 60
    marking.give(lead, task, ada, {"adjustment": 2.5})
    assert mark(task, ada) == 62.5
    marking.give(lead, task, ada, {"adjustment": -70.0})
    assert mark(task, ada) == 0
    marking.give(lead, task, ada, {"adjustment": 0.0, "by_hand": 90.0})
    assert mark(task, ada) == 72
    marking.give(lead, task, ada, {"takes_penalty": False})
    assert mark(task, ada) == 90


def test_the_best_is_the_best_after_its_penalty(task, ada, lead, late):
    marking.set_up(lead, task, {"counts": "best"})
    hand_in(task, ada, score=70)
    hand_in(task, ada, at=late(5), score=100)
    hand_in(task, ada, at=late(6), score=10)
    assert mark(task, ada) == 70


@pytest.mark.parametrize("counts", ["latest", "best"])
def test_a_hand_in_with_no_result_keeps_the_mark_open(task, ada, lead, counts):
    marking.set_up(lead, task, {"counts": counts, "full_score": 100.0})
    marking.set_released(lead, task, True)
    assert (mark(task, ada), sent(task)) == ("missing", {})
    hand_in(task, ada, score=40)
    assert sent(task) == {"Ada Lovelace": 40}
    second = hand_in(task, ada)
    assert (mark(task, ada), sent(task)) == ("waiting", {})
    second.runs.create(state="failed")
    assert (mark(task, ada), sent(task)) == ("failed", {})
    second.runs.create(state="graded", score=80)
    assert sent(task) == {"Ada Lovelace": 80}
    regrade = second.runs.create(state="running")
    assert (mark(task, ada), sent(task)) == ("waiting", {})
    second.runs.filter(pk=regrade.pk).update(state="graded", score=None)
    assert (mark(task, ada), sent(task)) == ("unmarked", {})


def test_only_staff_decide_that_a_failure_is_left_out_or_that_nothing_is_zero(course, task, ada, lead):
    bob, eve = join(course, "Bob"), join(course, "Eve")
    hand_in(task, ada, state="failed")
    hand_in(task, ada, score=40)
    hand_in(task, bob, state="failed")
    marking.set_up(lead, task, {"counts": "best"})
    assert [mark(task, each) for each in (ada, bob, eve)] == ["failed", "failed", "missing"]
    marking.set_up(lead, task, {"counts": "best_graded", "missing_is_zero": True})
    assert [mark(task, each) for each in (ada, bob, eve)] == [40, "failed", 0]


def test_trials_lost_hand_ins_and_dropped_students_count_nowhere(course, task, ada, lead):
    bob = join(course, "Bob")
    for each in (ada, bob, lead.member):
        hand_in(task, each, score=50)
    hand_in(task, ada, row={"frozen_at": None, "failed_at": hours(0)})
    marking.set_released(lead, task, True)
    members.drop(course, course.lead, course.members.filter(pk=bob.pk))
    assert sent(task) == {"Ada Lovelace": 50}


def test_what_staff_gave_does_not_pass_for_a_newer_hand_in(course, ada, lead):
    essay, lab = task_of(course, "Essay", grader=False), task_of(course)
    marking.give(lead, essay, ada, {"by_hand": 0.0})
    assert mark(essay, ada) == 0
    hand_in(essay, ada)
    assert mark(essay, ada) == "outdated"
    marking.give(lead, essay, ada, {"comment": "Received"})
    assert mark(essay, ada) == "outdated"
    marking.give(lead, essay, ada, {"by_hand": 0.0})
    assert mark(essay, ada) == 0

    hand_in(lab, ada, score=60)
    marking.give(lead, lab, ada, {"adjustment": 5.0})
    hand_in(lab, ada, score=50)
    assert mark(lab, ada) == "outdated"
    marking.set_up(lead, lab, {"counts": "best"})
    assert mark(lab, ada) == 65


def test_a_mark_that_makes_no_sense_is_refused(course, task, ada, lead):
    refused = [
        ({"adjustment": 1.0}, "no score from a grader"),
        ({"by_hand": 850.0}, "from 0 to 200"),
        ({"by_hand": -1.0}, "from 0 to 200"),
        ({"by_hand": 5.0, "adjustment": 1.0}, "not both"),
    ]
    for changes, words in refused:
        with pytest.raises(ValidationError, match=words):
            marking.give(lead, task, ada, changes)
    assert not Mark.objects.exists()


def test_a_grader_on_another_scale_holds_up_the_release(task, ada, lead):
    with pytest.raises(ValidationError, match="scale is not known"):
        marking.set_released(lead, task, True)
    hand_in(task, ada, score=7, results={"tests": [{"score": 4, "max_score": 4}, {"score": 3, "max_score": 6}]})
    with pytest.raises(ValidationError, match="gives up to 10, but the assignment has 100 points"):
        marking.set_released(lead, task, True)
    marking.set_up(lead, task, {"full_score": 10.0})
    marking.set_released(lead, task, True)
    with pytest.raises(ValidationError, match="gives up to 10"):
        marking.set_up(lead, task, {"full_score": None})
    assert sent(task) == {"Ada Lovelace": 70}


def test_a_team_is_marked_together_or_one_by_one(app, course, task, ada, late):
    bob, helper = join(course, "Bob"), app.browser(join(course, "Tom", "assistant").user)
    HandInPolicy.objects.create(course=course, grace_days=5)
    hand_in(task_of(course, due_at=late(-9), late_percent=1), bob, at=late(0))  # It takes all of Bob's grace days.
    hand_in(task, ada, bob, at=late(5), score=80)
    Form(helper, page(task, f"{ada.pk}/"), "Save").send(adjustment="10")
    assert [mark(task, each) for each in (ada, bob)] == [90, 50]
    Form(helper, page(task, f"{bob.pk}/"), "Save").send(adjustment="", to_team=[])
    assert [mark(task, each) for each in (ada, bob)] == [90, 40]
    Form(helper, page(task, f"{ada.pk}/"), "Save").send(comment="They differ, so the box is not ticked.")
    assert [mark(task, each) for each in (ada, bob)] == [90, 40]
    trail = AuditEvent.objects.filter(action="mark.changed").values_list("actor__name", "detail")
    assert ("Tom", f"Lab in ML 101 for {bob.email}: adjustment from 10.0 to 0.0") in trail
    assert len(trail) == 4


def test_two_markers_do_not_overwrite_each_other(app, course, task, ada):
    hand_in(task, ada, score=80)
    url, helper = page(task, f"{ada.pk}/"), app.browser(join(course, "Tom", "assistant").user)
    first, second = Form(app.browser(course.lead), url, "Save"), Form(helper, url, "Save")
    first.send(adjustment="5")
    slip = second.send(adjustment="five", comment="A long comment")
    refused = Form(helper, url, "Save", slip).send(adjustment="-5")
    assert refused.status_code == 422
    assert "A long comment" in refused.text
    assert "Tess Teacher last changed it" in refused.text
    assert mark(task, ada) == 85
    Form(helper, url, "Save", refused).send()
    assert mark(task, ada) == 75
    before_hand_in = Form(helper, url, "Save")
    hand_in(task, ada, score=20)
    assert before_hand_in.send(adjustment="", by_hand="99").status_code == 422


def test_saving_leads_to_the_next_who_needs_the_staff(app, course, ada):
    task, (bob, eve) = task_of(course, grader=False), (join(course, name) for name in ("Bob", "Eve"))
    for each in (ada, eve):
        hand_in(task, each)
    browser = app.browser(course.lead)
    for student, leads_to in ((ada, f"{eve.pk}/"), (eve, "")):
        form = Form(browser, page(task, f"{student.pk}/"), "Save, and mark the next")
        assert form.send(by_hand="1").url == page(task, leads_to)
    assert mark(task, bob) == "missing"


def test_a_student_sees_nothing_before_the_release_and_is_told_once(app, course, task, ada, lead):
    hand_in(task, ada, score=61.25)
    hand_in(task, join(course, "Bob Babbage"), score=33.75)
    helper, browser, api = seat_of(join(course, "Tom", "assistant")), app.browser(ada.user), Caller(ada.user)
    marking.give(helper, task, ada, {"adjustment": 10.5, "comment": "Neat kernel"})

    def seen():
        pages = [page(task), page(task, "?format=csv"), f"/courses/{course.pk}/gradebook/", "/notices/"]
        text = " ".join(browser.get(url).text for url in pages) + "".join(exporting.export(ada.user, by=ada.user))
        text += json.dumps([api("GET grades"), api(f"GET grades?course_id={course.pk}")])
        return [word for word in ("71.75", "Neat kernel", "djustment from", "Babbage", "33.75") if word in text]

    with pytest.raises(PermissionDenied):
        marking.set_released(helper, task, True)
    assert (seen(), released.is_released(task), sent(task)) == ([], False, {})
    marking.set_released(lead, task, True)
    assert (seen(), released.is_released(task)) == (["71.75", "Neat kernel"], True)
    assert browser.get(f"/courses/{course.pk}/gradebook/?format=csv").status_code == 403
    marking.set_released(lead, task, False)
    assert (seen(), released.is_released(task), sent(task)) == ([], False, {})
    marking.set_released(lead, task, True)
    assert [each.user.name for each in Notice.objects.exclude(mail_due_at=None).order_by("user")] == [
        "Ada Lovelace",
        "Bob Babbage",
    ]


def test_exports_keep_numbers_as_numbers_and_text_as_text(app, course, task, ada, lead):
    hand_in(task, ada, score=80)
    hand_in(task, join(course, "=Bob()"), state="failed")
    marking.give(lead, task, ada, {"adjustment": -5.0, "comment": "@two\nlines"})
    browser = app.browser(course.lead)

    def fetch(url):
        return b"".join(browser.get(url))

    rows = {row[0]: row for row in csv.reader(fetch(page(task, "?format=csv")).decode("utf-8-sig").splitlines())}
    assert rows["Ada Lovelace"][3:5] + rows["Ada Lovelace"][6:] == [
        "75.0",
        "100.0",
        "80.0",
        "0.0",
        "-5.0",
        "",
        "'@two lines",
    ]
    assert rows["'=Bob()"][3] == "Grading failed"
    book = load_workbook(io.BytesIO(fetch(f"/courses/{course.pk}/gradebook/?format=xlsx"))).active
    cells = {row[0].value: [(cell.value, cell.data_type) for cell in (row[0], row[3])] for row in book.iter_rows()}
    assert cells["Name"][1] == ("Lab (100)", "s")
    assert cells["Ada Lovelace"][1] == (75, "n")
    assert cells["=Bob()"] == [("=Bob()", "s"), ("Grading failed", "s")]


def test_no_page_asks_more_for_more_students(app, course, task, lead):
    browser, counts = app.browser(course.lead), []
    Leaderboard.objects.create(assignment=task, ranks_by="highest")
    urls = [page(task), f"/courses/{course.pk}/gradebook/", page(task).replace("marks", "leaderboard")]
    for size in (0, 1, 4):
        for student in [join(course) for _ in range(size)]:
            hand_in(task, student, score=1, figure=1)
            marking.give(lead, task, student, {"comment": "Good"})
        with CaptureQueriesContext(connection) as queries:
            assert {browser.get(url).status_code for url in urls} == {200}
        counts.append(len(queries))
    assert counts[1] == counts[2]


def test_a_large_class_gets_the_same_marks(course, task, ada, lead, monkeypatch):
    hand_in(task, ada, score=80)
    hand_in(task, lead.member, score=1)
    marking.give(lead, task, ada, {"adjustment": 1.0})
    marking.set_released(lead, task, True)
    monkeypatch.setattr(sheet, "FEW", 0)
    assert sent(task) == {"Ada Lovelace": 81}


def test_the_next_term_gets_the_settings_and_no_mark(course, task, ada, lead):
    marking.set_up(lead, task, {"counts": "best", "full_score": 10.0})
    Leaderboard.objects.create(assignment=task, ranks_by="lowest")
    marking.give(lead, task, ada, {"by_hand": 1.0})
    marking.set_released(lead, task, True)
    assignments.copy(task, later := plain_course())
    copy = Assignment.objects.get(course=later)
    assert (copy.marking.counts, copy.marking.full_score, copy.leaderboard.ranks_by) == ("best", 10, "lowest")
    assert (released.is_released(copy), copy.marking.is_announced, copy.marks.count()) == (False, False, 0)
    with pytest.raises(ValidationError, match="have marks for this"):
        assignments.delete(task, course.lead)


def test_the_api_reads_adjusts_and_releases(course, task, ada):
    bob = join(course, "Bob")
    made = hand_in(task, ada, bob, score=8)
    api, route = Caller(course.lead, scopes=["grades:write"]), f"courses/{course.pk}/assignments/{task.pk}"
    versions = api.items(f"grades?course_id={course.pk}&assignment_id={task.pk}", "version")
    assert api(f"PATCH {route}/marking", {"full_score": 10})["counts"] == "latest"
    change = {"adjustment": 5, "to_team": True, "versions": versions}
    assert api(f"PATCH {route}/grades/{ada.pk}", change)["points"] == 85
    assert api.refusal(f"PATCH {route}/grades/{ada.pk}", change, 409).startswith("stale")
    assert api(f"PATCH {route}/grades/{bob.pk}", {"comment": "Good"})["points"] == 85
    assert api(f"PUT {route}/release")["released_at"]
    [own] = Caller(bob.user)("GET grades")["items"]
    assert (own["points"], own["status"], own["comment"], own["submission_id"]) == (85, "marked", "Good", str(made.pk))
    assert api(f"DELETE {route}/release")["released_at"] is None
