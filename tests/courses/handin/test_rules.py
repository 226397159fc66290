"""Deadlines, lateness, extensions, attempts and teams."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from django.core.exceptions import PermissionDenied, ValidationError

from courses import approval, members, rights
from courses.handin import lateness, rules, standing, teams
from courses.models import Assignment, HandInPolicy, HandInRules
from jobs import presets
from tests.support.courses import enrol
from tests.support.forms import Form
from tests.support.hand_ins import hours, rules_in, upload
from tests.support.people import day

ON_SQLITE_ONLY = True
NEW_YORK = ZoneInfo("America/New_York")


def penalty(submission, member):
    return lateness.assess([submission])[submission, member].penalty


@pytest.mark.parametrize(
    ("due", "elapsed", "days"),
    [
        ("2031-05-01 23:59", 0, 0),
        ("2031-05-01 23:59", 0.001, 1),
        ("2031-05-01 23:59", 24, 1),
        ("2031-05-01 23:59", 24.001, 2),
        ("2031-11-01 23:59", 24.9, 1),  # The next day has 25 hours.
        ("2031-03-08 23:59", 23.1, 2),  # The next day has 23.
    ],
)
def test_a_late_day_ends_by_the_courses_clock(due, elapsed, days):
    due_at = datetime.fromisoformat(due).replace(tzinfo=NEW_YORK).astimezone(UTC)
    assert lateness.Deadlines(due_at, None).days_late(due_at + timedelta(hours=elapsed), NEW_YORK) == days


def test_the_form_reads_the_courses_clock_and_a_copy_keeps_it(app, course):
    task = rules_in(course).assignment
    lead, url = app.browser(course.lead), f"/courses/{course.pk}/assignments/{task.pk}/rules/"
    for wrong, words in (
        ({"due_at": "2031-11-02T01:30"}, "comes twice or never"),
        ({"due_at": "01/02/2031 10:00"}, "year-month-day"),
        ({"due_at": "2031-05-02T10:00", "closes_at": "2031-05-01T10:00"}, "cannot close before"),
        ({"required": "../a.py"}, "not one path below"),
        ({"points": "nan"}, "Enter a number"),
    ):
        assert words in Form(lead, url, "Save").send(**wrong).text
    Form(lead, url, "Save").send(due_at="2031-01-10T23:59", required="./a.py\r\n\r\nsrc\\b.py")
    Form(lead, url, "Save").send(points="20")
    saved = HandInRules.objects.get()
    assert saved.due_at == datetime(2031, 1, 11, 4, 59, 59, 999_999, UTC)
    assert saved.required == ["a.py", "src/b.py"]

    terms = {"kind": "course", "title": "Next", "cluster": "trial", "gpu_hours": 9, "gpus": 1, "zone": course.zone}
    terms |= {"starts_on": course.starts_on + timedelta(days=182), "ends_on": day(300)}
    copied = approval.ask(course.lead, terms, copy_of=course).assignments.get().rules
    assert (f"{copied.due_at.astimezone(NEW_YORK):%F %R}", copied.points) == ("2031-07-11 23:59", 20)


def test_lateness_follows_grace_days_extensions_and_a_new_due_time(course, sam, kim):
    HandInPolicy.objects.create(course=course, grace_days=3)
    first = rules_in(course, due_at=hours(-200), late_percent=10, max_grace_days=2)
    free = rules_in(course, due_at=hours(-150))
    second = rules_in(course, due_at=hours(-100), late_percent=25)
    one, two = upload(first, sam, hours(-200 + 60)), upload(second, sam, hours(-100 + 60))
    assert penalty(upload(free, sam), sam) == 0
    assert (penalty(one, sam), penalty(two, sam)) == (0.1, 0.5)
    assert penalty(upload(second, kim, hours(-100 + 60)), kim) == 0

    rules.extend(first.assignment, course.lead, [sam], hours(-130), None)
    assert (penalty(one, sam), penalty(two, sam)) == (0, 0)
    rules.save(second.assignment, course.lead, {"due_at": hours(-400)})
    assert penalty(two, sam) == 1


def test_closing_and_attempts_bar_a_hand_in_until_an_extension(app, course, sam):
    limited = rules_in(course, due_at=hours(-3), closes_at=hours(-2), attempts=1)
    with pytest.raises(ValidationError, match="Hand-in closed on"):
        upload(limited, sam)
    upload(limited, sam, limited.closes_at)
    rules.extend(limited.assignment, course.lead, [sam], hours(-0.5), None)
    with pytest.raises(ValidationError, match="You have no attempts left"):
        upload(limited, sam)
    rules.extend(limited.assignment, course.lead, [sam], None, 1)
    last = upload(limited, sam)
    assert lateness.assess([last])[last, sam].days == 1
    lead = course.members.get(user=course.lead)
    assert [upload(limited, lead).is_trial for _try in range(2)] == [True, True]
    approval.set_closed(course, app.user("chief", admin=True), True)
    with pytest.raises(ValidationError, match="course has ended"):
        upload(HandInRules.objects.get(), lead)


def test_an_assignment_gives_a_student_nothing_before_it_opens(app, course, sam):
    task = rules_in(course, "Exam", opens_at=hours(1), due_at=hours(2)).assignment
    sam.user.refresh_from_db()
    page, api, path = app.browser(sam.user), app.api(sam.user.username), f"/courses/{course.pk}/assignments/{task.pk}"
    lists = ["/", f"/courses/{course.pk}/", f"/jobs/new/?template={task.template_id}"]

    def shown():
        texts = [page.get(url).text for url in lists]
        texts += [api.get(url).text for url in ("/api/v1/due", f"/api/v1/courses/{course.pk}/assignments")]
        return ["Exam" in text for text in texts]

    assert not any(shown())
    answers = [page.get(f"{path}/"), page.get(f"{path}/hand-in/files/"), api.get(f"/api/v1{path}/rules")]
    answers += [page.post(f"{path}/", {"files": 1}), page.post(f"{path}/hand-in/"), api.post(f"/api/v1{path}/start")]
    assert {answer.status_code for answer in answers} == {404}
    assert presets.find(sam.user, str(task.template_id)) is None
    assert presets.find(course.lead, str(task.template_id))
    HandInRules.objects.update(opens_at=hours(-1))
    assert all(shown())


def test_an_assignment_with_hand_ins_is_not_deleted(app, course, sam):
    kept, tried = rules_in(course), rules_in(course)
    upload(kept, sam)
    upload(tried, course.members.get(user=course.lead))
    lead, url = app.browser(course.lead), f"/courses/{course.pk}/assignments/%d/"
    for page, button in (("edit/", "Delete"), ("rules/", "Remove the rules")):
        answer = Form(lead, url % kept.assignment_id + page, button).send()
        assert "Students have handed this in" in (lead.get(answer.url) if answer.status_code == 302 else answer).text
    assert app.api(course.lead.username).delete(f"/api/v1{url % kept.assignment_id}"[:-1]).status_code == 422
    Form(lead, url % tried.assignment_id + "edit/", "Delete").send()
    assert list(Assignment.objects.filter(rules__isnull=False)) == list(Assignment.objects.all()) == [kept.assignment]


def test_students_form_teams_by_consent_and_gain_nothing_by_changing(app, course, sam, kim):
    lee, work = enrol(app, course), rules_in(course, by_team=True, attempts=2)
    sams, kims, lees = (rights.seat(member.user, course.pk) for member in (sam, kim, lee))
    with pytest.raises(ValidationError, match="staff form the teams"):
        teams.start(sams, "Red")
    rules.set_policy(course, course.lead, {"team_size": 2})
    red = teams.start(sams, "Red")
    with pytest.raises(ValidationError, match="no longer open"):
        teams.accept(kims, red)
    with pytest.raises(PermissionDenied):
        teams.invite(lees, red, lee.email)
    teams.invite(sams, red, kim.email.upper())
    with pytest.raises(ValidationError, match="2 people at most"):
        teams.invite(sams, red, lee.email)
    assert standing.of(work, sam).authors == [sam]
    teams.accept(kims, red)

    first = upload(work, sam, hours(-1))
    with pytest.raises(ValidationError, match="has just handed in for your team"):
        upload(work, kim, first.handed_in_at + timedelta(seconds=1))
    with pytest.raises(ValidationError, match="only the staff change teams"):
        teams.leave(kims, red)
    blue = teams.put(course, course.lead, "Blue", [kim, lee])
    assert set(first.authors.all()) == {sam, kim}
    assert app.browser(lee.user).get(first.get_absolute_url()).status_code == 404
    assert set(upload(work, lee).authors.all()) == {kim, lee}
    with pytest.raises(ValidationError, match=r"Your teammate .* has no attempts left"):
        upload(work, lee)

    rules.extend(work.assignment, course.lead, list(blue.members.all()), None, 5)
    teams.put(course, course.lead, "blue", [sam])
    assert standing.of(work, sam).attempts == {sam: 1, kim: 5, lee: 6}
    assert [team.name for team in course.teams.all()] == ["Blue"]
    members.drop(course, course.lead, course.members.filter(pk=sam.pk))
    assert set(upload(work, lee).authors.all()) == {kim, lee}
