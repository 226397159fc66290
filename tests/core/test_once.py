"""The mechanism's corners. tests/portal/test_forms.py sends every form through it."""

import threading

import pytest
from django.db import connection

from accounts import problems
from accounts.models import ApiToken, ProblemReport
from courses import budgets, rights
from courses.models import Course
from jobs import submission
from jobs.models import Job
from tests.support import eventually
from tests.support.courses import course_of
from tests.support.forms import Form


def test_a_click_that_comes_while_the_first_is_at_work_waits_for_it(app, alice, monkeypatch):
    started, may_end, answers, report = threading.Event(), threading.Event(), [], problems.report
    monkeypatch.setattr(problems, "report", lambda *a, **k: started.set() or (may_end.wait(60) and report(*a, **k)))
    form = Form(alice, "/jobs/report/", "Send to the admins")

    def click():
        answers.append(form.send(text="Help").url)
        connection.close()

    clicks = [threading.Thread(target=click) for _each in range(2)]
    clicks[0].start()
    started.wait(60)
    clicks[1].start()
    clicks[1].join(1)
    assert answers == []
    may_end.set()
    eventually(lambda: len(answers) == 2)
    assert (answers[0], ProblemReport.objects.count()) == (answers[1], 1)


def test_reloading_a_new_tokens_page_makes_no_second_and_does_not_show_the_first(alice):
    form = Form(alice, "/tokens/", "Make the token")
    secret = form.send(name="laptop").context["secret"]
    page = alice.get(form.send(name="laptop").url).text
    assert (ApiToken.objects.count(), secret in page, "had been sent already" in page) == (1, False, True)


def test_back_and_submit_is_the_same_job_until_it_has_been_seen_and_has_ended(app, alice):
    form = Form(alice, "/jobs/new/", "Submit job")
    first = form.send(command="exit 1").url
    assert form.send(command="exit 1", _checked="a later check").url == first
    app.until(Job.objects.get(), "failed")
    assert form.send(command="exit 1").url == first
    alice.get(first)
    second = form.send(command="exit 1").url
    assert second != first
    assert form.send(command="exit 1").url == second
    alice.get(second)
    app.until(Job.objects.live().get(), "failed")  # While she is on another page.
    assert form.send(command="exit 1").url not in (first, second)
    assert form.send(command="exit 2").url not in (first, second)


def test_a_form_that_was_turned_down_can_be_sent_again(app, alice):
    job = app.until(app.request("true"), "completed")
    form = Form(alice, job.get_absolute_url(), "Run again")
    with pytest.MonkeyPatch.context() as full:
        full.setattr(submission, "MAX_UNSENT", 0)
        assert "have yet to be sent" in alice.get(form.send().url).text
    assert form.send().url != job.get_absolute_url()
    assert Job.objects.count() == 2


def crashing_after(action):
    return lambda *given, **named: action(*given, **named) and 1 / 0


def test_after_a_crash_a_job_is_found_again_and_any_other_form_says_to_look(alice, monkeypatch):
    job, report = Form(alice, "/jobs/new/", "Submit job"), Form(alice, "/jobs/report/", "Send to the admins")
    alice.raise_request_exception = False
    with monkeypatch.context() as broken:
        broken.setattr(submission, "request_job", crashing_after(submission.request_job))
        broken.setattr(problems, "report", crashing_after(problems.report))
        assert [job.send(command="true").status_code, report.send(text="Help").status_code] == [500, 500]
    assert job.send(command="true").url == Job.objects.get().get_absolute_url()
    assert "see whether it took effect" in report.send(text="Help").text
    assert ProblemReport.objects.count() == 1


def test_terms_that_were_opened_before_a_top_up_do_not_undo_it(app):
    course, chief = course_of(app), app.user("chief", admin=True)
    form = Form(app.browser(chief), f"/courses/{course.pk}/terms/", "Save the terms")
    budgets.ask_top_up(rights.seat(course.lead, course.pk), 50, "More")
    budgets.answer_top_up(rights.seat(chief, course.pk), course.top_ups.get().pk, grants=True)
    answer = form.send(gpus="3")
    assert (answer.status_code, answer.context["changed"]) == (409, ["gpu hours"])
    assert f'href="http://testserver/courses/{course.pk}/terms/"' in answer.text
    assert Course.objects.values_list("gpu_hours", "gpus").get() == (150, 2)


def test_a_form_that_comes_back_with_an_error_is_not_stale_for_that(app, alice):
    url = Form(alice, "/jobs/new/", "Save as a template").send(command="true").url
    page = Form(alice, url, "Save").send(title="", description="Typed")
    assert page.status_code == 422
    assert Form(alice, url, "Save", page).send(title="Mine").status_code == 302
