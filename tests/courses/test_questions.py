"""Where a question goes, who reads it, and how it ends."""

from datetime import timedelta

import pytest
from django.core.exceptions import ValidationError
from django.utils import timezone

from accounts import problems
from accounts.models import Notice, ProblemReport, User
from courses import members
from courses.help import questions
from courses.models import Course, Member, Question
from jobs.models import Job
from operations import upkeep
from tests.portal.api.calling import Caller
from tests.support import eventually
from tests.support.courses import course_of, enrol, settle
from tests.support.forms import Form
from tests.support.marking import join, plain_course, seat_of, task_of
from tests.support.people import surname


def told(words):
    return sorted(Notice.objects.filter(subject__contains=words).values_list("user__name", flat=True))


def job_of(member, **fields):
    given = {"cluster": "trial", "account": member.course.account, "name": "train", "state": "failed"}
    return Job.with_shell.create(owner=member.user, request_key=surname(), **given | fields)


def test_a_job_from_a_shell_goes_to_the_staff_and_on_to_the_admins(app, lab):
    app.use(lab.site())
    course = course_of(app)
    student, task = enrol(app, course), task_of(course, grader=False)
    eventually(lambda: settle(app) or student.user.accounts.filter(is_ready=True, due_at=None).exists())
    asker, lead = app.browser(student.user), app.browser(course.lead)  # Shell jobs are listed from the first sign-in.
    student.user.refresh_from_db()
    send = f"sbatch -A {course.account} -p cpu -t 1 --wrap 'echo Bus error on the node; exit 1'"
    lab.run(f"mkdir -p ~/{task.folder} && cd ~/{task.folder} && {send}", student.user.cluster_username)
    job = eventually(lambda: app.tick() or Job.with_shell.filter(owner=student.user, state="failed").first())

    url = Form(asker, f"/jobs/report/?job={job.pk}", "Send").send(text="Why did it crash?").url
    question = Question.objects.get()
    assert (url, question.job, question.assignment) == (question.get_absolute_url(), job, task)
    assert not ProblemReport.objects.exists()
    assert "Why did it crash?" in lead.get("/").text
    assert (link := f"/courses/{course.pk}/jobs/{job.pk}/") in lead.get(url).text
    assert "Bus error on the node\n" in lead.get(link).text

    Form(lead, url, "Send the reply").send(text="It is not your code.")
    Form(lead, url, "Pass it to the admins").send()
    report = ProblemReport.objects.get(user=student.user)
    assert "Bus error on the node" in report.log_tail
    assert report.text.startswith("Student: Why did it crash?\n\nStaff: It is not your code.")
    problems.close(report, "The node is drained.", by=app.user("chief"))
    assert ["The node is drained." in each.get(url).text for each in (asker, lead)] == [True, True]
    assert "Why did it crash?" not in lead.get("/").text


@pytest.mark.parametrize("case", ["own access", "staff", "dropped", "project", "closed", "handed over", "no staff"])
def test_any_other_job_still_goes_to_the_admins(app, case):
    student = join(course := plain_course(), "Ada")
    job = job_of(student)
    assert list(questions.seats_for(student.user, [job])) == [job]
    rows, change = {
        "own access": (Job.with_shell, {"account": "thesis"}),
        "staff": (Member.objects.filter(pk=student.pk), {"role": "assistant"}),
        "dropped": (Member.objects.filter(pk=student.pk), {"state": "dropped"}),
        "project": (Course.objects, {"kind": "project"}),
        "closed": (Course.objects, {"closed_at": timezone.now()}),
        "handed over": (Course.objects, {"handed_over_at": timezone.now() - timedelta(days=1)}),
        "no staff": (User.objects.filter(pk=course.lead_id), {"is_active": False}),
    }[case]
    rows.update(**change)
    Form(app.browser(student.user), f"/jobs/report/?job={job.pk}", "Send to the admins").send(text="Help")
    assert (ProblemReport.objects.get().job.split()[0], Question.objects.count()) == ("train", 0)


def test_a_thread_tells_those_who_need_to_know(app):
    course = plain_course()
    ada, bob, tom = join(course, "Ada"), join(course, "Bob"), join(course, "Tom", "assistant")
    task, asker, helper = task_of(course), app.browser(ada.user), app.browser(tom.user)
    ask = f"/courses/{course.pk}/questions/ask/?assignment={task.pk}"
    url = Form(asker, ask, "Send to the staff").send(text="Is <b>part 2</b> graded?").url
    assert (Question.objects.get().assignment, told("Ada asks")) == (task, ["Tess Teacher", "Tom"])
    assert "Is &lt;b&gt;part 2" in helper.get(f"/courses/{course.pk}/questions/").text
    classmate = app.browser(bob.user)
    assert classmate.get(url).status_code == 404
    assert "part 2" not in classmate.get(f"/courses/{course.pk}/questions/?show=all").text

    Form(helper, url, "Send the reply").send(text="Yes.")
    assert (told("An answer"), questions.waiting_for(tom.user)) == (["Ada"], [])
    closing = Form(helper, url, "Close the question")
    Form(asker, url, "Send the reply").send(text="And part 3?")
    assert told("Ada adds") == ["Tom"]
    assert (closing.send().status_code, Question.objects.get().state) == (409, "waiting")
    Form(asker, url, "Close the question").send()
    assert questions.waiting_for(tom.user) == []
    Form(asker, url, "Send the reply").send(text="One more thing.")
    [question] = questions.waiting_for(tom.user)

    members.drop(course, course.lead, course.members.filter(pk=ada.pk))
    assert questions.waiting_for(tom.user) == []
    with pytest.raises(ValidationError, match="no longer in the course"):
        questions.reply(seat_of(tom), question, "Hello?")


def test_the_api_attaches_only_what_the_staff_may_read(app):
    course = plain_course()
    ada, route = join(course, "Ada"), f"courses/{course.pk}/questions"
    asker, lead, own = Caller(ada.user), Caller(course.lead), job_of(ada)
    for job in (job_of(ada, account="thesis"), job_of(join(course, "Bob"))):
        assert "job_id" in asker.refusal(f"POST {route}", {"text": "Why?", "job_id": str(job.pk)})
    made = asker(f"POST {route}", {"text": "Why?", "job_id": str(own.pk)})
    assert asker(f"POST {route}", {"text": "Why?", "job_id": str(own.pk)})["id"] == made["id"]
    thread = lead(f"POST {route}/{made['id']}/replies", {"text": "Because."})
    assert (thread["state"], [post["text"] for post in thread["posts"]]) == ("answered", ["Why?", "Because."])
    assert asker(f"POST {route}/{made['id']}/close")["state"] == "closed"
    assert "closed or passed on already" in lead.refusal(f"POST {route}/{made['id']}/pass")
    Course.objects.update(handed_over_at=timezone.now() - timedelta(days=1))
    assert "job_id" in asker.refusal(f"POST {route}", {"text": "Again", "job_id": str(own.pk)})
    Course.objects.update(closed_at=timezone.now())
    assert "has ended" in asker.refusal(f"POST {route}", {"text": "Again"})


def test_old_questions_go_once_they_are_over(app):
    ada = seat_of(join(plain_course(), "Ada"))
    questions.close(ada, questions.ask(ada, "Closed"))
    questions.ask(ada, "Open")
    upkeep.daily()
    assert Question.objects.count() == 2
    Question.objects.update(changed_at=timezone.now() - timedelta(days=731))
    upkeep.daily()
    assert Question.objects.get().subject == "Open"
