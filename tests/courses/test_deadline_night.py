"""Staff see, stop and shorten a course's sessions, reserve nodes once, and are let in by a student."""

import io
from datetime import datetime, time, timedelta
from types import SimpleNamespace
from zipfile import ZipFile

import pytest
from asgiref.sync import async_to_sync
from django.core.exceptions import ValidationError
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from accounts.models import AuditEvent
from courses import approval, lab_hours, members
from courses.models import Course
from jobs.forms import DEFAULTS
from jobs.models import Job
from operations import backups
from operations.personal import exporting
from tests.portal.api.calling import Caller
from tests.support.courses import course_of, enrol, settle
from tests.support.forms import Form
from tests.support.people import day, member
from tests.workspace.sessions.driving import looked, started, until
from tests.workspace.sessions.test_watching import step_the_clock
from workspace.sessions import passes, shortening, watching
from workspace.sessions.models import Session
from workspace.sessions.proxy import masking


def events(prefix="session."):
    return list(AuditEvent.objects.filter(action__startswith=prefix).order_by("pk").values_list("action", flat=True))


def test_staff_get_in_only_while_the_student_lets_them(app, monkeypatch):
    course = course_of(app)
    student, assistant, classmate = enrol(app, course), enrol(app, course, "assistant"), enrol(app, course)
    stranger = course_of(app, title="Another").lead
    owner, helper, lead = (app.browser(user) for user in (student.user, assistant.user, course.lead))
    session = started(app, owner, "terminal", account=course.account, time="4h")
    page = session.get_absolute_url()

    def enters(client):
        return client.get(f"{page}terminal/").status_code == 200

    def is_carried(client):
        return bool(passes.target_for(session.pk, sign_in_key=client.session.session_key))

    assert not enters(helper)
    assert "they act as you on the cluster" in owner.get(page).text
    assert "Choose one of these times" in owner.post(f"{page}staff/", {"minutes": "9999"}, follow=True).text
    first, stale = Form(owner, page, "For 15 min"), Form(owner, page, "For 2 h")
    for form in (first, first, stale):
        form.send()
    assert timedelta(minutes=14) < session.invitations.get().time_left <= timedelta(minutes=15)
    assert [enters(app.browser(user)) for user in (classmate.user, stranger, app.user("chief"))] == [False] * 3
    assert (enters(helper), is_carried(helper), enters(lead)) == (True, True, True)
    assert [helper.post(f"{page}{part}/", {"minutes": 60}).status_code for part in ("staff", "stop")] == [404, 404]
    assert f"{assistant.user} is in now" in owner.get(page).text
    assert "entered_at" in "".join(exporting.export(assistant.user, by=None))
    backups.write(file := io.BytesIO())
    assert ZipFile(file).read("interactive_invitation.jsonl") == b""

    members.drop(course, course.lead, course.members.filter(pk=assistant.pk))
    assert (is_carried(helper), enters(helper), is_carried(lead)) == (False, False, True)
    ending = Form(owner, page, "End their access")
    for _click in range(2):
        ending.send()
    assert (is_carried(lead), enters(lead)) == (False, False)

    owner.post(f"{page}staff/", {"minutes": "15"})
    assert (is_carried(lead), enters(lead), is_carried(lead), enters(owner)) == (False, True, True, True)
    step_the_clock(monkeypatch, 15)
    assert (is_carried(lead), enters(lead), is_carried(owner)) == (False, False, True)
    watching.look(str(session.pk))
    opened, entered, closed = "session.opened_to_staff", "session.entered", "session.closed_to_staff"
    assert events() == [opened, entered, entered, closed, opened, entered, closed]


def test_a_secret_is_masked_wherever_the_answer_is_split():
    @async_to_sync
    async def masked(*pieces):
        async def stream():
            for piece in pieces:
                yield piece

        return [piece async for piece in masking.without(b"abac", stream())]

    text = b"x ababac abac ab"
    assert {b"".join(masked(text[:cut], text[cut:])) for cut in range(len(text))} == {b"x ab0000 0000 ab"}
    assert masked(b"event\n", b"next")[0] == b"event\n"


def test_staff_see_and_stop_only_the_sessions_of_their_course(app):
    course = course_of(app)
    student, assistant = enrol(app, course, user=member(app)), enrol(app, course, "assistant")
    owner, staff, url = app.browser(student.user), app.browser(assistant.user), f"/courses/{course.pk}/sessions/"
    private = started(app, owner, "terminal", account="")
    session = started(app, owner, "terminal", account=course.account, gpus="2")
    assert "Let the staff in" not in owner.get(private.get_absolute_url()).text
    owner.post(f"{private.get_absolute_url()}staff/", {"minutes": "15"})
    assert not private.invitations.exists()
    assert "In use" in staff.get(url).text

    Session.objects.update(active_at=timezone.now() - timedelta(minutes=12))
    counts = []
    for _more in range(2):
        owner.post("/sessions/new/terminal/", DEFAULTS | {"account": course.account})
        with CaptureQueriesContext(connection) as queries:
            page = staff.get(url)
        counts.append(len(queries))
    overview = page.context["overview"]
    assert (overview.running, len(overview.waiting), overview.quiet, overview.gpus[0]) == ([session], 2, 1, "2")
    assert counts[0] == counts[1]
    assert "cannot reserve nodes on this cluster" in page.text

    assert staff.post(f"{url}{private.pk}/stop/", {"reason": "No"}).status_code == 404
    assert staff.post(f"{url}{session.pk}/stop/", {"reason": " "}).status_code == 422
    first, second = (Form(staff, f"{url}{session.pk}/stop/", "Stop it") for _copy in range(2))
    for form in (first, first, second):
        form.send(reason="Others <wait>.")
    until(app, session, lambda each: each.state == "ended")
    assert "Others &lt;wait&gt;." in owner.get(session.get_absolute_url()).text
    assert student.user.notices.filter(body__contains="Others <wait>.").count() == 1
    assert (events(), looked(app, private).state) == (["session.stopped"], "ready")


def test_sessions_are_kept_short_with_time_to_save(app, monkeypatch):
    course = course_of(app, zone="Asia/Tokyo")
    student = enrol(app, course, user=member(app))
    owner, lead, url = app.browser(student.user), app.browser(course.lead), f"/courses/{course.pk}/sessions/"
    old, young = (started(app, owner, "terminal", account=course.account, time="5h") for _each in range(2))
    Job.objects.filter(session=old).update(started_at=timezone.now() - timedelta(hours=2))
    until_then = f"{timezone.now().astimezone(course.clock) + timedelta(hours=3):%Y-%m-%dT%H:%M}"

    def shorten(**fields):
        return lead.post(url, {"shorten": "1", "ends_at": until_then, "minutes": "30"} | fields)

    def minutes_left(session):
        """Apply the rule alone, since the trial's runner would put the start of the job back."""
        session = Session.objects.get(pk=session.pk)
        shortening.apply(session, session.job, app.cluster)
        return round(Session.objects.get(pk=session.pk).time_left / timedelta(minutes=1))

    for wrong in ({"minutes": "1"}, {"ends_at": "0001-01-01T00:00"}, {"ends_at": "9999-12-31T23:59"}, {"ends_at": "x"}):
        assert shorten(**wrong).status_code == 422
    shorten()
    period = course.short_sessions.get()
    assert timedelta(minutes=178) < period.ends_at - timezone.now() <= timedelta(hours=3)
    assert (minutes_left(old), minutes_left(young)) == (10, 30)
    assert "it ends early" in owner.get(old.get_absolute_url()).text
    lead.post(url, {"lift": period.pk})
    assert (minutes_left(old), minutes_left(young)) == (180, 300)

    shorten()
    assert "gets at most 30 min" in owner.get(f"/sessions/new/terminal/?account={course.account}").text
    owner.post("/sessions/new/terminal/", DEFAULTS | {"account": course.account, "time": "2h"})
    assert Session.objects.first().job.time_limit_minutes == 30
    asked = [{"account": course.account}, {"account": course.account, "time": "15m"}, {}]
    given = [Caller(student.user)("POST sessions", {"app": "terminal"} | each)["time_limit_minutes"] for each in asked]
    assert given == [30, 15, 60]

    assert (minutes_left(old), minutes_left(young)) == (10, 30)
    step_the_clock(monkeypatch, 9)
    assert (minutes_left(old), Session.objects.get(pk=old.pk).state) == (1, "ready")
    step_the_clock(monkeypatch, 12)
    for session in (old, young):
        watching.look(str(session.pk))
    assert [Session.objects.get(pk=each.pk).state for each in (old, young)] == ["stopping", "ready"]
    assert "keeps its sessions to 30 min" in Job.objects.get(session=old).cancel_note
    warnings = student.user.notices.filter(path=young.get_absolute_url()).order_by("pk")
    assert [each.subject.partition(" min")[0] for each in warnings][-2:] in (
        ["Terminal ends in 30", "Terminal ends in 8"],
        ["Terminal ends in 30", "Terminal ends in 9"],
    )


def test_an_evening_comes_out_of_the_weeks_allowance(app):
    course = course_of(app, lab_nodes=2, lab_hours=4, zone="America/Toronto")
    with_helper = app.cluster.model_copy(update={"provisioning": SimpleNamespace(slurm_account="portal")})
    app.use(app.settings.SITE.model_copy(update={"clusters": [with_helper]}))
    monday = day(7 - day(0).weekday() + 7 * (day(0).weekday() > 3))

    def reserve(days, hour, minutes, nodes=1):
        starts_at = datetime.combine(monday + timedelta(days=days), time(hour), course.clock)
        lab_hours.reserve(course, course.lead, starts_at=starts_at, minutes=minutes, partition="gpu", nodes=nodes)

    def add_lab(weekday, minutes):
        lab_hours.add(course, course.lead, weekday=weekday, starts=time(18), minutes=minutes, partition="gpu", nodes=1)

    add_lab(0, 60)
    reserve(1, 18, 120, nodes=2)
    for arguments, words in [
        ((2, 18, 61), "60 min are left"),
        ((2, 18, 30, 3), "2 nodes at once"),
        ((0, 18, 30), "overlaps"),
        ((1, 19, 30), "overlaps"),
        ((-20, 18, 30), "has passed"),
        ((200, 18, 30), "the days of the course"),
    ]:
        with pytest.raises(ValidationError, match=words):
            reserve(*arguments)
    with pytest.raises(ValidationError, match="leaves no room"):
        add_lab(4, 90)
    reserve(8, 18, 180)
    assert 2 in [each["nodes"] for each in lab_hours.reservations(course)]
    approval.change(course, course.lead, {"lab_nodes": 1})
    assert {each["nodes"] for each in lab_hours.reservations(Course.objects.get())} == {1}


def test_slurm_holds_the_nodes_of_an_evening_until_they_are_given_back(app, lab):
    app.use(lab.site())
    course = course_of(app, lab_nodes=1, lab_hours=1)
    staff, url = app.browser(course.lead), f"/courses/{course.pk}/sessions/"
    first, second = (Form(staff, url, "Reserve") for _copy in range(2))
    typed = {
        "starts_at": f"{timezone.now() - timedelta(minutes=5):%Y-%m-%dT%H:%M}",
        "minutes": "30",
        "partition": "a100",
    }
    try:
        assert [form.send(**typed).status_code for form in (first, first, second)] == [302, 302, 422]
        settle(app)
        [made] = [line for line in lab.run("scontrol -o show res").splitlines() if course.account in line]
        assert all(words in made for words in ("PartitionName=a100", "NodeCnt=1", "State=ACTIVE", "MAGNETIC"))
        Form(staff, url, "Give it back").send()
        settle(app)
        assert course.account not in lab.run("scontrol show res")
        assert course.evenings.get().minutes in (5, 6)
    finally:
        course.evenings.all().delete()
        settle(app)
