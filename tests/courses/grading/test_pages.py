"""Who sees what of a result, whose turn it is, and the staff's forms. No job runs here."""

import json
from datetime import timedelta

import pytest
from django.core.exceptions import ValidationError
from django.test import Client
from django.utils import timezone

from accounts import tokens
from accounts.models import Notice
from courses import approval
from courses.grading import graders, identity, metadata, otter, results, sending, showing, terms, turns, working
from courses.models import Course, FrozenCopy, Grader, GradingRun, HandInRules, Member
from operations.personal import exporting
from schedulers.errors import Unavailable
from tests.support.courses import course_of, enrol
from tests.support.forms import Form
from tests.support.grading import FULL_MARKS, give_grader, hand_in, task_of, zipped
from tests.support.notebooks import notebook
from tests.support.people import day

MARKUP = "<script>alert(1)</script>"
RESULTS = {
    "output": MARKUP,
    "output_format": "html",
    "stdout_visibility": "after_published",
    "extra_data": "secret-extra",
    "leaderboard": [{"name": "secret-claim", "value": 1}],
    "tests": [
        {"name": "open", "score": 1, "output": f"**bold** {MARKUP} ![a](//a.example/b)", "output_format": "md"},
        *(
            {"name": f"secret-{when}", "score": 1111, "visibility": when}
            for when in ("after_due_date", "after_published", "hidden", "Hiden")
        ),
    ],
}


@pytest.fixture
def task(app, monkeypatch):
    """It is on the trial, which is let grade here since nothing is sent."""
    monkeypatch.setattr(terms, "why_not", lambda _course: "")
    return task_of(course_of(app, all_gpus=6, job_hours=1))


def graded(submission, document=RESULTS):
    read = results.read(json.dumps(document))
    fields = {"score": read.total, "results": read.model_dump(mode="json"), "grader_version": 1}
    return submission.runs.create(state="graded", output="secret-stdout", staff_output="secret-staff", **fields)


def test_a_student_sees_each_part_only_at_its_time(app, task):
    ada, other = enrol(app, task.course), enrol(app, task.course)
    run = graded(hand_in(task, ada))
    rules = HandInRules.objects.create(assignment=task, due_at=timezone.now() - timedelta(days=1))
    url = f"/courses/{task.course_id}/results/{run.submission_id}/"
    page, staff_page = (app.browser(user).get(url).text for user in (ada.user, task.course.lead))
    api = Client(headers={"Authorization": f"Bearer {tokens.issue_token(ada.user)}"})
    answer = api.get(f"/api/v1/courses/{task.course_id}/submissions/{run.submission_id}/result")
    assert (answer.json()["is_waiting"], answer.json()["result"]["has_hidden"]) == (False, True)
    for text in (page, answer.text, "".join(exporting.export(ada.user, by=None))):
        assert "bold" in text
        assert "secret-" not in text
        assert "4445" not in text.replace(str(run.submission_id), "")
    assert "<strong>bold</strong>" in page
    assert MARKUP not in page + staff_page
    assert 'src="//a.example' not in page
    assert all(words in staff_page for words in ("secret-hidden", "secret-stdout", "secret-staff", "4445"))
    assert app.browser(other.user).get(url).status_code == 404

    def seen(*, is_released):
        shown = showing.shown(run, is_released=is_released)
        return [test.name.removeprefix("secret-") for test in shown.tests], shown.score, shown.stdout

    rules.closes_at = timezone.now()
    rules.save()
    assert seen(is_released=False) == (["open", "after_due_date"], None, "")
    assert seen(is_released=True) == (["open", "after_due_date", "after_published"], 4445, "secret-stdout")
    run = graded(run.submission, {"score": 7, "output": "secret", "visibility": "after_published"})
    assert (seen(is_released=False), showing.shown(run, is_released=False).output) == (([], None, ""), "")
    run = graded(run.submission, {"score": 7})
    assert seen(is_released=False) == ([], 7, "")


def test_ten_hand_ins_do_not_delay_anothers_first(app, task):
    course = task.course
    give_grader(task, {"run_autograder": FULL_MARKS})
    Grader.objects.update(state="ready")
    ada, bob, eve, old = (Member.objects.create(course=course, email=f"{name}@example.edu") for name in "abeo")
    graded(hand_in(task, old))
    graders.regrade(task, course.lead)
    regrade = GradingRun.objects.last().pk
    many, (bobs, eves) = (
        [hand_in(task, member).runs.create().pk for member in who] for who in ([ada] * 10, [bob, eve])
    )
    assert terms.share(course) == 3
    assert turns.next_runs(course, 3) == [many[0], bobs, eves]
    GradingRun.objects.filter(pk=many[0]).update(state="running", sent_at=timezone.now())
    assert turns.next_runs(course, 9) == [bobs, eves, regrade]
    Grader.objects.update(at_once=2)
    assert turns.next_runs(course, 9) == [bobs]
    GradingRun.objects.filter(pk=many[0]).update(state="graded")
    Grader.objects.update(at_once=None)
    assert turns.next_runs(course, 9) == [bobs, eves, many[1], regrade]


def test_the_staffs_forms_act_once_and_a_stale_one_overwrites_nothing(app, task):
    course, staff = task.course, app.browser(enrol(app, task.course, "assistant").user)
    url = f"/courses/{course.pk}/assignments/{task.pk}/grader/"
    board = {"leaderboard/run": FULL_MARKS, "leaderboard/check": FULL_MARKS}
    file, other = (("a.zip", zipped({"run_autograder": FULL_MARKS} | more)) for more in (board, {}))
    first, stale = Form(staff, url, "Save"), Form(staff, url, "Save")
    for typed, words in (
        ({"minutes": "20"}, "at most 19 minutes"),
        ({"at_once": 4}, "equal to 3"),
        ({"environment": "/home/a"}, "inside the course"),
    ):
        assert words in first.send(file=file, **typed).text
    assert [first.send(file=file).status_code for _click in range(2)] == [302, 302]
    assert "meanwhile" in stale.send(file=other).text
    grader = Grader.objects.get()
    assert (grader.version, grader.gives_time, grader.gives_figure, grader.gpu_type) == (1, True, False, "1g.24gb")

    first, stale = Form(staff, url, "Save"), Form(staff, url, "Save")
    assert [first.send(cpus=3).status_code, stale.send().status_code] == [302, 409]
    assert Grader.objects.values_list("version", "cpus", "gives_time").get() == (2, 3, True)

    ada = Member.objects.create(course=course, email="ada@example.edu")
    one, two = (graded(hand_in(task, ada)).submission for _each in range(2))
    assert "2 results are from before" in staff.get(url).text
    for page, label, runs in ((f"/courses/{course.pk}/results/{one.pk}/", "Regrade", 3), (url, "Regrade all", 4)):
        first, stale = Form(staff, page, label), Form(staff, page, label)
        for form in (first, first, stale):
            form.send(**{"gives_back": "on"} if label == "Regrade" else {})
            assert GradingRun.objects.count() == runs
    assert list(task.submissions.filter(uses_attempt=True)) == [two]

    fields = {"kind": "course", "title": "Next", "cluster": "trial", "gpu_hours": 1, "gpus": 1}
    copy = approval.ask(course.lead, fields | {"starts_on": day(0), "ends_on": day(9)}, copy_of=course)
    copied = copy.assignments.get().grader
    assert (copied.cpus, copied.state) == (3, "waiting")
    assert bytes(copied.zip.archive) == b"".join(staff.get(f"{url[:-1]}.zip").streaming_content)

    Form(staff, url, "Remove").send()
    assert list(Grader.objects.all()) == [copied]
    assert list(GradingRun.objects.values_list("state", flat=True)) == ["graded", "graded"]


def test_a_hand_in_whose_files_are_no_longer_kept_keeps_its_result(app, task):
    grader, ada = give_grader(task, {"run_autograder": FULL_MARKS}), task.course.members.create(email="a@example.edu")
    old, queued, kept = (graded(hand_in(task, ada)).submission for _each in range(3))
    graders.regrade(task, task.course.lead, queued)
    never = hand_in(task, ada).runs.create()
    FrozenCopy.objects.exclude(submission=kept).delete()
    for run in (queued.runs.last(), never):
        sending.grade(app.cluster, None, grader, run)
    with pytest.raises(ValidationError, match="no longer keeps"):
        graders.regrade(task, task.course.lead, old)
    assert graders.regrade(task, task.course.lead) == 1
    assert [[run.state for run in each.runs.all()] for each in (old, queued)] == [["graded"], ["graded"]]
    assert GradingRun.objects.get(state="failed") == never


def test_the_grader_is_told_the_dates_of_an_extension(app, task):
    ada, due, week = task.course.members.create(email="a@example.edu"), timezone.now(), timedelta(days=7)
    HandInRules.objects.create(assignment=task, due_at=due)
    task.extensions.create(member=ada, due_at=due + week)
    assert metadata.of(hand_in(task, ada))["assignment"]["due_date"] == (due + week).isoformat(timespec="microseconds")


def test_otter_gets_the_notebook_that_holds_the_work(app, task):
    starter, work, more = (notebook(code) for code in ("a = ...", "a = 1", "a = 1\nb = 2"))
    task.files.create(path="lab.ipynb", content=starter)
    for others, own, chosen in [
        ({"old/lab.ipynb": more}, work, ""),
        ({"lab-corrected.ipynb": starter, "Untitled.ipynb": more, "broken.ipynb": "["}, work, "lab.ipynb"),
        ({"lab-corrected.ipynb": work}, work, "lab.ipynb"),
        ({"lab-corrected-2.ipynb": more}, work, "lab-corrected-2.ipynb"),
        ({"mine.ipynb": work}, starter, "mine.ipynb"),
    ]:
        assert otter.notebook_to_grade(task, zipped(others | {"lab.ipynb": own})) == chosen


def test_instructors_hear_of_a_fault_only_if_something_waits(app, task, monkeypatch):
    def fail(*_given):
        raise Unavailable("The login node is down.")

    give_grader(task, {"run_autograder": FULL_MARKS})
    Grader.objects.update(state="ready")
    monkeypatch.setattr(identity, "account", fail)
    told = Notice.objects.filter(subject__contains="held up")
    for _round in range(2):
        working.work(app.cluster, task.course_id)
    assert not told.exists()
    hand_in(task, task.course.members.create(email="a@example.edu"))
    working.work(app.cluster, task.course_id)
    assert "The login node is down." in told.get().body


def test_where_there_is_no_grading_the_page_says_why(app):
    task = task_of(course := course_of(app))
    page = app.browser(course.lead).get(f"/courses/{course.pk}/assignments/{task.pk}/grader/").text
    assert "The trial has no automatic grading" in page
    assert "research project" in terms.why_not(Course(kind="project", cluster="trial"))
