"""Deep links, and the marks that go back."""

import threading
from datetime import timedelta

import pytest
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from core import dispatch
from courses import assignments, members
from courses.lti import calls, marks, syncing
from courses.lti.models import Column, Link, SentMark
from courses.marks import marking
from courses.models import Course, Grader, HandInRules
from tests.courses.lti.campus import DUE, Campus, path, press, words
from tests.support import eventually
from tests.support.forms import Form
from tests.support.marking import hand_in, join, plain_course, seat_of, task_of
from tests.support.people import day, person
from workers.embedded import EmbeddedWorker


@pytest.fixture
def release():
    """`release(task, {member: points})` gives those marks by hand and releases them. With none, it takes that back."""

    def release(task, points):
        lead = seat_of(task.course)
        if points:
            task.marks.exclude(student__in=[member.user_id for member in points]).delete()
        for member, given in points.items():
            if not member.submissions.exists():
                hand_in(task, member, at=DUE)
            marking.give(lead, task, member, {"by_hand": given, "comment": "Good"})
        marking.set_released(lead, task, bool(points))

    return release


def posted(lms):
    return sum(path.endswith("/scores") for _method, path in lms.requests)


def test_a_deep_link_has_the_full_mark_and_the_due_time_and_opens_its_assignment(linked):
    task, lms = linked.assignment("Lab <1>"), linked.lms
    linked.deep_link(task)
    [item] = lms.links
    assert item["lineItem"] == {"scoreMaximum": 20, "label": "Lab <1>", "resourceId": task.slug}
    assert item["submission"] == {"endDateTime": "2031-04-30T21:59:00+00:00"}
    who, _member = linked.student()
    assert path(linked.launch(Client(), who, "Lab <1>")) == f"{linked.home}assignments/{task.pk}/"
    assert Column.objects.get().url == item["column"]
    task.template.is_published = False
    task.template.save()
    assert "not open yet" in words(linked.launch(Client(), who, "Lab <1>"))

    page = linked.launch(linked.teacher, linked.tess, deep_link=True)
    form = Form(linked.teacher, path(page), "Add the link", page)
    assert [form.send(assignment="course").status_code for _click in range(2)] == [200, 403]


def test_a_renamed_assignment_keeps_in_the_next_term_the_name_that_its_copied_link_has(app):
    task, following = task_of(plain_course(), "Lab 1"), plain_course()
    task.template.title = "Lab 2"
    assignments.copy(task, following)
    assert [(str(copy), copy.slug) for copy in following.assignments.all()] == [("Lab 2", "lab-1")]


def test_only_the_difference_is_sent_and_what_is_taken_back_is_cleared(linked, release):
    lms, task = linked.lms, linked.assignment()
    linked.deep_link(task)
    (ada, first), (bob, second) = linked.student(), linked.student("Bob")
    linked.sync()
    assert ("POST", "/token") not in lms.requests
    release(task, {first: 18.5, second: 0})
    linked.work()  # A release does not wait for the next turn.
    assert (lms.mark_of(ada, "Lab 1"), lms.mark_of(bob, "Lab 1")) == ((18.5, 20), (0, 20))
    score = next(iter(lms.scores.values()))
    assert (score["comment"], score["submission"]) == ("Good", {"submittedAt": "2031-04-30T21:59:00.000+00:00"})
    linked.sync()
    assert (posted(lms), "Lab 1 2 0 0" in linked.shown()) == (2, True)

    release(task, {first: 19, second: 0})
    linked.sync()
    assert (posted(lms), lms.mark_of(ada, "Lab 1")) == (3, (19, 20))
    [column] = lms.columns.values()
    column["tag"] = "set on the platform"
    HandInRules.objects.update(points=25, due_at=DUE + timedelta(days=1))
    linked.sync()
    [column] = lms.columns.values()
    assert (column["scoreMaximum"], column["endDateTime"][:10], column["tag"]) == (
        25,
        "2031-05-01",
        "set on the platform",
    )
    assert lms.mark_of(bob, "Lab 1") == (0, 25)

    lms.scores.clear()
    linked.press("Send all again")
    assert lms.mark_of(ada, "Lab 1") == (19, 25)
    members.drop(linked.course, linked.lead, linked.course.members.filter(pk=second.pk))
    release(task, {})
    linked.sync()
    assert (lms.mark_of(ada, "Lab 1"), lms.mark_of(bob, "Lab 1")) == (None, (0, 25))


def test_real_marks_stand_through_a_regrade_and_follow_the_staff_after_the_course_has_ended(linked):
    lms, task, lead = linked.lms, linked.assignment(), seat_of(linked.course)
    linked.deep_link(task)
    Grader.objects.create(assignment=task)
    (ada, first), (bob, second) = linked.student(), linked.student("Bob")
    sent = [hand_in(task, member, score=score) for member, score in ((first, 15), (second, 10))]

    def there():
        linked.sync()
        return [lms.mark_of(each, "Lab 1") for each in (ada, bob)]

    assert there() == [None, None]
    marking.set_released(lead, task, True)
    assert there() == [(15, 20), (10, 20)]
    regrades = [submission.runs.create() for submission in sent]
    assert (there(), posted(lms)) == ([(15, 20), (10, 20)], 2)
    sent[0].runs.filter(pk=regrades[0].pk).update(state="graded", score=18)
    sent[1].runs.filter(pk=regrades[1].pk).update(state="failed")
    assert there() == [(18, 20), None]

    sent[0].runs.create()
    Course.objects.update(ends_on=day(-29), starts_on=day(-60))
    assert there() == [(18, 20), None]
    assert Link.objects.get().marks_due_at > timezone.now() + timedelta(hours=23)
    marking.set_released(lead, task, False)
    linked.work()
    assert lms.mark_of(ada, "Lab 1") is None


def test_a_refused_mark_is_not_sent_or_listed_once_its_student_is_dropped(linked, release):
    linked.deep_link(task := linked.assignment())
    ada, member = linked.student()
    linked.lms.people.remove(ada)
    release(task, {member: 5})
    linked.sync()
    assert "Lab 1 0 0 1" in linked.shown()
    members.drop(linked.course, linked.lead, linked.course.members.filter(pk=member.pk))
    linked.press("Send now")
    assert (posted(linked.lms), "Lab 1 0 0 0" in linked.shown(), "Ada" in linked.shown()) == (1, True, False)


def test_a_mark_waits_for_a_student_who_has_never_launched(linked, release):
    lms, task = linked.lms, linked.assignment()
    linked.deep_link(task)
    users = [person("Ada Listed"), person("Bob Unlisted")]
    seats = [
        linked.course.members.create(user=each, email=each.email, name=each.name, state="active") for each in users
    ]
    ada = lms.add("Ada", users[0].email)
    release(task, dict.fromkeys(seats, 7))
    linked.sync()
    assert (posted(lms), linked.shown().count("have not opened a link")) == (0, 2)
    linked.press("Read it now")
    linked.sync()
    assert (lms.mark_of(ada, "Lab 1"), linked.shown().count("have not opened a link")) == ((7, 20), 1)
    assert path(linked.launch(Client(), ada)) == "/accounts/login/"  # The roster's word signs nobody in.

    bob, browser = lms.add("Bob", users[1].email), linked.app.browser(users[1])
    press(browser, linked.launch(browser, bob), "Connect and go on")
    linked.sync()
    assert (lms.mark_of(bob, "Lab 1"), SentMark.objects.count()) == ((7, 20), 2)


def test_a_failing_platform_is_tried_less_and_less_often_and_one_mark_keeps_no_other_back(linked, release):
    lms, task = linked.lms, linked.assignment()
    linked.deep_link(task)
    (ada, first), (bob, second), (cy, third) = (linked.student(name) for name in ("Ada", "Bob", "Cy"))
    release(task, {first: 1, second: 2, third: 3})
    lms.fault = lambda _method, path, _body: path.endswith("/scores") and (503, "Back soon", {})
    pauses = []
    for _try in range(3):
        linked.press("Send now")
        pauses.append(round((Link.objects.get().marks_due_at - timezone.now()).total_seconds(), -1))
    linked.sync()
    assert (pauses, posted(lms), marks.pause_after(500)) == ([30, 60, 120], 3, timedelta(hours=1))
    assert "status 503. Back soon" in linked.shown()

    lms.people.remove(bob)
    lms.fault = lambda _method, _path, body: ada.sub in body and (500, "<html>Oops", {})
    for _try in range(2):
        linked.press("Send now")
    assert lms.mark_of(cy, "Lab 1") == (3, 20)
    assert "Bob Lab 1 Refused The platform answered with status 422. That user is not" in linked.shown()
    lms.people.append(bob)
    lms.fault = lambda *_request: None
    Link.objects.update(marks_due_at=timezone.now())
    SentMark.objects.update(retry_at=timezone.now())
    linked.sync()
    assert [lms.mark_of(each, "Lab 1") for each in (ada, bob)] == [(1, 20), (2, 20)]
    assert "status" not in linked.shown()


def test_a_mark_whose_answer_was_lost_is_still_taken_back(linked, release):
    lms, task = linked.lms, linked.assignment()
    linked.deep_link(task)
    ada, member = linked.student()
    release(task, {member: 5})
    linked.sync()
    SentMark.objects.update(state="waiting")  # As when the worker is killed before it notes the answer.
    release(task, {})
    linked.sync()
    assert (posted(lms), lms.mark_of(ada, "Lab 1")) == (2, None)


def test_a_column_is_made_only_for_a_link_that_exists_and_changed_only_where_that_is_allowed(linked, release):
    lms, task = linked.lms, linked.assignment()
    lms.makes_columns = False
    linked.deep_link(task)
    ada, member = linked.student()
    release(task, {member: 5})
    linked.sync()
    assert (lms.columns, "has named no column" in linked.shown()) == ({}, True)
    linked.launch(Client(), ada, "Lab 1")
    linked.sync()
    assert lms.mark_of(ada, "Lab 1") == (5, 20)

    lms.may_edit_columns = False
    linked.launch(Client(), ada, "Lab 1")
    HandInRules.objects.update(points=10)
    linked.sync()
    assert (lms.mark_of(ada, "Lab 1"), "Do so there" in linked.shown()) == ((5, 10), True)


def test_a_platform_that_hangs_holds_up_no_other(linked, new_lms, release, monkeypatch):
    other, woken = Campus(linked.app, new_lms()).link(), threading.Event()
    for campus in linked, other:
        campus.deep_link(task := campus.assignment())
        ada, member = campus.student()
        release(task, {member: 5})
    linked.lms.fault = lambda *_request: woken.wait(60) and None
    monkeypatch.setattr(dispatch, "run_in_process", (worker := EmbeddedWorker()).send)
    try:
        syncing.queue_due()
        assert eventually(lambda: other.lms.mark_of(ada, "Lab 1"), calls.TIMEOUT_SECONDS - 5) == (5, 20)
        assert linked.lms.scores == {}
    finally:
        woken.set()
        worker.lanes.close(30)


def test_neither_a_comparison_nor_the_page_makes_a_query_for_each_student(linked, release):
    linked.deep_link(task := linked.assignment())
    counts = []
    for size in 2, 20:
        seats = [join(linked.course, f"Student {number}") for number in range(size)]
        release(task, dict.fromkeys(seats, 1))
        SentMark.objects.all().delete()
        with CaptureQueriesContext(connection) as queries:
            marks.compare(Link.objects.get())
            assert linked.shown().count("have not opened") == size
        counts.append(len(queries))
    assert counts[1] <= counts[0]
